/* The simulator and the real daemon together, against control theory. */
#include <complex.h>
#include <math.h>
#include <signal.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/plant.h"

static const double GAIN = 0.35, LEAK = 0.02, RATE = 1000;
static const double hertz[] = {4, 15, 41, 90, 230};

#define SINES "4:1,15:1,41:1,90:1,230:1"

/* y = d + D·c and c = −C·y, for a delay D of 2.5 frames and a leaky integrator C. */
static double analytic_rejection(double frequency)
{
    double complex back = cexp(-2 * M_PI * I * frequency / RATE);
    double complex delay = back * back * (0.5 + 0.5 * back);
    return cabs(1 / (1 + delay * GAIN / (1 - (1 - LEAK) * back)));
}

static struct daemon start_loop(void)
{
    return daemon_start("ao",
                        textf("input = { stream = \"wfs\"; timeout = 60; };"
                              "reconstruct = { matrix = \"control.fits\"; output = \"modes\"; };"
                              "control = { gain = %g; leak = %g; output = \"dm\"; };",
                              GAIN, LEAK));
}

#define SKY "--await-loop", "--sine", SINES, "--settle", "200", "--frames", "1200"

/* Closes the loop on a simulator that was started with SKY, and stops the daemon. */
static void expect_rejection(struct daemon daemon, struct process sim)
{
    daemon_do(daemon, STEER_CLOSE);
    json_t *report = expect_json(process_wait(sim, 2 * PATIENCE_S));
    assert_true(json_number_at(report, "answered") == 1200);
    for (size_t i = 0; i < COUNT_OF(hertz); i++) {
        double found = json_number_at(report, textf("sines.%zu.rejection", i));
        print_message("%3g Hz: %.5f, in theory %.5f\n", hertz[i], found,
                      analytic_rejection(hertz[i]));
        assert_below(fabs(found / analytic_rejection(hertz[i]) - 1), 0.01);
    }
    json_decref(report);
    daemon_stop(daemon);
}

/* Calibrates as a user would, so that a wrong sign or scale anywhere shows. */
static void check_rejection(const char *response)
{
    struct process sim = start_sim("--response", response, "--delay", "2.5", "--lock-step");
    expect_status(run_aortc("measure", "response", "wfs", "dm", "response.fits", "--amplitude",
                            "0.1", "--delay", "2.5", "--frames", "1", "--settle", "0", "--timeout",
                            "30"),
                  0);
    kill(sim.pid, SIGINT);
    expect_status(process_wait(sim, PATIENCE_S), 0);
    /* The theory is that of a loop with all its modes, and the default cutoff drops weak ones. */
    expect_status(run_aortc("pinv", "response.fits", "control.fits", "--cutoff", "1e-3"), 0);

    struct daemon daemon = start_loop();
    expect_rejection(daemon,
                     start_sim("--response", response, "--delay", "2.5", "--lock-step", SKY));
}

static void kalao_rejection_matches_the_transfer_function(void **state)
{
    (void)state;
    check_rejection(data_path("instruments/kalao_respM.fits"));
}

static void made_up_rejection_matches_the_transfer_function(void **state)
{
    (void)state;
    check_rejection(made_up_response());
}

/* The loop has the sensors and the mirrors in another order than the simulator. */
static void several_sensors_and_mirrors_reject_as_one(void **state)
{
    (void)state;
    enum { HIGHER = 5, MODES = 2 + HIGHER };
    float higher[HIGHER * MADE_UP_ACTUATORS];
    random_fill(&(struct random){7}, higher, COUNT_OF(higher));
    save_floats("higher.fits", shape_3d(3, 3, HIGHER), higher);
    save_floats("tilts.fits", shape_3d(2, 1, 2), (const float[]){1, 0, 0, 1});
    save_floats("zeros.fits", shape_2d(3 * MADE_UP_PIXELS, MODES),
                (const float[3 * MADE_UP_PIXELS * MODES]){0});
#define INSTRUMENT                                                                           \
    "--response", made_up_response(), "--delay", "2.5", "--pace", "modes", "--more-cameras", \
        "wfs2,wfs3", "--more-mirrors", "tt:tilt", "--slices", "3"
    struct process sim = start_sim(INSTRUMENT);
    await_updates("wfs", 1);
#define INPUT(name) "input = { stream = \"" name "\"; timeout = 60; slices = 3; };"
    struct daemon daemon = daemon_start(
        "ao",
        textf(
            "sensors = { c = {" INPUT("wfs3") "}; a = {" INPUT(
                "wfs") "};"
                       "            b = {" INPUT(
                           "wfs2") "calibrate = { scale = 3; output = \"x\"; }; }; };"
                                   "reconstruct = { matrix = \"zeros.fits\"; output = \"modes\"; };"
                                   "control = { gain = %g; leak = %g; };"
                                   "mirrors = { tilt = { modes = \"tilts.fits\"; first_mode = 5; "
                                   "min = -50; max = 50;"
                                   "                     output = \"tt\"; };"
                                   "            dm = { modes = \"higher.fits\"; min = -9; max = 9; "
                                   "output = \"dm\"; }; };",
            GAIN, LEAK));
    expect_status(run_aortc("measure", "response", "--loop", "ao", "response.fits", "--amplitudes",
                            "2,0.1", "--steps", "8", "--frames", "1", "--timeout", "30"),
                  0);
    kill(sim.pid, SIGINT);
    expect_status(process_wait(sim, PATIENCE_S), 0);
    expect_status(run_aortc("pinv", "response.fits", "control.fits"), 0);
    daemon_set(daemon, "reconstruct.matrix", "control.fits");
    expect_rejection(daemon, start_sim(INSTRUMENT, SKY));
    struct port dm = port_open("dm");
    for (size_t i = 0; i < MADE_UP_ACTUATORS; i++)
        assert_below(fabsf(port_await(&dm, 1)[i]), 1e-3);
}

static void lock_step_misses_no_frame_of_an_open_loop(void **state)
{
    (void)state;
    expect_status(run_aortc("pinv", made_up_response(), "control.fits"), 0);
    port_create("wfs", ELEMENT_F32, shape_2d(7, 5));
    struct daemon daemon = start_loop();
    expect_status(process_wait(start_sim("--response", "made_up.fits", "--pace", "modes", "--rate",
                                         "1000000", "--frames", "500"),
                               PATIENCE_S),
                  0);
    await_status(daemon, status.frames + status.missed == 500);
    assert_int_equal(daemon_status(daemon).missed, 0);
    daemon_stop(daemon);
}

static void measure_refuses_the_mirror_of_a_closed_loop(void **state)
{
    (void)state;
    expect_status(run_aortc("pinv", made_up_response(), "control.fits"), 0);
    start_sim("--response", "made_up.fits", "--lock-step");
    await_updates("wfs", 1);
    struct daemon daemon = start_loop();
    daemon_do(daemon, STEER_CLOSE);
#define latency() \
    run_aortc("measure", "latency", "modes", "dm", "--amplitude", "1", "--timeout", "30")
    assert_contains(expect_status(latency(), 1).err, "closed loop");
    daemon_do(daemon, STEER_OPEN);
    assert_contains(expect_status(latency(), 0).out, "delay: 2.00");
    daemon_do(daemon, STEER_CLOSE);
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(kalao_rejection_matches_the_transfer_function),
        scratch_test(made_up_rejection_matches_the_transfer_function),
        scratch_test(several_sensors_and_mirrors_reject_as_one),
        scratch_test(lock_step_misses_no_frame_of_an_open_loop),
        scratch_test(measure_refuses_the_mirror_of_a_closed_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
