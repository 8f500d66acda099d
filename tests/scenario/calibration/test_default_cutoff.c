/* `pinv` keeps the modes of a measured response that are real, and drops those that are noise. */
#include <math.h>
#include <signal.h>

#include "base/memory.h"
#include "tests/support/daemon.h"
#include "tests/support/inverse.h"
#include "tests/support/plant.h"
#include "tests/support/testing.h"

enum { PIXELS = 200, ACTUATORS = 16, RANK = 11 };

#define measure(...)                                                                             \
    expect_status(run_aortc("measure", "response", __VA_ARGS__, "--delay", "2", "--window", "8", \
                            "--timeout", "30"),                                                  \
                  0)

static int modes_kept(struct outcome outcome)
{
    json_t *report = expect_json(outcome);
    int kept = (int)json_number_at(report, "modes_kept");
    json_decref(report);
    return kept;
}

#define kept_of(...) modes_kept(run_aortc("pinv", __VA_ARGS__, "w.fits", "--json"))
#define multiply(...) expect_status(run_aortc("matrix", "multiply", __VA_ARGS__), 0)

/* Five shapes of the mirror do not show at all. The noise makes them about a fifth as strong as the
 * weakest that does. */
static void save_blind_response(void)
{
    save_and_free(matrix_with_spectrum(PIXELS, ACTUATORS, RANK, 0.25), "true.fits", ELEMENT_F32);
}

static void save_diagonal(const char *location, size_t size, float first, float rest)
{
    static float values[PIXELS * PIXELS];
    memset(values, 0, sizeof values);
    for (size_t i = 0; i < size; i++)
        values[i * size + i] = i ? rest : first;
    save_floats(location, shape_2d(size, size), values);
}

static void noise_is_dropped_wherever_the_response_goes(void **state)
{
    (void)state;
    save_blind_response();
    start_sim("--response", "true.fits", "--lock-step", "--noise", "0.04");
    measure("wfs", "dm", "r.fits", "--amplitude", "1");
    assert_int_equal(kept_of("r.fits"), RANK);
    assert_int_equal(kept_of("r.fits", "--noise", "4"), RANK);
    assert_int_equal(kept_of("r.fits", "--cutoff", "1e-3"), ACTUATORS);

    save_diagonal("modes.fits", ACTUATORS, 300, 300);
    multiply("r.fits", "modes.fits", "modal.fits", "--scale", "-1e-6");
    assert_int_equal(kept_of("modal.fits"), RANK);
    save_diagonal("pixels.fits", PIXELS, 7, 7);
    multiply("pixels.fits", "modal.fits", "stream:weighted", "--transpose-a");
    assert_int_equal(kept_of("stream:weighted"), RANK);

    /* Another program's update of that stream has no known error. */
    save_and_free(matrix_with_spectrum(PIXELS, ACTUATORS, ACTUATORS, 0.002), "stream:weighted",
                  ELEMENT_F32);
    assert_int_equal(kept_of("stream:weighted"), ACTUATORS);
    measure("wfs", "dm", "stream:r", "--amplitude", "0.015", "--modes", "modes.fits");
    assert_int_equal(kept_of("stream:r"), RANK);
}

static void a_response_with_only_a_signal_to_noise_ratio_is_judged_by_that(void **state)
{
    (void)state;
    struct array response = matrix_with_spectrum(PIXELS, ACTUATORS, RANK, 0.25);
    struct array noise = random_array(response.shape, 7);
    double signal = dense_norm(dense_block(&response)),
           scale = signal / 20 / dense_norm(dense_block(&noise));
    for (size_t i = 0; i < response.count; i++)
        response.f64[i] += scale * noise.f64[i];
    for (int useless = 0; useless < 2; useless++) {
        const struct fits_keyword card = {"SNR", FITS_REAL, .real = useless ? 0.1 : 20};
        struct array_saving saving = {.keywords = &card, .keyword_count = 1};
        assert_int_equal(array_save(useless ? &noise : &response, "r.fits", &saving, NULL), 0);
        if (useless)
            assert_contains(expect_status(run_aortc("pinv", "r.fits", "w.fits"), 2).err, "noise");
        else
            assert_int_equal(kept_of("r.fits"), RANK);
    }
    array_free(&response);
    array_free(&noise);
}

static void a_mode_in_small_units_is_not_taken_for_noise(void **state)
{
    (void)state;
    start_sim("--response", made_up_response(), "--lock-step", "--noise", "0.01");
    measure("wfs", "dm", "r.fits", "--amplitude", "0.1");
    save_diagonal("modes.fits", MADE_UP_ACTUATORS, 0.01F, 1);
    multiply("r.fits", "modes.fits", "modal.fits");
    assert_int_equal(kept_of("modal.fits"), MADE_UP_ACTUATORS);
}

#define SENSOR                                                                         \
    "input = {stream = \"wfs\"; timeout = 60;};"                                       \
    "centroid = {grid = 8; size = 8; threshold = 4; valid = \"valid.fits\"; output = " \
    "\"slopes\";};"
#define HARTMANN "--subapertures", "8", "--pace", "slopes", "--save-valid", "valid.fits"

static void close_on_defaults(const char *noise)
{
    struct process sim = start_sim(HARTMANN, "--noise", noise);
    await_updates("wfs", 0);
    await(read_text("valid.fits")[0]);
    struct daemon daemon = daemon_start("ao", SENSOR);
    measure("slopes", "dm", "r.fits", "--amplitude", "0.1", "--frames", "1");
    kill(sim.pid, SIGINT);
    expect_status(process_wait(sim, 60), 0);
    daemon_stop(daemon);
    save_diagonal("modes.fits", 81, 1, 1);
    multiply("r.fits", "modes.fits", "modal.fits");
    assert_in_range(kept_of("modal.fits"), 60, 70);

    daemon = daemon_start(
        "ao", SENSOR "reconstruct = {matrix = \"w.fits\";}; control = {gain = 0.4;};"
                     "project = {modes = \"modes.fits\"; min = -3; max = 3; output = \"dm\";};");
    sim = start_sim(HARTMANN, "--noise", noise, "--turbulence", "0.5", "--frames", "1000",
                    "--settle", "500", "--await-loop");
    await_status(daemon, status.frames > 20);
    daemon_do(daemon, STEER_CLOSE);
    json_t *report = expect_json(process_wait(sim, 120));
    assert_below(json_number_at(report, "residual_rms"),
                 0.3 * json_number_at(report, "disturbance_rms"));
    json_decref(report);
    daemon_do(daemon, STEER_ZERO);
    daemon_stop(daemon);
}

static void the_default_calibration_gives_a_loop_that_works(void **state)
{
    (void)state;
    close_on_defaults("0");
    close_on_defaults("2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(noise_is_dropped_wherever_the_response_goes),
        scratch_test(a_response_with_only_a_signal_to_noise_ratio_is_judged_by_that),
        scratch_test(a_mode_in_small_units_is_not_taken_for_noise),
        scratch_test(the_default_calibration_gives_a_loop_that_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
