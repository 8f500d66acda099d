/* `aortc tune` on the real daemon, with the test as a telescope that shakes. */
#include <math.h>
#include <signal.h>

#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/recording.h"

enum { MODES = 4, STRETCH = 250 };

/* The delay is 2 frames. */
struct telescope {
    struct daemon daemon;
    struct port camera, mirror;
    struct random random;
    size_t now;
    double sensor_gain, speed[MODES], air[MODES];
    float shapes[2][MODES];
    double worst; /* the largest residual so far, in the modes that have a gain */
};

static struct telescope open_telescope(const char *control, const char *more)
{
    struct telescope telescope = {.camera = port_create("wfs", ELEMENT_F32, shape_2d(MODES, 1)),
                                  .random = {5},
                                  .sensor_gain = 0.7};
    telescope.daemon = daemon_start("ao", textf("input = {stream = \"wfs\"; timeout = 60;};"
                                                "control = {%s limit = 50; output = \"dm\";}; %s",
                                                control, more));
    telescope.mirror = port_open("dm");
    return telescope;
}

/* Returns the residual's rms in the first mode. Turbulence has an rms of 1. */
static double observe(struct telescope *telescope, size_t frames)
{
    double sum = 0;
    for (size_t end = telescope->now + frames; telescope->now < end; telescope->now++) {
        float frame[MODES], *shape = telescope->shapes[telescope->now % 2];
        double shake = 0.2 * sin(2 * M_PI * 0.06 * (double)telescope->now);
        for (size_t i = 0; i < MODES; i++) {
            telescope->speed[i] =
                0.99 * telescope->speed[i] + 0.002 * random_normal(&telescope->random);
            telescope->air[i] = 0.99 * telescope->air[i] + telescope->speed[i];
            double residual = telescope->air[i] + shake + shape[i];
            frame[i] = (float)(telescope->sensor_gain * residual +
                               0.01 * random_normal(&telescope->random));
            sum += i == 0 ? residual * residual : 0;
            telescope->worst = fmax(telescope->worst, shape[i] != 0 ? fabs(residual) : 0);
        }
        memcpy(shape, exchange(&telescope->camera, frame, &telescope->mirror), sizeof frame);
    }
    return sqrt(sum / (double)frames);
}

/* However slow the tuner is, the camera runs on until the status meets the condition. */
#define observe_until(telescope, condition) \
    await_status((telescope).daemon, (condition) || (observe(&(telescope), STRETCH), false))

static struct process start_tuner(const struct telescope *telescope)
{
    struct process tuner = start_aortc("tune", "ao", "--gain-range", "0.5:1.7");
    await_or_show(strstr(read_text(tuner.err_path), "tuning 4 modes"), read_text(tuner.err_path));
    daemon_do(telescope->daemon, STEER_CLOSE);
    return tuner;
}

static void it_takes_out_a_vibration_and_the_night_replays(void **state)
{
    (void)state;
    save_floats("same.fits", shape_2d(MODES, MODES),
                (float[MODES * MODES]){[0] = 1, [5] = 1, [10] = 1, [15] = 1});
    struct telescope telescope =
        open_telescope("gain = [0.3, 0.3, 0.3, 0.0]; mult = 0.995; loop_gain = 0.5; delay = 2;",
                       "reconstruct = {matrix = \"same.fits\";}; record = {directory = \"night\";"
                       "stages = [\"input\", \"reconstruct\", \"control\"];};");
    struct process tuner = start_tuner(&telescope);
    assert_contains(expect_status(run_aortc("tune", "ao"), 1).err, "tuner");
    double before = observe(&telescope, 1000);
    observe_until(telescope, status.tuner_updates >= 6 && status.tuner_predicted_modes == 3);
    double after = observe(&telescope, 1000);
    print_message("the residual falls from %.3f to %.3f\n", before, after);
    assert_below(after, before / 4);
    struct status found = daemon_status(telescope.daemon);
    assert_below(fabs(found.tuner_sensor_gain / 0.7 - 1), 0.15);
    assert_below(2, found.tuner_improvement);
    assert_true(telescope.shapes[0][3] == 0 && telescope.shapes[1][3] == 0);

    kill(tuner.pid, SIGKILL);
    process_wait(tuner, PATIENCE_S);
    await_or_show(
        strtod(daemon_steer(telescope.daemon, STEER_GET, "control.dither", NULL), NULL) == 0 &&
            !strstr(daemon_steer(telescope.daemon, STEER_GET, "control.dither", NULL), "/"),
        daemon_log(telescope.daemon));
    assert_below(observe(&telescope, 500), before / 4);
    daemon_stop(telescope.daemon);
    assert_int_equal(expect_exact_replay(find_file("night/*")), telescope.now);
}

static void a_sensor_gain_that_doubles_does_no_harm(void **state)
{
    (void)state;
    struct telescope telescope = open_telescope("gain = 0.2; delay = 2;", "");
    struct process tuner = start_tuner(&telescope);
    observe_until(telescope, status.tuner_updates >= 6 && status.tuner_predicted_modes == MODES);
    telescope.sensor_gain = 1.4;
    telescope.worst = 0;
    size_t since = telescope.now;
    observe_until(telescope, fabs(status.tuner_sensor_gain / 1.4 - 1) < 0.15 &&
                                 status.tuner_predicted_modes == MODES);
    print_message("found in %zu frames, with a residual of up to %.2f\n", telescope.now - since,
                  telescope.worst);
    assert_below(telescope.worst, 4);
    assert_true(daemon_status(telescope.daemon).closed);
    kill(tuner.pid, SIGINT);
    expect_status(process_wait(tuner, PATIENCE_S), 0);
    daemon_stop(telescope.daemon);
}

static void it_yields_to_the_operator_and_ends_with_the_loop(void **state)
{
    (void)state;
    struct telescope telescope = open_telescope("gain = 0.2; delay = 2;", "");
    struct process tuner = start_tuner(&telescope);
    observe_until(telescope, status.tuner_predicted_modes == MODES);
    /* An update that was under way may undo the first try. */
    await((daemon_set(telescope.daemon, "control.gain[1:2]", "0"), observe(&telescope, STRETCH),
           strstr(read_text(tuner.err_path), "were changed")));
    observe_until(telescope, status.tuner_predicted_modes == MODES - 1);
    daemon_do(telescope.daemon, STEER_OPEN);
    await_status(telescope.daemon, (port_write(&telescope.camera, (float[MODES]){0.1F}),
                                    !status.tuner_predicted_modes));
    daemon_stop(telescope.daemon);
    assert_contains(expect_status(process_wait(tuner, PATIENCE_S), 1).err, "loop ao has stopped");
}

static void loops_that_it_cannot_tune_are_refused_untouched(void **state)
{
    (void)state;
    const char *cases[][2] = {{"gain = 0.2;", "control.delay"},
                              {"gain = 0.2; delay = 2; auto_gain = true;", "control.auto_gain"},
                              {"gain = 0.2; delay = 2; loop_gain = -1;", "negative"}};
    for (size_t i = 0; i < 3; i++) {
        struct telescope telescope = open_telescope(cases[i][0], "");
        const char *settings = daemon_do(telescope.daemon, STEER_GET);
        assert_contains(expect_status(run_aortc("tune", "ao"), 2).err, cases[i][1]);
        assert_string_equal(daemon_do(telescope.daemon, STEER_GET), settings);
        daemon_stop(telescope.daemon);
    }
    assert_contains(expect_status(run_aortc("tune", "ao", "--gain-range", "2:1"), 2).err, "LOW");
    expect_status(run_aortc("tune", "ao"), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(it_takes_out_a_vibration_and_the_night_replays),
        scratch_test(a_sensor_gain_that_doubles_does_no_harm),
        scratch_test(it_yields_to_the_operator_and_ends_with_the_loop),
        scratch_test(loops_that_it_cannot_tune_are_refused_untouched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
