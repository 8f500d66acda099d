/* Frames through the real daemon on the CPU, against float64. */
#include "tests/support/testing.h"
#include "tests/support/whole_path.h"

#define ONE "devices = [\"cpu\"];"
#define THREE "devices = [\"cpu\", \"cpu\", \"cpu\"];"

static void random_matrices_of_awkward_shapes(void **state)
{
    (void)state;
    check_random_matrix("", 1, 1, LAYOUT_SLICE_PER_OUTPUT);
    check_random_matrix(ONE, 1, 37, LAYOUT_SLICE_PER_OUTPUT);
    check_random_matrix(ONE, 4099, 1, LAYOUT_SLICE_PER_OUTPUT);
    check_random_matrix(THREE, 1009, 2, LAYOUT_SLICE_PER_OUTPUT);
    check_random_matrix(THREE, 613, 347, LAYOUT_SLICE_PER_INPUT);
}

static void ao3k_modes_come_back(void **state)
{
    (void)state;
    check_ao3k((const char *[]){ONE, NULL});
}

static void kalao_commands_come_back(void **state)
{
    (void)state;
    check_kalao((const char *[]){ONE, THREE, NULL});
}

static void pixels_to_mirror(void **state)
{
    (void)state;
    check_whole_chain(ONE, 23, 41, 67);
    check_whole_chain("devices = [\"cpu\", \"cpu\"];", 23, 41, 67);
    check_whole_chain(ONE, 23, 101, 167);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(random_matrices_of_awkward_shapes),
        scratch_test(ao3k_modes_come_back),
        scratch_test(kalao_commands_come_back),
        scratch_test(pixels_to_mirror),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
