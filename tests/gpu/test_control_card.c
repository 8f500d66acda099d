/* The predictor and the modal response on a real card, whose kernels make room for theirs. */
#include "tests/support/control_cases.h"
#include "tests/support/testing.h"

static void on_the_matrixs_card(void **state)
{
    (void)state;
    need_card();
    check_control_on_devices((struct control_case){"\"cuda:0\"", "\"cuda:0\"", .delay = 2.4});
}

static void on_a_card_and_the_cpu_beside_a_matrix_on_the_cpu(void **state)
{
    (void)state;
    need_card();
    check_control_on_devices((struct control_case){"\"cpu\"", "\"cuda:0\", \"cpu\"", .delay = 1});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(on_the_matrixs_card),
        scratch_test(on_a_card_and_the_cpu_beside_a_matrix_on_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
