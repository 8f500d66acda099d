/* Short forms of the long runs, and of the demo. */
#include <math.h>

#include "tests/support/faulty_device.h"
#include "tests/support/test_vectors.h"
#include "tests/support/testing.h"

static void soak_would_notice_a_bad_output(void **state)
{
    (void)state;
    enum { INPUTS = 608, OUTPUTS = 5, FRAME = 3 };
    struct test_vectors vectors;
    struct error err;
    assert_ok(test_vectors_create(&vectors, INPUTS, OUTPUTS, false, &err) == 0, err);
    const float *frame = test_vectors_frame(&vectors, FRAME),
                *next = test_vectors_frame(&vectors, FRAME + 1);
    float right[OUTPUTS] = {0}, mixed[OUTPUTS] = {0}, torn[OUTPUTS] = {0};
    for (size_t i = 0; i < INPUTS * OUTPUTS; i++) {
        size_t row = i / INPUTS, pixel = i % INPUTS;
        right[row] += vectors.matrices[1].f32[i] * frame[pixel];
        mixed[row] += vectors.matrices[row == OUTPUTS - 1].f32[i] * frame[pixel];
        torn[row] += vectors.matrices[1].f32[i] * (pixel == 0 ? next : frame)[pixel];
    }
    size_t matrix = 0;
    assert_int_equal(test_vectors_judge(&vectors, FRAME, right, &matrix), FINDING_RIGHT);
    assert_int_equal(matrix, 1);
    assert_int_equal(test_vectors_judge(&vectors, FRAME + 1, right, &matrix), FINDING_MIXED);
    assert_int_equal(test_vectors_judge(&vectors, FRAME, mixed, &matrix), FINDING_MIXED);
    assert_int_equal(test_vectors_judge(&vectors, FRAME, torn, &matrix), FINDING_WRONG);
    right[2] = NAN;
    assert_int_equal(test_vectors_judge(&vectors, FRAME, right, &matrix), FINDING_NONFINITE);
    test_vectors_free(&vectors);
}

static void expect_a_clean_soak(const char *frames, const char *devices, const char *flag,
                                const char *last_flag)
{
    struct outcome outcome = run_program(
        build_path("tests/soak/soak"), "run", "--frames", frames, "--size", "202x61", "--devices",
        devices, "--swap-every", "0.02", "--restart-every", "0.2", "--untimed", flag, last_flag);
    assert_contains(expect_status(outcome, 0).out, "0 mixed, 0 torn or wrong, 0 non-finite");
    assert_null(strstr(outcome.out, " 0 camera restarts"));
}

static void short_soak_finds_nothing(void **state)
{
    (void)state;
    expect_a_clean_soak("1500", "cpu,cpu", NULL, NULL);
    expect_a_clean_soak("1000", "cpu,cpu", "--slices=4", NULL);
    use_made_up_cards();
    expect_a_clean_soak("1000", "cuda:0", "--slices=4", "--windows");
    unsetenv("AORTC_CUDA_MODULE");
}

static void demo_closes_the_loop(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    skip_because("the demo takes minutes under ThreadSanitizer");
#endif
    /* Unlike the harness's SIGKILL, timeout's signal lets the script stop what it started. */
    struct outcome outcome = run_program("timeout", "110", source_path("examples/demo/run"),
                                         build_path("."), "--pace", "modes", "--patience", "5");
    const char *last = strstr(expect_status(outcome, 0).out, "gain 0.3 ");
    assert_non_null(last);
    assert_in_range(strtol(strchr(last, ',') + 1, NULL, 10), 1, 25);
    assert_contains(outcome.out, "against float64");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(soak_would_notice_a_bad_output),
        scratch_test(short_soak_finds_nothing),
        scratch_test(demo_closes_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
