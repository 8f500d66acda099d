/* What pinv and predictor make, at work in the real daemon. */
#include <math.h>
#include <signal.h>

#include "base/memory.h"
#include "tests/support/daemon.h"
#include "tests/support/inverse.h"

enum { PIXELS = 40, MODES = 16 };

static void assert_first_mode_is_measured(struct port *camera, const struct port *modes,
                                          const struct array *response)
{
    float frame[PIXELS];
    const double expected[MODES] = {1};
    elements_convert(frame, ELEMENT_F32, response->data, ELEMENT_F64, PIXELS);
    assert_below(relative_error(exchange(camera, frame, modes), expected, MODES), 1e-5);
}

static void a_running_daemon_picks_up_each_followed_matrix(void **state)
{
    (void)state;
    struct process pinv = start_aortc("pinv", "stream:response", "stream:control", "--follow");
    await(strstr(read_text(pinv.err_path), "waiting for stream:response"));
    struct array response = random_array(shape_2d(PIXELS, MODES), 0);
    must_save(&response, "stream:response", ELEMENT_F32);
    await(strstr(read_text(pinv.out_path), "16 of 16 modes kept"));
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(PIXELS));
    struct daemon daemon =
        daemon_start("ao", "input = {stream = \"wfs\"; timeout = 600;};"
                           "reconstruct = {matrix = \"stream:control\"; output = \"modes\";};");
    struct port modes = port_open("modes");
    assert_first_mode_is_measured(&camera, &modes, &response);

    for (uint64_t round = 1; round <= 3; round++) {
        uint64_t generation = daemon_status(daemon).generation;
        if (round == 2) {
            response.f64[PIXELS] = NAN;
            must_save(&response, "stream:response", ELEMENT_F32);
            await(strstr(read_text(pinv.err_path), "is not finite"));
            assert_first_mode_is_measured(&camera, &modes, &response);
        }
        if (round == 3)
            assert_int_equal(stream_remove(NULL, "response", NULL), 0);
        array_free(&response);
        response = random_array(shape_2d(PIXELS, MODES), round);
        must_save(&response, "stream:response", ELEMENT_F32);
        /* A stream that is created anew may be seen all zero first, which is passed over too. */
        await_status(daemon, status.generation > generation);
        assert_first_mode_is_measured(&camera, &modes, &response);
    }
    kill(pinv.pid, SIGINT);
    expect_status(process_wait(pinv, PATIENCE_S), 0);
    daemon_stop(daemon);
    array_free(&response);
}

/* The true residual of the loop with these `control` keys, under the turbulence of `seed`. */
static double residual_with(const char *control, const char *record, const char *frames,
                            const char *seed)
{
    stream_remove(NULL, "wfs", NULL);
    stream_remove(NULL, "dm", NULL);
    struct process sim =
        start_aortc("sim", "wfs", "dm", "--response=response.fits", "--turbulence=1", "--wind=30",
                    "--noise=0.01", "--delay=2.5", "--lock-step", "--patience=60", "--await-loop",
                    "--settle=200", "--frames", frames, "--seed", seed, "--json");
    await(stream_exists(NULL, "wfs") && stream_exists(NULL, "dm"));
    struct daemon daemon = daemon_start(
        "ao",
        textf("input = {stream = \"wfs\"; timeout = 600;};"
              "reconstruct = {matrix = \"control.fits\";};"
              "control = {leak = 0.001; delay = 2.5; %s};"
              "project = {modes = \"identity.fits\"; min = -1e3; max = 1e3; output = \"dm\";};"
              "%s",
              control, record));
    await_status(daemon, status.frames > 0);
    daemon_do(daemon, STEER_CLOSE);
    json_t *report = expect_json(process_wait(sim, PATIENCE_S));
    double residual = json_number_at(report, "residual_rms");
    json_decref(report);
    daemon_stop(daemon);
    return residual;
}

static double best_integrator_residual(void)
{
    /* At this delay the loop is unstable from a gain of 0.83. */
    const double gains[] = {0.3, 0.45, 0.55, 0.65, 0.72, 0.78, 0.82};
    double residuals[COUNT_OF(gains)];
    size_t best = 0;
    for (size_t i = 0; i < COUNT_OF(gains); i++) {
        residuals[i] = residual_with(textf("gain = %g;", gains[i]), "", "1200", "2");
        print_message("gain %.2f: residual %.4f\n", gains[i], residuals[i]);
        best = residuals[i] < residuals[best] ? i : best;
    }
    assert_in_range(best, 1, COUNT_OF(gains) - 2);
    return residuals[best];
}

static void in_wind_the_predictor_beats_the_best_integrator(void **state)
{
    (void)state;
    struct array response = random_array(shape_2d(PIXELS, MODES), 1);
    must_save(&response, "response.fits", ELEMENT_F32);
    array_free(&response);
    float identity[MODES * MODES] = {0};
    for (size_t i = 0; i < MODES; i++)
        identity[i * MODES + i] = 1;
    save_floats("identity.fits", shape_2d(MODES, MODES), identity);
    expect_status(run_aortc("pinv", "response.fits", "control.fits"), 0);
    double integrator = best_integrator_residual();

    /* The filters are fitted under other turbulence than they are judged in. */
    residual_with("gain = 0.4;", "record = {directory = \"telemetry\"; stages = [\"open_loop\"];};",
                  "4000", "1");
    const char *const kinds[] = {"--order=6", "--per-mode", "--gain-range=0.8:1.2"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        json_t *fit = expect_json(run_aortc("predictor", "telemetry", "predictor.fits",
                                            "--horizon=2.5", kinds[i], "--json"));
        assert_below(json_number_at(fit, "rms.prediction"),
                     json_number_at(fit, "rms.no_prediction"));
        json_decref(fit);
        double predicted =
            residual_with("gain = 0.4; predictor = \"predictor.fits\";", "", "1200", "2");
        print_message("predictor %s: residual %.4f\n", kinds[i], predicted);
        assert_below(predicted, 0.9 * integrator);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_running_daemon_picks_up_each_followed_matrix),
        scratch_test(in_wind_the_predictor_beats_the_best_integrator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
