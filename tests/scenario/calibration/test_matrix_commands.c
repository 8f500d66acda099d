/* pinv, matrix and predictor, as a user runs them on files. */
#include <math.h>
#include <unistd.h>

#include "base/memory.h"
#include "tests/support/daemon.h"
#include "tests/support/inverse.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

#define assert_refused(part, ...) \
    assert_contains(expect_status(run_aortc(__VA_ARGS__), 2).err, part)

static void assert_stored_as(const char *location, struct shape shape, enum element_type type)
{
    struct array array;
    struct error err;
    assert_ok(array_probe(&array, location, NULL, &err) == 0, err);
    assert_true(shape_equal(array.shape, shape));
    assert_int_equal(array.type, type);
}

static double norm_of(const char *location)
{
    struct array array = must_load(location);
    double norm = dense_norm(dense_block(&array));
    array_free(&array);
    return norm;
}

static double error_between(const char *location, const char *reference_location)
{
    struct array array = must_load(location), reference = must_load(reference_location);
    double error = array_error(&array, &reference);
    array_free(&array);
    array_free(&reference);
    return error;
}

static double reported(struct outcome outcome, const char *key)
{
    json_t *report = expect_json(outcome);
    double value = json_number_at(report, key);
    json_decref(report);
    return value;
}

static void instruments_give_numpys_counts_and_norms(void **state)
{
    (void)state;
    static const struct {
        const char *file, *cutoff;
        double largest, kept, norm;
    } cases[] = {
        {"instruments/kalao_respM.fits", "0.1", 2.709084633e-2, 114, 1.004780066e3},
        {"instruments/kalao_respM.fits", "0.001", 2.709084633e-2, 127, 4.350989377e3},
        {"instruments/ao3k_respM.fits.fz", "0.1", 8.775272031e-3, 149, 6.070911847e3},
        {"instruments/ao3k_respM.fits.fz", "0.001", 8.775272031e-3, 188, 1.816816262e4},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome outcome = run_aortc("pinv", data_path(cases[i].file), "control.fits",
                                           "--cutoff", cases[i].cutoff, "--json");
        assert_true(reported(outcome, "modes_kept") == cases[i].kept);
        assert_below(fabs(reported(outcome, "largest_singular_value") / cases[i].largest - 1),
                     1e-9);
        assert_below(fabs(norm_of("control.fits") / cases[i].norm - 1), 1e-7);
    }
}

static void assert_card(const char *path, const char *name, const char *expected)
{
    struct fits fits;
    struct error err;
    assert_ok(fits_open_path(&fits, path, &err) == 0, err);
    char *text = fits_get_text(&fits, name);
    assert_string_equal(text ? text : "no such card", expected);
    free(text);
    fits_close(&fits);
}

static void the_inverse_is_stored_like_the_response(void **state)
{
    (void)state;
    const char *response = "réponse [1].fits";
    struct array a = matrix_with_spectrum(30, 9, 9, 1e-4);
    a.shape = shape_3d(6, 5, 9);
    save_and_free(a, response, ELEMENT_F32);
    struct outcome outcome =
        expect_status(run_aortc("pinv", response, "control.fits", "--cutoff", "0.005", "--vt",
                                "vt.fits", "--singular-values", "stream:sigma"),
                      0);
    assert_contains(outcome.out, "by eigen");
    assert_contains(outcome.out, "5 of 9 modes kept, condition number 100,");
    assert_contains(outcome.out, "|#####....\n");
    assert_stored_as("control.fits", shape_3d(6, 5, 9), ELEMENT_F32);
    assert_stored_as("vt.fits", shape_2d(9, 9), ELEMENT_F32);
    assert_below(fabs(norm_of("stream:sigma") / norm_of(response) - 1), 1e-7);
    assert_card("control.fits", "RESPONSE", response);
    assert_card("control.fits", "METHOD", "eigen");
}

static void solving_equals_inverting_and_multiplying(void **state)
{
    (void)state;
    save_and_free(random_array(shape_3d(4, 5, 7), 1), "stream:a", ELEMENT_F64);
    save_and_free(random_array(shape_3d(4, 5, 3), 2), "f.fits", ELEMENT_F64);
    expect_status(run_aortc("pinv", "stream:a", "stream:x"), 0);
    expect_status(run_aortc("pinv", "stream:a", "solved.fits", "--solve", "f.fits"), 0);
    expect_status(run_aortc("matrix", "multiply", "stream:x", "f.fits", "xf.fits", "--transpose-a"),
                  0);
    assert_stored_as("solved.fits", shape_2d(7, 3), ELEMENT_F64);
    assert_below(error_between("solved.fits", "xf.fits"), 1e-12);
}

static void masks_drop_what_they_cover(void **state)
{
    (void)state;
    struct array a = random_array(shape_3d(4, 3, 5), 1), mask = random_array(shape_2d(4, 3), 2);
    struct array actuators = random_array(shape_1d(5), 3);
    mask.f64[7] = actuators.f64[2] = 0;
    a.f64[7] = a.f64[2 * 12] = NAN;
    struct inverse_settings settings = {
        .cutoff = 1e-3, .sensor_mask = &mask, .actuator_mask = &actuators};
    save_and_free(reference_inverse(&a, &settings), "expected.fits", ELEMENT_F64);
    save_and_free(a, "a.fits", ELEMENT_F64);
    save_and_free(actuators, "actuators.fits", ELEMENT_F32);
    must_save(&mask, "mask.fits", ELEMENT_F32);
    mask.shape = shape_2d(3, 4);
    save_and_free(mask, "turned.fits", ELEMENT_F32);
    const char *masks[] = {"--sensor-mask=mask.fits", "--actuator-mask=actuators.fits"};
    expect_status(run_aortc("pinv", "a.fits", "x.fits", masks[0], masks[1]), 0);
    assert_below(error_between("x.fits", "expected.fits"), 1e-12);
    expect_status(run_aortc("matrix", "check", "a.fits", "x.fits", masks[0], masks[1]), 0);
    assert_refused("mask is [3, 4]", "pinv", "a.fits", "x.fits", "--sensor-mask=turned.fits");
}

static void a_cutoff_that_the_method_cannot_resolve_is_warned_of(void **state)
{
    (void)state;
    save_and_free(random_array(shape_2d(9, 4), 1), "a.fits", ELEMENT_F64);
    struct outcome outcome = run_aortc("pinv", "a.fits", "x.fits", "--cutoff=1e-8");
    assert_contains(expect_status(outcome, 0).out, "by svd");
    assert_string_equal(outcome.err, "");
    outcome = run_aortc("pinv", "a.fits", "x.fits", "--cutoff=1e-8", "--method=eigen");
    assert_contains(expect_status(outcome, 0).err, "warning: the cutoff 1e-08 is below");
    outcome = run_aortc("pinv", "a.fits", "x.fits", "--precision=float32", "--method=eigen");
    assert_contains(expect_status(outcome, 0).err, "eigen resolves in float32");
}

static void bad_input_is_refused_and_nothing_is_written(void **state)
{
    (void)state;
    struct array a = random_array(shape_2d(9, 4), 1);
    must_save(&a, "a.fits", ELEMENT_F32);
    a.f64[2 * 9 + 5] = NAN;
    must_save(&a, "nan.fits", ELEMENT_F32);
    memset(a.f64, 0, a.count * sizeof(double));
    must_save(&a, "zero.fits", ELEMENT_F32);
    a.f64[0] = 1e-42;
    save_and_free(a, "tiny.fits", ELEMENT_F32);
    save_and_free(random_array(shape_2d(3, 1), 1), "small.fits", ELEMENT_F32);
    assert_refused("nan.fits: element 5 of slice 2 is not finite", "pinv", "nan.fits", "x.fits");
    assert_refused("zero.fits: the matrix is all zero", "pinv", "zero.fits", "x.fits");
    assert_refused("overflows float32", "pinv", "tiny.fits", "x.fits");
    assert_refused("no mode is above", "pinv", "a.fits", "x.fits", "--cutoff=1");
    assert_refused("needs a GPU", "pinv", "a.fits", "x.fits", "--method=polar");
    struct outcome no_card = run_aortc("pinv", "a.fits", "x.fits", "--device=cuda:63");
    assert_contains(expect_status(no_card, missing_card_status()).err, "cuda:63 is missing");
    assert_refused("mask has 3 elements", "pinv", "a.fits", "x.fits", "--sensor-mask=small.fits");
    assert_refused("slices have 3 elements", "pinv", "a.fits", "x.fits", "--solve=small.fits");
    assert_refused("stream:NAME", "pinv", "a.fits", "x.fits", "--follow");
    assert_refused("stored like", "matrix", "check", "a.fits", "small.fits");
    assert_refused("not finite", "matrix", "check", "a.fits", "nan.fits");
    assert_refused("cannot multiply", "matrix", "multiply", "a.fits", "small.fits", "x.fits");
    assert_refused("--grid", "matrix", "convolve", "a.fits", "small.fits", "x.fits");
    assert_refused("do not fit", "matrix", "convolve", "a.fits", "a.fits", "x.fits", "--grid=2x2");
    assert_refused("--horizon", "predictor", "a.fits", "x.fits");
    assert_refused("record longer", "predictor", "a.fits", "x.fits", "--horizon=1");
    /* The series changes sign on every frame until the part that is held out, where it rests. */
    float turning[100];
    for (size_t t = 0; t < 100; t++)
        turning[t] = t < 80 && t % 2 ? -1.0F : 1.0F;
    save_floats("turning.fits", shape_2d(1, 100), turning);
    struct outcome lost = run_aortc("predictor", "turning.fits", "x.fits", "--horizon=1");
    assert_contains(expect_status(lost, 1).err, "worse than no prediction");
    assert_int_equal(access("x.fits", F_OK), -1);
}

static void a_sensor_mask_of_another_shape_is_refused(void **state)
{
    (void)state;
    save_and_free(random_array(shape_3d(4, 3, 2), 1), "a.fits", ELEMENT_F32);
    save_and_free(random_array(shape_2d(3, 4), 2), "turned.fits", ELEMENT_F32);
    save_and_free(random_array(shape_3d(3, 2, 2), 3), "cube.fits", ELEMENT_F32);
    assert_refused("the slices are [4, 3]", "pinv", "a.fits", "x.fits",
                   "--sensor-mask=turned.fits");
    assert_refused("the slices are [4, 3]", "pinv", "a.fits", "x.fits", "--sensor-mask=cube.fits");
}

static void no_result_replaces_an_input(void **state)
{
    (void)state;
    struct array a = random_array(shape_2d(4, 4), 1);
    must_save(&a, "a.fits", ELEMENT_F32);
    must_save(&a, "b.fits", ELEMENT_F32);
    save_and_free(a, "stream:a", ELEMENT_F32);
    save_and_free(random_array(shape_1d(4), 2), "mask.fits", ELEMENT_F32);
    assert_int_equal(symlink("a.im.shm", textf("%s/alias.im.shm", stream_directory(NULL))), 0);
    const char *cause = "would replace its input";
    assert_refused(cause, "pinv", "a.fits", "a.fits");
    assert_refused(cause, "pinv", "a.fits", "./a.fits");
    assert_refused(cause, "pinv", "stream:a", "stream:alias");
    assert_refused(cause, "pinv", "a.fits", "b.fits", "--solve=b.fits");
    assert_refused(cause, "pinv", "a.fits", "mask.fits", "--sensor-mask=mask.fits");
    assert_refused(cause, "pinv", "a.fits", "x.fits", "--actuator-mask=mask.fits",
                   "--vt=mask.fits");
    assert_refused(cause, "matrix", "check", "a.fits", "b.fits", "--product=b.fits");
    assert_refused(cause, "matrix", "multiply", "a.fits", "b.fits", "b.fits");
    assert_refused(cause, "matrix", "convolve", "a.fits", "b.fits", "b.fits", "--grid=2x2");
    assert_refused(cause, "predictor", "a.fits", "a.fits", "--horizon=1");
    assert_refused("two outputs", "pinv", "a.fits", "b.fits", "--vt=./b.fits");
}

static void check_gives_its_verdict_in_the_exit_status(void **state)
{
    (void)state;
    save_and_free(matrix_with_spectrum(40, 9, 9, 1e-4), "a.fits", ELEMENT_F32);
    expect_status(run_aortc("pinv", "a.fits", "x.fits", "--cutoff=0.005"), 0);
    struct outcome outcome =
        run_aortc("matrix", "check", "a.fits", "x.fits", "--product=xa.fits", "--json");
    assert_true(reported(outcome, "rank") == 5);
    assert_below(fabs(norm_of("xa.fits") - sqrt(5)), 1e-5);
    expect_status(run_aortc("matrix", "check", "a.fits", "x.fits", "--cutoff=0.005"), 0);
    expect_status(run_aortc("matrix", "check", "a.fits", "x.fits", "--cutoff=0.002"), 1);
    expect_status(run_aortc("pinv", "a.fits", "x.fits", "--damping=0.01"), 0);
    assert_contains(expect_status(run_aortc("matrix", "check", "a.fits", "x.fits"), 1).out,
                    "FAILED");
}

static void a_zonal_response_and_modes_give_the_modal_response(void **state)
{
    (void)state;
    expect_status(run_aortc("matrix", "multiply", data_path("instruments/kalao_respM.fits"),
                            data_path("instruments/kalao_loRMmodes.fits"), "modal.fits",
                            "--scale=120.2"),
                  0);
    assert_stored_as("modal.fits", shape_3d(22, 11, 58), ELEMENT_F32);
    /* The measured one correlates with it at 0.994, and √(1 − 0.994²) is 0.11. */
    assert_below(error_between("modal.fits", data_path("instruments/kalao_loRM.fits")), 0.12);
}

static void convolve_makes_room_for_the_image(void **state)
{
    (void)state;
    save_and_free(random_array(shape_3d(4, 3, 6), 1), "m.fits", ELEMENT_F32);
    save_and_free(random_array(shape_2d(5, 5), 2), "k.fits", ELEMENT_F64);
    expect_status(run_aortc("matrix", "convolve", "m.fits", "k.fits", "s.fits", "--stride=2"), 0);
    assert_stored_as("s.fits", shape_3d(8, 6, 6), ELEMENT_F32);
    expect_status(run_aortc("matrix", "convolve", "m.fits", "k.fits", "s.fits", "--side=mirror",
                            "--layout=slice-per-output", "--grid=3x2", "--size=7x5", "--stride=2"),
                  0);
    assert_stored_as("s.fits", shape_3d(4, 3, 35), ELEMENT_F32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(instruments_give_numpys_counts_and_norms),
        scratch_test(the_inverse_is_stored_like_the_response),
        scratch_test(solving_equals_inverting_and_multiplying),
        scratch_test(masks_drop_what_they_cover),
        scratch_test(a_cutoff_that_the_method_cannot_resolve_is_warned_of),
        scratch_test(bad_input_is_refused_and_nothing_is_written),
        scratch_test(a_sensor_mask_of_another_shape_is_refused),
        scratch_test(no_result_replaces_an_input),
        scratch_test(check_gives_its_verdict_in_the_exit_status),
        scratch_test(a_zonal_response_and_modes_give_the_modal_response),
        scratch_test(convolve_makes_room_for_the_image),
    };
    /* Its threads spin on each other, which is slow on a loaded machine. */
    setenv("OPENBLAS_NUM_THREADS", "1", 0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
