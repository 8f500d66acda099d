/* The gate in front of the mirror, in a loop that is really closed. An observer sees every write.
 */
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "tests/support/observed_loop.h"
#include "tests/support/recording.h"
#include "tests/support/small_loop.h"
#include "tests/support/streams.h"

static struct observed_loop loop;
static struct mirror_observer *const mirror = &loop.mirror;

static void play(size_t frames)
{
    observed_loop_play(&loop, FRAME_GOOD, frames);
}

/* Brings the mirror 0.84 from flat. */
static void correct_a_disturbance(void)
{
    observed_loop_disturb(&loop, 0.6F);
    play(200);
    assert_true(observer_distance(mirror) > 0.8);
}

static void save_flat(const char *location, float value)
{
    for (size_t i = 0; i < OBSERVED_ACTUATORS; i++)
        mirror->aim[i] = value;
    save_floats(location, mirror->shape, mirror->aim);
}

static void each_actuator_keeps_its_range_its_step_and_its_neighbours(void **state)
{
    (void)state;
    float high[OBSERVED_ACTUATORS];
    for (size_t i = 0; i < OBSERVED_ACTUATORS; i++)
        high[i] = 0.2F + 0.03F * (float)i;
    save_floats("high.fits", shape_2d(5, 5), high);
    observed_loop_closed(&loop, "project.max", "high.fits", "project.max_step", "0.05",
                         "project.max_difference", "0.3");
    for (size_t i = 0; i < OBSERVED_ACTUATORS; i++)
        mirror->limits.max[i] = high[i];
    mirror->limits.step = 0.05;
    mirror->limits.difference = 0.3;
    for (int gust = 0; gust < 20; gust++) {
        for (size_t mode = 0; mode < OBSERVED_MODES; mode++)
            loop.disturbance[mode] = (float)(random_normal(&loop.noise) - 1);
        play(30);
        observed_loop_disturb(&loop, 0);
        play(30);
    }
    struct write_counts counts = mirror->counts;
    assert_true(counts.all == 1200 && counts.at_range && counts.at_step && counts.at_difference);
    daemon_stop(loop.daemon);
}

static void places_that_no_mode_moves_are_no_neighbours(void **state)
{
    (void)state;
    observed_loop_closed(&loop, "project.max_difference", "0.4");
    mirror->limits.difference = 0.4;
    observed_loop_disturb(&loop, 0.4F);
    loop.disturbance[OBSERVED_MODES - 1] = 0.6F;
    play(100);
    assert_true(mirror->held[0] == 0 && mirror->held[5] < -0.5);
    daemon_stop(loop.daemon);
}

static void limits_that_cannot_be_kept_are_refused(void **state)
{
    (void)state;
    observed_loop_closed(&loop, "project.max_difference", "0.1");
    assert_contains(daemon_refusal(loop.daemon, STEER_SET, "project.min[7]", "2"), "actuator 7");
    assert_contains(daemon_refusal(loop.daemon, STEER_SET, "project.max", "[1, 1, 1]"), "25");
    daemon_set(loop.daemon, "project.min[7]", "0.5");
    assert_contains(daemon_refusal(loop.daemon, STEER_SET, "project.max[8]", "0.3"),
                    "cannot be kept");
    assert_contains(daemon_refusal(loop.daemon, STEER_SET, "project.max", "none"), "required");
    daemon_stop(loop.daemon);
}

static void a_mirror_outside_its_range_comes_back_by_steps(void **state)
{
    (void)state;
    observed_loop_closed(&loop, "project.max_step", "0.05");
    mirror->limits.step = 0.05;
    correct_a_disturbance();
    daemon_set(loop.daemon, "project.min", "-0.25");
    for (size_t i = 0; i < OBSERVED_ACTUATORS; i++)
        mirror->limits.min[i] = -0.25;
    play(12);
    assert_true(observer_distance(mirror) == 0.25);
    daemon_stop(loop.daemon);
}

static void zero_ramps_with_or_without_frames(void **state)
{
    (void)state;
    observed_loop_closed(&loop, NULL);
    for (int i = 0; i < 4; i++) {
        correct_a_disturbance();
        const char *key = i % 2 ? "project.max_step" : "control.max_step";
        daemon_set(loop.daemon, key, "0.02");
        daemon_do(loop.daemon, STEER_OPEN);
        observed_loop_permit(&loop, MAY_APPROACH);
        mirror->limits.step = 0.02 + 1e-7;
        assert_null(
            observed_loop_ask(&loop, i / 2 ? FRAME_GOOD : FRAME_NONE, STEER_ZERO, NULL, NULL));
        assert_true(observer_distance(mirror) == 0);

        mirror->limits.step = INFINITY;
        observed_loop_permit(&loop, MAY_DRIVE);
        daemon_set(loop.daemon, key, "none");
        daemon_do(loop.daemon, STEER_CLOSE);
    }
    daemon_stop(loop.daemon);
}

static void open_stops_a_ramp(void **state)
{
    (void)state;
    observed_loop_closed(&loop, NULL);
    correct_a_disturbance();
    daemon_set(loop.daemon, "project.max_step", "0.000002");
    observed_loop_permit(&loop, MAY_APPROACH);
    uint64_t before = mirror->seen;
    struct process zero = start_aortc("zero", "ao");
    await(port_count(&mirror->port) > before);
    daemon_do(loop.daemon, STEER_OPEN);
    observed_loop_permit(&loop, MAY_NOT_WRITE);
    assert_contains(expect_status(process_wait(zero, PATIENCE_S), 1).err, "stopped on its way");
    play(20);
    assert_true(observer_distance(mirror) > 0.5);
    daemon_stop(loop.daemon);
}

static void a_changed_offset_ramps(void **state)
{
    (void)state;
    observed_loop_closed(&loop, "control.max_step", "0.01", "control.loop_gain", "0");
    mirror->limits.step = 0.01 + 1e-7;
    play(1);
    observed_loop_permit(&loop, MAY_APPROACH);
    save_flat("stream:flat", 0.9F);
    daemon_set(loop.daemon, "project.offset", "stream:flat");
    play(91);
    assert_below(observer_distance(mirror), 1e-6);
    save_flat("stream:flat", 0.5F);
    play(41);
    assert_below(observer_distance(mirror), 1e-6);

    daemon_do(loop.daemon, STEER_OPEN);
    observed_loop_permit(&loop, MAY_NOT_WRITE);
    save_flat("stream:flat", -0.4F);
    play(10);
    observed_loop_permit(&loop, MAY_APPROACH);
    daemon_do(loop.daemon, STEER_CLOSE);
    play(500);
    assert_below(observer_distance(mirror), 1e-6);
    daemon_stop(loop.daemon);
}

static void close_blend_carries_on_after_a_restart(void **state)
{
    (void)state;
    observed_loop_closed(&loop, NULL);
    correct_a_disturbance();
    kill(loop.daemon.process.pid, SIGKILL);
    process_wait(loop.daemon.process, PATIENCE_S);
    observed_loop_permit(&loop, MAY_NOT_WRITE);
    observed_loop_start(&loop, observed_settings(NULL, NULL, NULL));
    play(10);
    assert_contains(expect_status(run_aortc("close", "ao"), 1).err, "--blend");

    observed_loop_permit(&loop, MAY_DRIVE);
    mirror->limits.step = 0.01;
    expect_status(run_aortc("close", "--blend", "ao"), 0);
    for (int frame = 0; frame < 600; frame++) {
        play(1);
        assert_below(observed_residual(&loop), 0.025);
    }
    assert_int_equal(mirror->seen, 800);
    daemon_stop(loop.daemon);
}

static void without_project_blend_takes_the_mirror_for_the_command(void **state)
{
    (void)state;
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(2));
    save_floats("stream:dm", shape_1d(2), FLOATS(3, -5));
    struct daemon daemon = daemon_start("ao", "input = {stream = \"wfs\"; timeout = 600;};"
                                              "control = {gain = 1; leak = 0; output = \"dm\";};");
    struct port command = port_open("dm");
    daemon_steer(daemon, STEER_CLOSE, STEER_BLEND, NULL);
    assert_floats(exchange(&camera, FLOATS(1, 1), &command), 2, -6);
    daemon_stop(daemon);
}

static void on_fault_zero_ramps_to_the_offset(void **state)
{
    (void)state;
    observed_loop_closed(&loop, "control.on_fault", "zero", "project.max_step", "0.05");
    mirror->limits.step = 0.05;
    correct_a_disturbance();
    save_flat("flat.fits", 0.125F);
    daemon_set(loop.daemon, "project.offset", "flat.fits");
    observed_loop_permit(&loop, MAY_APPROACH);
    daemon_set(loop.daemon, "input.timeout", "0.01");
    await((observed_loop_look(&loop), observer_distance(mirror) == 0));
    await_status(loop.daemon, strstr(status.open_reason, "lost input"));
    daemon_stop(loop.daemon);
}

static void an_unwritten_stream_cannot_be_set_into_a_closed_loop(void **state)
{
    (void)state;
    observed_loop_closed(&loop, NULL);
    const struct {
        const char *key;
        struct shape shape;
    } arrays[] = {{"project.offset", mirror->shape},
                  {"project.max", mirror->shape},
                  {"control.limit", shape_1d(OBSERVED_MODES)},
                  {"calibrate.dark", shape_1d(OBSERVED_PIXELS)},
                  {"reconstruct.matrix", shape_2d(OBSERVED_PIXELS, OBSERVED_MODES)}};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) {
        port_create("blank", ELEMENT_F32, arrays[i].shape);
        assert_contains(daemon_refusal(loop.daemon, STEER_SET, arrays[i].key, "stream:blank"),
                        "never been written");
    }
    daemon_do(loop.daemon, STEER_OPEN);
    daemon_set(loop.daemon, "reconstruct.matrix", "stream:blank");
    daemon_stop(loop.daemon);
}

static void project_alone_drives_its_mirror_through_the_gate(void **state)
{
    (void)state;
    struct port input = port_create("coefficients", ELEMENT_F32, shape_1d(1));
    save_floats("shapes.fits", shape_2d(2, 1), FLOATS(1, -1));
    save_floats("stream:dm", shape_1d(2), FLOATS(2, 2));
    struct daemon daemon = daemon_start(
        "ao", "input = {stream = \"coefficients\";};"
              "project = {modes = \"shapes.fits\"; max_step = 0.5; output = \"dm\";};");
    struct port output = port_open("dm");
    assert_true(stream_locked(output.stream, STREAM_LOCK_DRIVER));
    assert_floats(exchange(&input, FLOATS(2.25F), &output), 2.25F, 1.5F);
    port_write(&output, FLOATS(0, 0));
    assert_floats(exchange(&input, FLOATS(2.25F), &output), 0.5F, -0.5F);
    assert_true(stream_locked(output.stream, STREAM_LOCK_DRIVER));
    daemon_stop(daemon);
}

/* The mirror is the one that was closed on. Not even on_fault moves another. */

static void expect_a_stranger(const char *reason)
{
    observed_loop_await_opening(&loop, FRAME_NONE, reason);
    assert_contains(daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL), "does not hold");
    daemon_stop(loop.daemon);
    observed_loop_look(&loop);
}

static void close_on_a_mirror(void)
{
    observed_loop_closed(&loop, "control.on_fault", "zero");
    correct_a_disturbance();
    observed_loop_permit(&loop, MAY_NOT_WRITE);
    observed_loop_disturb(&loop, 0.2F);
}

static void opens_when_the_mirror_is_recreated(void **state)
{
    (void)state;
    close_on_a_mirror();
    observer_create(mirror, "dm_a");
    expect_a_stranger("was re-created");
}

static void opens_when_the_link_is_pointed_elsewhere(void **state)
{
    (void)state;
    close_on_a_mirror();
    observer_create(mirror, "dm_b");
    observed_loop_link("dm_b");
    expect_a_stranger("link was pointed elsewhere");
}

static void opens_when_the_mirror_is_removed(void **state)
{
    (void)state;
    close_on_a_mirror();
    assert_int_equal(unlink("dm.im.shm"), 0);
    await_status(loop.daemon, !status.closed);
    await_log(loop.daemon, "writing to the new one");
    struct port made = port_open("dm");
    expect_a_stranger("was removed");
    assert_int_equal(port_count(&made), 0);
}

static void opens_when_another_program_writes_the_mirror(void **state)
{
    (void)state;
    close_on_a_mirror();
    observer_write(mirror, (float[OBSERVED_ACTUATORS]){[12] = 0.5F});
    expect_a_stranger("another program wrote");
}

static void a_night_at_the_limits_replays_exactly(void **state)
{
    (void)state;
    observed_loop_create(&loop, 1);
    observed_loop_start(
        &loop, observed_settings(
                   NULL, "max_step = 0.1; max_difference = 0.6;",
                   "record = {directory = \"t\"; frames_per_file = 70;"
                   "          stages = [\"input\", \"reconstruct\", \"control\", \"project\"];};"));
    observer_write(mirror, (float[OBSERVED_ACTUATORS]){[12] = 1.5F});
    mirror->limits.step = 0.1;
    play(10);
    observed_loop_permit(&loop, MAY_DRIVE);
    daemon_steer(loop.daemon, STEER_CLOSE, STEER_BLEND, NULL);
    correct_a_disturbance();
    save_flat("stream:flat", -0.5F);
    daemon_set(loop.daemon, "project.offset", "stream:flat");
    play(20);
    observed_loop_play(&loop, FRAME_WILD, 1);
    daemon_do(loop.daemon, STEER_ZERO);
    play(20);
    daemon_set(loop.daemon, "control.on_fault", "zero");
    observed_loop_disturb(&loop, 4);
    play(150);
    await_status(loop.daemon, !status.closed);
    daemon_stop(loop.daemon);
    assert_int_equal(expect_exact_replay("t"), 401);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(each_actuator_keeps_its_range_its_step_and_its_neighbours),
        scratch_test(places_that_no_mode_moves_are_no_neighbours),
        scratch_test(limits_that_cannot_be_kept_are_refused),
        scratch_test(a_mirror_outside_its_range_comes_back_by_steps),
        scratch_test(zero_ramps_with_or_without_frames),
        scratch_test(open_stops_a_ramp),
        scratch_test(a_changed_offset_ramps),
        scratch_test(close_blend_carries_on_after_a_restart),
        scratch_test(without_project_blend_takes_the_mirror_for_the_command),
        scratch_test(on_fault_zero_ramps_to_the_offset),
        scratch_test(an_unwritten_stream_cannot_be_set_into_a_closed_loop),
        scratch_test(project_alone_drives_its_mirror_through_the_gate),
        scratch_test(opens_when_the_mirror_is_recreated),
        scratch_test(opens_when_the_link_is_pointed_elsewhere),
        scratch_test(opens_when_the_mirror_is_removed),
        scratch_test(opens_when_another_program_writes_the_mirror),
        scratch_test(a_night_at_the_limits_replays_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
