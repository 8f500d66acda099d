/* Several sensors in the real daemon: what forms a set, and what opens the loop. */
#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "shm/mapping.h"
#include "tests/support/daemon.h"

enum { A_PIXELS = 6, B_PIXELS = 10, INPUTS = A_PIXELS + B_PIXELS, MODES = 3 };

static float matrix[MODES][INPUTS];

struct pair_of_cameras {
    struct daemon daemon;
    struct port a, b, modes;
};

static void save_matrix(void)
{
    random_fill(&(struct random){7}, &matrix[0][0], sizeof matrix / sizeof(float));
    save_floats("w.fits", shape_2d(INPUTS, MODES), &matrix[0][0]);
}

/* `a` and `b` go into the sensors' `input` groups, which they may close to add others. */
static const char *settings(const char *a, const char *b)
{
    return textf(
        "sensors = { lgs = { input = { stream = \"a\"; %s }; };\n"
        "            star = { input = { stream = \"b\"; %s }; }; };\n"
        "reconstruct = { matrix = \"w.fits\"; devices = [\"cpu\"]; output = \"modes\"; };\n"
        "control = { gain = 0.1; output = \"dm\"; };",
        a, b);
}

static struct pair_of_cameras start(const char *a, const char *b)
{
    save_matrix();
    struct pair_of_cameras rig = {.a = port_create("a", ELEMENT_F32, shape_2d(3, 2)),
                                  .b = port_create("b", ELEMENT_F32, shape_2d(B_PIXELS, 1))};
    rig.daemon = daemon_start("ao", settings(a, b));
    rig.modes = port_open("modes");
    return rig;
}

/* All pixels have that value. */
static void send(struct port *camera, float value, double seconds)
{
    float *pixels = writer_begin(camera->writer);
    for (size_t i = 0; i < writer_frame_bytes(camera->writer) / sizeof *pixels; i++)
        pixels[i] = value;
    writer_commit(camera->writer,
                  &(struct frame){.atime = clock_timespec((int64_t)(seconds * NS_PER_S))});
}

static void expect_modes(const struct pair_of_cameras *rig, uint64_t count, float a, float b)
{
    double expected[MODES] = {0};
    for (size_t mode = 0; mode < MODES; mode++)
        for (size_t i = 0; i < INPUTS; i++)
            expected[mode] += (double)matrix[mode][i] * (i < A_PIXELS ? a : b);
    assert_below(relative_error(port_await(&rig->modes, count), expected, MODES), 1e-6);
    assert_int_equal(port_count(&rig->modes), count);
}

static void a_set_is_of_one_time_and_has_the_first_sensors_stamp(void **state)
{
    (void)state;
    struct pair_of_cameras rig = start("window = 0.1; timeout = 99;", "timeout = 99;");
    send(&rig.a, 1, 1);
    send(&rig.b, 2, 1.05);
    expect_modes(&rig, 1, 1, 2);

    send(&rig.a, 3, 2);
    send(&rig.b, 4, 3);
    await_status(rig.daemon, status.missed == 1);
    send(&rig.a, 5, 2.95);
    expect_modes(&rig, 2, 5, 4);
    struct reader *reader =
        reader_open(rig.modes.stream, &(struct reader_options){.wait = READER_WATCH}, NULL);
    reader_start_after(reader, 1);
    struct frame frame;
    struct stream_mark mark;
    await(reader_poll(reader, &frame) == READER_FRAME &&
          stream_read_begin(rig.modes.stream, &mark));
    assert_int_equal(frame.atime.tv_sec, 2);
    assert_int_equal(mark.origin_count, 3);
    reader_close(reader);
    await_status(rig.daemon, status.frames == 2 && status.missed == 1);
    daemon_stop(rig.daemon);
}

static void counts_decide_whatever_the_times_are(void **state)
{
    (void)state;
    const char *sync = "sync = \"count\"; timeout = 99;";
    struct pair_of_cameras rig = start(sync, sync);
    send(&rig.a, 1, 1);
    send(&rig.a, 2, 2);
    send(&rig.b, 3, 2);
    send(&rig.b, 4, 50);
    uint64_t count = 0;
    await_status(rig.daemon, (count = status.frames) + status.missed == 2);
    expect_modes(&rig, count, 2, 4);
    daemon_stop(rig.daemon);
}

static void a_slow_sensor_is_held_through_changes_until_its_timeout(void **state)
{
    (void)state;
    struct pair_of_cameras rig =
        start("timeout = 99;", "sync = \"latest\"; timeout = 99; }; calibrate = { scale = 1;");
    send(&rig.a, 1, 1);
    await_status(rig.daemon, status.missed == 1);
    send(&rig.b, 2, 1);
    for (int i = 1; i <= 3; i++) {
        send(&rig.a, (float)i, 1 + i);
        expect_modes(&rig, i, (float)i, 2);
    }
    daemon_set(rig.daemon, "sensors.star.calibrate.scale", "10");
    daemon_do(rig.daemon, STEER_CLOSE);
    send(&rig.a, 4, 5);
    expect_modes(&rig, 4, 4, 20);

    daemon_set(rig.daemon, "sensors.star.input.timeout", "0.01");
    await_status(rig.daemon, !status.closed);
    assert_contains(daemon_status(rig.daemon).open_reason, "sensor star");
    send(&rig.a, 5, 6);
    await_status(rig.daemon, status.missed == 2);
    assert_int_equal(port_count(&rig.modes), 4);
    daemon_stop(rig.daemon);
}

/* Camera b's time is off by `lag` seconds. If `lag` is NAN, that camera is silent. */
static void send_set(struct pair_of_cameras *rig, double seconds, float b, double lag)
{
    send(&rig->a, 1, seconds);
    if (!isnan(lag))
        send(&rig->b, b, seconds + lag);
}

/* Sends such sets until the loop opens. */
static struct status run_until_open(struct pair_of_cameras *rig, float b, double lag)
{
    daemon_do(rig->daemon, STEER_CLOSE);
    await_status(rig->daemon, status.closed || !strstr(status.open_reason, "since the start"));
    int moment = 1000;
    await_status(rig->daemon, !status.closed || (send_set(rig, ++moment, b, lag), false));
    struct status status = daemon_status(rig->daemon);
    assert_int_equal(status.frames, 0);
    daemon_stop(rig->daemon);
    return status;
}

static void the_sensor_that_stops_is_named(void **state)
{
    (void)state;
    struct pair_of_cameras rig = start("", "");
    assert_contains(run_until_open(&rig, 1, NAN).open_reason, "sensor star, stream b");
}

static void the_sensor_with_bad_frames_is_named(void **state)
{
    (void)state;
    struct pair_of_cameras rig = start("", "");
    struct status status = run_until_open(&rig, NAN, 0);
    assert_contains(status.open_reason, "rejected");
    assert_contains(status.open_reason, "sensor star");
}

static void cameras_that_never_agree_open_the_loop(void **state)
{
    (void)state;
    struct pair_of_cameras rig = start("", "");
    assert_contains(run_until_open(&rig, 1, -900).open_reason, "out of step");
}

/* As a writer that sets no time and posts no semaphore. */
static void send_unstamped(struct port *camera, float value)
{
    float *pixels = writer_begin(camera->writer);
    for (size_t i = 0; i < writer_frame_bytes(camera->writer) / sizeof *pixels; i++)
        pixels[i] = value;
    struct milk_header *header = (struct milk_header *)camera->stream->header;
    header->cnt0++;
    atomic_thread_fence(memory_order_release);
    header->write = 0;
}

static void arrival_stands_in_for_a_missing_time(void **state)
{
    (void)state;
    const char *input = "window = 0.3; timeout = 99;";
    struct pair_of_cameras rig = start(input, input);
    send_unstamped(&rig.a, 1);
    daemon_let_time_pass(rig.daemon, 310 * NS_PER_MS);
    send_unstamped(&rig.b, 2);
    await_status(rig.daemon, status.missed == 1);
    assert_int_equal(port_count(&rig.modes), 0);
    daemon_let_time_pass(rig.daemon, 310 * NS_PER_MS);
    send_unstamped(&rig.a, 3);
    send_unstamped(&rig.b, 4);
    expect_modes(&rig, 1, 3, 4);
    daemon_stop(rig.daemon);
}

static void a_time_left_by_an_earlier_writer_is_not_the_frames(void **state)
{
    (void)state;
    const char *input = "window = 0.3; timeout = 99;";
    struct pair_of_cameras rig = start(input, input);
    send(&rig.a, 1, 7);
    send(&rig.b, 2, 7);
    expect_modes(&rig, 1, 1, 2);
    send_unstamped(&rig.a, 3);
    daemon_let_time_pass(rig.daemon, 310 * NS_PER_MS);
    send_unstamped(&rig.b, 4);
    await_status(rig.daemon, status.frames + status.missed == 2);
    assert_int_equal(port_count(&rig.modes), 1);
    daemon_stop(rig.daemon);
}

static void send_stamped_now(struct port *camera, float value)
{
    send(camera, value, 0);
}

/* It starts again if a loaded machine has pulled the two frames too far apart. */
static void expect_first_set(void (*send_one)(struct port *, float))
{
    for (int tries = 1, frames = 0; frames == 0; tries++) {
        assert_in_range(tries, 1, 10);
        struct pair_of_cameras rig = start("timeout = 99;", "timeout = 99;");
        uint64_t before = port_count(&rig.modes);
        send_one(&rig.a, 1);
        clock_sleep(2 * NS_PER_MS);
        send_one(&rig.b, 2);
        await_status(rig.daemon, (frames = (int)status.frames) + status.missed > 0);
        if (frames)
            expect_modes(&rig, before + 1, 1, 2);
        daemon_stop(rig.daemon);
    }
}

static void a_simulator_that_waits_for_each_output_gets_its_first(void **state)
{
    (void)state;
    expect_first_set(send_stamped_now);
    expect_first_set(send_unstamped);
}

static void first_frames_a_millisecond_apart_on_another_clock_are_no_set(void **state)
{
    (void)state;
    struct pair_of_cameras rig = start("timeout = 99;", "timeout = 99;");
    send(&rig.a, 1, 5);
    send(&rig.b, 2, 5.001);
    await_status(rig.daemon, status.frames + status.missed == 1);
    send(&rig.a, 3, 5.001);
    expect_modes(&rig, 1, 3, 2);
    daemon_stop(rig.daemon);
}

static void cameras_may_come_after_the_daemon_one_by_one(void **state)
{
    (void)state;
    save_matrix();
    struct pair_of_cameras rig = {.daemon = daemon_start("ao", settings("", ""))};
    rig.b = port_create("b", ELEMENT_F32, shape_2d(B_PIXELS, 1));
    await_log(rig.daemon, "attached to b");
    assert_contains(daemon_refusal(rig.daemon, STEER_CLOSE, NULL, NULL), "input stream a");
    rig.a = port_create("a", ELEMENT_F32, shape_2d(A_PIXELS + 1, 1));
    await_log(rig.daemon, "the sensors give: lgs 7, star 10");
    rig.a = port_create("a", ELEMENT_F32, shape_2d(A_PIXELS, 1));
    await_log(rig.daemon, "attached to a");
    rig.modes = port_open("modes");
    int moment = 0;
    await((send_set(&rig, ++moment, 2, 0), daemon_await_turns(rig.daemon),
           port_count(&rig.modes) > 0));
    expect_modes(&rig, port_count(&rig.modes), 1, 2);
    daemon_stop(rig.daemon);
}

static void each_sensor_has_its_own_mask_and_flux(void **state)
{
    (void)state;
    const float mask[A_PIXELS] = {1, 0, 1, 1, 0, 1}, a[A_PIXELS] = {1, NAN, 2, 3, 100, 4};
    save_floats("mask.fits", shape_2d(3, 2), mask);
    const char *count = "sync = \"count\"; }; calibrate = { normalize = true;";
    struct pair_of_cameras rig = start(textf("%s mask = \"mask.fits\";", count), count);
    port_write(&rig.a, a);
    send(&rig.b, 5, 1);
    double expected[MODES] = {0};
    for (size_t mode = 0; mode < MODES; mode++)
        for (size_t i = 0; i < INPUTS; i++)
            expected[mode] += matrix[mode][i] * (i >= A_PIXELS ? 0.1 : mask[i] ? a[i] / 10. : 0);
    assert_below(relative_error(port_await(&rig.modes, 1), expected, MODES), 1e-6);
    daemon_stop(rig.daemon);
}

static void settings_print_as_they_parse(void **state)
{
    (void)state;
    struct pair_of_cameras rig = start("", "sync = \"latest\"; }; calibrate = { scale = 2;");
    assert_contains(daemon_steer(rig.daemon, STEER_GET, "sensors.star", NULL),
                    "star = {\n    input = {\n        stream = \"b\";");
    const char *all = textf("%s", daemon_do(rig.daemon, STEER_GET));
    write_text("ao.cfg", all);
    daemon_do(rig.daemon, STEER_RELOAD);
    assert_string_equal(daemon_do(rig.daemon, STEER_GET), all);

    assert_contains(daemon_refusal(rig.daemon, STEER_SET, "sensors.lgs.input.timout", "1"),
                    "did you mean 'sensors.lgs.input.timeout'");
    assert_contains(daemon_refusal(rig.daemon, STEER_SET, "sensors.lgs.input.sync", "latest"),
                    "none paces the loop");
    char *renamed = textf("%s", all);
    strstr(renamed, "lgs")[0] = 'n';
    write_text("ao.cfg", renamed);
    assert_contains(daemon_refusal(rig.daemon, STEER_RELOAD, NULL, NULL),
                    "changing sensors needs a restart");
    daemon_stop(rig.daemon);
}

static const char *many_sensors(int count)
{
    const char *text = "";
    for (int i = 0; i < count; i++)
        text = textf("%s s%d = { input = { stream = \"c%d\"; sync = \"count\"; }; };", text, i, i);
    return textf("sensors = { %s }; reconstruct = { matrix = \"w.fits\"; output = \"modes\"; };",
                 text);
}

static void takes_32_sensors_and_refuses_bad_settings(void **state)
{
    (void)state;
    float ones[32 * 2];
    for (size_t i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    save_floats("w.fits", shape_2d(COUNT_OF(ones), 1), ones);
    port_create("a", ELEMENT_F32, shape_2d(2, 1));
    port_create("b", ELEMENT_F32, shape_2d(5, 1));
    const char *cases[][2] = {
        {many_sensors(33), "at most 32"},
        {settings("", ""), "the sensors give: lgs 2, star 5"},
        {textf("%s input = { stream = \"a\"; };", settings("", "")), "short form"},
        {settings("sync = \"latest\";", "sync = \"latest\";"), "none paces"},
        {settings("", "sync = \"latest\"; slices = 4;"), "leave out slices"},
        {"sensors = { a = { input = { stream = \"a\"; }; }; A = {}; };", "letter case"},
        {"sensors = { a = {}; }; control = { gain = 1; };", "sensors.a.input.stream is required"},
        {"sensors = [\"a\"];", "has a group for each"},
        {"sensors = { a = { input = { stream = \"a\"; }; }; b = { input = { stream = \"b\"; }; }; "
         "};"
         "control = { gain = 1; };",
         "need a reconstruct group"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(daemon_refuses("bad", cases[i][0], 2), cases[i][1]);

    struct port cameras[32];
    for (int i = 0; i < 32; i++)
        cameras[i] = port_create(textf("c%d", i), ELEMENT_F32, shape_2d(2, 1));
    struct daemon daemon = daemon_start("ao", many_sensors(32));
    struct port modes = port_open("modes");
    for (int i = 32; i-- > 0;)
        send(&cameras[i], (float)i, 1);
    assert_true(port_await(&modes, 1)[0] == 31 * 32);
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_set_is_of_one_time_and_has_the_first_sensors_stamp),
        scratch_test(counts_decide_whatever_the_times_are),
        scratch_test(a_slow_sensor_is_held_through_changes_until_its_timeout),
        scratch_test(the_sensor_that_stops_is_named),
        scratch_test(the_sensor_with_bad_frames_is_named),
        scratch_test(cameras_that_never_agree_open_the_loop),
        scratch_test(arrival_stands_in_for_a_missing_time),
        scratch_test(a_time_left_by_an_earlier_writer_is_not_the_frames),
        scratch_test(a_simulator_that_waits_for_each_output_gets_its_first),
        scratch_test(first_frames_a_millisecond_apart_on_another_clock_are_no_set),
        scratch_test(cameras_may_come_after_the_daemon_one_by_one),
        scratch_test(each_sensor_has_its_own_mask_and_flux),
        scratch_test(settings_print_as_they_parse),
        scratch_test(takes_32_sensors_and_refuses_bad_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
