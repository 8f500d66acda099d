/* Cameras that give frames but no signal, through the daemon and with its default settings. */
#include "tests/support/observed_loop.h"

static struct observed_loop loop;

static void a_closed_shutter_moves_nothing_and_opens_the_loop(void **state)
{
    (void)state;
    observed_loop_closed(&loop, NULL);
    observed_loop_disturb(&loop, 0.2F);
    observed_loop_play(&loop, FRAME_GOOD, 50);
    observed_loop_play(&loop, FRAME_DARK, 90);
    observed_loop_play(&loop, FRAME_GOOD, 1);
    assert_int_equal(loop.mirror.seen, 51);

    observed_loop_permit(&loop, MAY_NOT_WRITE);
    await((observed_loop_play(&loop, FRAME_DARK, 10), !daemon_status(loop.daemon).closed));
    assert_contains(daemon_status(loop.daemon).open_reason, "rejected");
    assert_contains(observed_loop_ask(&loop, FRAME_DARK, STEER_CLOSE, NULL, NULL), "no light");

    observed_loop_play(&loop, FRAME_GOOD, 10);
    daemon_do(loop.daemon, STEER_CLOSE);
    daemon_stop(loop.daemon);
}

static void a_frozen_camera_opens_the_loop_on_request(void **state)
{
    (void)state;
    observed_loop_closed(&loop, "control.runaway_guard", "false");
    observed_loop_play(&loop, FRAME_FROZEN, 50);
    daemon_set(loop.daemon, "input.max_repeats", "5");
    observed_loop_play(&loop, FRAME_GOOD, 1);
    observed_loop_await_opening(&loop, FRAME_FROZEN, "frozen camera");
    assert_int_equal(loop.mirror.seen, 55);
    daemon_stop(loop.daemon);
}

static void a_sensor_without_spots_is_not_a_perfect_wavefront(void **state)
{
    (void)state;
    struct port camera = port_create("wfs", ELEMENT_F32, shape_2d(8, 8));
    struct daemon daemon = daemon_start("ao", "input = {stream = \"wfs\"; timeout = 600;};"
                                              "centroid = {grid = 2; size = 4; threshold = 8;};"
                                              "control = {gain = 0.3; max_rejected = 3;"
                                              "           output = \"dm\";};");
    struct port mirror = port_open("dm");
    daemon_do(daemon, STEER_CLOSE);
    exchange(&camera, (float[64]){[9] = 50, [13] = 50, [41] = 50}, &mirror);
    await_status(daemon, status.frames == 1);
    json_t *report = expect_json(run_aortc("status", "ao", "--json"));
    assert_true(json_number_at(report, "empty_subapertures") == 1);
    json_decref(report);

    for (int i = 0; i < 3; i++)
        feed(daemon, &camera, (float[64]){[20] = 3});
    await_status(daemon, !status.closed && status.empty_subapertures == 4);
    assert_int_equal(port_count(&mirror), 1);
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_closed_shutter_moves_nothing_and_opens_the_loop),
        scratch_test(a_frozen_camera_opens_the_loop_on_request),
        scratch_test(a_sensor_without_spots_is_not_a_perfect_wavefront),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
