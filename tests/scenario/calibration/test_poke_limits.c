/* A measurement keeps to the limits of the loop whose mirror it moves, and leaves no poke behind.
 */
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "tests/support/daemon.h"
#include "tests/support/inverse.h"
#include "tests/support/plant.h"
#include "tests/support/small_loop.h"

#define RESPONSE "measure", "response", "wfs", "dm", "r.fits", "--window", "8", "--timeout", "30"
#define CHANNELS "channels = [\"flat\", \"pokes\"];"

enum { ACTUATORS = MADE_UP_ACTUATORS };

/* The modes are the actuators of a 3 by 3 mirror. The loop is open. */
static struct daemon start_loop(const char *rest)
{
    float modes[ACTUATORS * ACTUATORS] = {0};
    for (size_t i = 0; i < ACTUATORS; i++)
        modes[i * ACTUATORS + i] = 1;
    save_floats("modes.fits", shape_3d(3, 3, ACTUATORS), modes);
    return daemon_start("ao", textf("input = {stream = \"wfs\"; timeout = 60;};"
                                    "reconstruct = {matrix = \"made_up.fits\";}; %s",
                                    rest));
}

static struct daemon start_mirror(const char *keys)
{
    return start_loop(textf(
        "control = {}; project = {modes = \"modes.fits\"; output = \"dm\"; min = -1; %s};", keys));
}

static void start_bench(void)
{
    start_sim("--response", made_up_response(), "--rate", "2000");
    await_updates("wfs", 1);
}

static double largest_of(const struct port *port)
{
    const float *values = stream_pixels(port->stream);
    double largest = 0;
    for (size_t i = 0; i < ACTUATORS; i++)
        largest = fmax(largest, fabsf(values[i]));
    return largest;
}

static void pokes_beyond_any_limit_are_refused_with_the_amplitude_that_fits(void **state)
{
    (void)state;
    start_bench();
    save_floats("max.fits", shape_2d(3, 3), FLOATS(1, 1, 1, 1, 1, 1, 1, 1, 0.2F));
    const char *const cases[][2] = {
        {"max = 1;", "below 0.995"},
        {"max = \"max.fits\";", "below 0.199"},
        {"max = 1; max_difference = 0.8;", "below 0.398"},
        {"max = 1;" CHANNELS, "below 0.995"},
    };
    for (size_t i = 0; i <= COUNT_OF(cases); i++) {
        bool gated = i < COUNT_OF(cases);
        struct daemon daemon = gated ? start_mirror(cases[i][0])
                                     : start_loop("control = {limit = 0.6; output = \"dm\";};");
        assert_contains(expect_status(run_aortc(RESPONSE, "--amplitude", "50"), 2).err,
                        gated ? cases[i][1] : "below 0.597");
        assert_int_equal(access("r.fits", F_OK), -1);
        daemon_stop(daemon);
    }
    struct daemon daemon = start_mirror("max = 1; max_step = 0.2;");
    assert_contains(
        expect_status(run_aortc("measure", "latency", "wfs", "dm", "--amplitude", "0.5"), 2).err,
        "below 0.0995");
    daemon_set(daemon, "project.min", "0.1");
    assert_contains(expect_status(run_aortc(RESPONSE, "--amplitude", "0.1"), 1).err, "aortc zero");
    daemon_stop(daemon);
}

/* Follows the mirror until the measurement has spoken, and returns its largest step. */
static double watch_steps(struct process poker, const struct port *mirror)
{
    float last[ACTUATORS] = {0}, now[ACTUATORS];
    uint64_t count = port_count(mirror);
    double largest = 0;
    while (!read_text(poker.out_path)[0] && !read_text(poker.err_path)[0]) {
        struct stream_mark mark;
        assert_int_equal(stream_copy(mirror->stream, now, ELEMENT_F32, 30 * NS_PER_S, &mark, NULL),
                         0);
        for (size_t i = 0; mark.count != count && i < ACTUATORS; i++) {
            largest = fmax(largest, fabsf(now[i] - last[i]) / (double)(mark.count - count));
            last[i] = now[i];
        }
        count = mark.count;
        clock_sleep(100 * NS_PER_US);
    }
    return largest;
}

static void pokes_keep_the_step_and_spare_a_pinned_actuator(void **state)
{
    (void)state;
    start_sim("--response", made_up_response(), "--lock-step");
    await_updates("wfs", 1);
    save_floats("min.fits", shape_2d(3, 3), FLOATS(0, -1, -1, -1, -1, -1, -1, -1, -1));
    save_floats("max.fits", shape_2d(3, 3), FLOATS(0, 1, 1, 1, 1, 1, 1, 1, 1));
    struct daemon daemon = start_mirror("max = \"max.fits\"; max_step = 0.25;");
    daemon_set(daemon, "project.min", "min.fits");
    struct port mirror = port_open("dm");
    struct process poker = start_aortc(RESPONSE, "--amplitude", "1", "--steps", "8");
    double step = watch_steps(poker, &mirror);
    expect_status(process_wait(poker, 30), 0);
    assert_true(step > 0 && step <= 0.25 && largest_of(&mirror) == 0);
    struct array found = must_load("r.fits"), truth = must_load("made_up.fits");
    memset(truth.f64, 0, MADE_UP_PIXELS * sizeof(double));
    assert_below(array_error(&found, &truth), 1e-5);
    array_free(&found);
    array_free(&truth);
    port_close(&mirror);
    daemon_stop(daemon);
}

static void pokes_that_the_loop_cuts_give_no_file(void **state)
{
    (void)state;
    start_bench();
    struct daemon daemon = start_mirror("max = 1;" CHANNELS);
    struct process poker =
        start_aortc(RESPONSE, "--amplitude", "0.5", "--delay", "2", "--cycles", "1000000");
    await_updates("pokes", 20);
    daemon_set(daemon, "project.max", "0.2");
    assert_contains(expect_status(process_wait(poker, 30), 1).err, "did not follow the pokes");
    assert_int_equal(access("r.fits", F_OK), -1);
    daemon_stop(daemon);
}

/* Returns once a measurement is holding a poke of 0.5, which it will not end. */
static struct process hold_a_poke(const struct port *mirror)
{
    struct process poker =
        start_aortc(RESPONSE, "--amplitude", "0.5", "--delay", "2", "--frames", "1000000");
    await(largest_of(mirror) >= 0.5);
    return poker;
}

static void kill_and_wait(struct process process)
{
    kill(process.pid, SIGKILL);
    process_wait(process, 30);
}

static void zero_takes_off_the_poke_of_a_killed_measurement(void **state)
{
    (void)state;
    start_bench();
    struct daemon daemon = start_mirror("max = 1;" CHANNELS);
    struct port mirror = port_open("dm"), pokes = port_open("pokes");
    port_write(&pokes, FLOATS(0.125F, 0, 0, 0, 0, 0, 0, 0, 0));
    await(largest_of(&mirror) == 0.125);
    struct process poker = hold_a_poke(&mirror);
    daemon_do(daemon, STEER_ZERO);
    assert_true(largest_of(&pokes) >= 0.5);
    kill_and_wait(poker);
    daemon_do(daemon, STEER_ZERO);
    assert_floats(stream_pixels(mirror.stream), 0.125F, 0, 0, 0, 0, 0, 0, 0, 0);

    /* The next measurement does not take the poke for the channel's own shape. */
    kill_and_wait(hold_a_poke(&mirror));
    expect_status(run_aortc(RESPONSE, "--amplitude", "50"), 2);
    assert_floats(stream_pixels(pokes.stream), 0.125F, 0, 0, 0, 0, 0, 0, 0, 0);
    await(largest_of(&mirror) == 0.125);

    /* What somebody wrote after the death stays. The first write may stand for a torn poke. */
    kill_and_wait(hold_a_poke(&mirror));
    for (int i = 0; i < 2; i++)
        port_write(&pokes, FLOATS(0, 0.25F, 0, 0, 0, 0, 0, 0, 0));
    daemon_do(daemon, STEER_ZERO);
    assert_floats(stream_pixels(mirror.stream), 0, 0.25F, 0, 0, 0, 0, 0, 0, 0);
    port_close(&mirror);
    port_close(&pokes);
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(pokes_beyond_any_limit_are_refused_with_the_amplitude_that_fits),
        scratch_test(pokes_keep_the_step_and_spare_a_pinned_actuator),
        scratch_test(pokes_that_the_loop_cuts_give_no_file),
        scratch_test(zero_takes_off_the_poke_of_a_killed_measurement),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
