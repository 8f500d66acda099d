/* What an operator and a simulator see of the runaway guard, in the real daemon. */
#include <libgen.h>
#include <math.h>

#include "tests/support/observed_loop.h"
#include "tests/support/recording.h"

static struct observed_loop loop;

static void close_on_a_disturbance(const char *reconstruct, const char *groups)
{
    observed_loop_create(&loop, 1);
    observed_loop_start(&loop, observed_settings(reconstruct, NULL, groups));
    observed_loop_disturb(&loop, 0.1F);
    observed_loop_play(&loop, FRAME_GOOD, 20);
    observed_loop_permit(&loop, MAY_DRIVE);
    daemon_do(loop.daemon, STEER_CLOSE);
}

static struct status play_until_open(enum frame_kind kind)
{
    await((observed_loop_play(&loop, kind, 10), !daemon_status(loop.daemon).closed));
    return daemon_status(loop.daemon);
}

static void a_wild_frame_gives_every_output_and_moves_nothing(void **state)
{
    (void)state;
    close_on_a_disturbance(NULL, NULL);
    struct port open_loop = port_open("open_loop");
    observed_loop_play(&loop, FRAME_GOOD, 50);
    await(port_count(&open_loop) == 50);
    struct mirror_observer before = loop.mirror;
    observed_loop_play(&loop, FRAME_WILD, 1);
    assert_int_equal(loop.mirror.seen, before.seen + 1);
    assert_memory_equal(loop.mirror.held, before.held, sizeof before.held);
    await(port_count(&open_loop) == 51);
    await_status(loop.daemon, status.held == 1 && status.frames == 71 && status.rejected == 0);
    await_log(loop.daemon, "held the command for a frame: its modes jumped");
    assert_contains(run_aortc("status", "ao").out, "0 rejected, 1 held");
    daemon_stop(loop.daemon);
}

static void a_script_can_wait_for_the_lock(void **state)
{
    (void)state;
    close_on_a_disturbance(NULL, NULL);
    assert_contains(expect_status(run_aortc("wait", "ao", "--timeout", "0.02"), 1).err,
                    "has not locked within 0.02 s");
    struct process waiting = start_aortc("wait", "ao");
    observed_loop_play(&loop, FRAME_GOOD, 150);
    expect_status(process_wait(waiting, PATIENCE_S), 0);
    assert_contains(run_aortc("status", "ao").out, "closed, locked");

    daemon_do(loop.daemon, STEER_OPEN);
    assert_false(daemon_status(loop.daemon).locked);
    assert_contains(expect_status(run_aortc("wait", "ao"), 1).err, "is open: opened by command");
    daemon_stop(loop.daemon);
    assert_contains(expect_status(run_aortc("wait", "ao"), 1).err, "not running");
}

static void a_run_of_rejected_frames_says_why(void **state)
{
    (void)state;
    close_on_a_disturbance(NULL, NULL);
    observed_loop_play(&loop, FRAME_GOOD, 20);
    for (uint64_t sent = 1; sent <= 10; sent++) {
        observed_loop_play(&loop, FRAME_NAN, 1);
        await_status(loop.daemon, status.rejected == sent);
    }
    assert_contains(daemon_status(loop.daemon).trouble,
                    "because a pixel or a result was not finite");
    struct status status = play_until_open(FRAME_NAN);
    assert_contains(status.open_reason, "were rejected, the last because a pixel");
    assert_string_equal(status.trouble, "");
    daemon_stop(loop.daemon);
}

static void replay_a_night_of_trips(const char *device)
{
    close_on_a_disturbance(textf("devices = [\"%s\"];", device),
                           "record = {enabled = true; directory = \"night\"; frames_per_file = 37;"
                           "stages = [\"input\", \"reconstruct\", \"control\", \"open_loop\", "
                           "\"gain\", \"project\"];};");
    daemon_set(loop.daemon, "control.auto_gain", "true");
    observed_loop_play(&loop, FRAME_GOOD, 73);
    observed_loop_play(&loop, FRAME_WILD, 1);
    observed_loop_play(&loop, FRAME_GOOD, 20);
    daemon_set(loop.daemon, "control.auto_gain", "false");
    daemon_set(loop.daemon, "project.max_step", "0.25");
    daemon_set(loop.daemon, "control.loop_gain", "-1");
    daemon_set(loop.daemon, "control.saturation_frames", "1000");
    struct status status = play_until_open(FRAME_GOOD);
    assert_contains(status.open_reason, "runaway: ");
    assert_contains(status.open_reason, "the worst is mode");
    await((observed_loop_look(&loop), observer_distance(&loop.mirror) == 0));

    daemon_set(loop.daemon, "control.loop_gain", "1");
    daemon_do(loop.daemon, STEER_CLOSE);
    observed_loop_play(&loop, FRAME_GOOD, 100);
    status = play_until_open(FRAME_FROZEN);
    assert_contains(status.open_reason, "frozen camera");
    assert_true(status.held >= 1);
    daemon_stop(loop.daemon);
    assert_true(expect_exact_replay(dirname(
                    textf("%s", find_file("night/*/frames-000000.fits")))) >= status.frames);
}

static void a_night_with_trips_and_held_frames_replays_exactly(void **state)
{
    (void)state;
    replay_a_night_of_trips("cpu");
}

static void such_a_night_on_a_card_replays_exactly(void **state)
{
    (void)state;
    need_card();
    replay_a_night_of_trips("cuda:0");
}

static void a_latest_sensor_that_stops_holds_the_command_until_it_returns(void **state)
{
    (void)state;
    struct port laser = port_create("laser", ELEMENT_F32, shape_1d(1));
    struct port star = port_create("star", ELEMENT_F32, shape_1d(1));
    save_floats("w.fits", shape_2d(2, 2), (float[]){1, 0, 0, 1});
    struct daemon daemon = daemon_start(
        "ao", "sensors = {laser = {input = {stream = \"laser\"; timeout = 600;};};"
              "star = {input = {stream = \"star\"; timeout = 600; sync = \"latest\";};};};"
              "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};"
              "control = {gain = 0.5; leak = 0; output = \"dm\";};"
              "record = {enabled = true; directory = \"night\"; stages = [\"input\", "
              "\"reconstruct\", \"control\"];};");
    struct port dm = port_open("dm");
    daemon_do(daemon, STEER_CLOSE);
    /* The star has a frame for every third set, but for a silence from set 6 to set 42. */
    for (uint64_t set = 0, stars = 0; set < 43; set++) {
        if (set % 3 == 0 && (set <= 6 || set == 42)) {
            port_write(&star, &(float){1});
            stars++;
            await_status(daemon, status.sensors[1].frames == stars);
        }
        const float *command = exchange(&laser, &(float){set % 2 ? 1.0F : -1.0F}, &dm);
        double steps = set == 42 ? 23 : fmin((double)set + 1, 6 + 4 * 3 + 4);
        assert_true(command[1] == -0.5 * steps);
        if (set == 41)
            await_status(daemon, status.held == 20 && strstr(status.trouble, "has stopped"));
    }
    daemon_stop(daemon);
    assert_int_equal(
        expect_exact_replay(dirname(textf("%s", find_file("night/*/frames-000000.fits")))), 43);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_wild_frame_gives_every_output_and_moves_nothing),
        scratch_test(a_script_can_wait_for_the_lock),
        scratch_test(a_run_of_rejected_frames_says_why),
        scratch_test(a_night_with_trips_and_held_frames_replays_exactly),
        scratch_test(such_a_night_on_a_card_replays_exactly),
        scratch_test(a_latest_sensor_that_stops_holds_the_command_until_it_returns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
