/* aortc tomography on a card, against the same on the CPU. */
#include <math.h>

#include "lib/io/array.h"
#include "tests/support/testing.h"
#include "tests/support/tomography_bench.h"

static void a_card_gives_the_matrices_and_errors_of_the_cpu(void **state)
{
    (void)state;
    need_card();
    save_bench_response();
    write_bench_geometry("", "");
    json_t *cpu = expect_json(run_tomography("cpu", "--json"));
    json_t *card = expect_json(run_tomography("card", "--json", "--device", "cuda:0"));
    const char *error = "targets.1.error_nm";
    assert_below(fabs(json_number_at(card, error) / json_number_at(cpu, error) - 1), 1e-6);
    json_decref(cpu);
    json_decref(card);
    for (const char *const *name = (const char *[]){"control", "modal_response", NULL}; *name;
         name++) {
        struct array ours, reference;
        struct error err;
        assert_ok(array_load(&ours, textf("card/%s.fits", *name), NULL, ELEMENT_F32, &err) == 0,
                  err);
        assert_ok(array_load(&reference, textf("cpu/%s.fits", *name), NULL, ELEMENT_F64, &err) == 0,
                  err);
        assert_below(relative_error(ours.f32, reference.f64, reference.count), 1e-6);
        array_free(&ours);
        array_free(&reference);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_card_gives_the_matrices_and_errors_of_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
