/* Streams that are added to a mirror's map, while the loop is open and while it is closed. */
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "tests/support/recording.h"
#include "tests/support/small_loop.h"

#define ZEROS FLOATS(0, 0, 0, 0)
#define CHANNELS "channels = [\"flat\", \"pokes\"];"

/* Writes a channel, and returns what the mirror holds so many writes later. */
static const float *poke(struct small_loop *loop, const char *name, const float *values,
                         uint64_t writes)
{
    struct port channel = port_open(name);
    uint64_t before = port_count(&loop->mirror);
    port_write(&channel, values);
    port_close(&channel);
    return port_await(&loop->mirror, before + writes);
}

static void channels_are_created_and_move_an_open_mirror(void **state)
{
    (void)state;
    struct small_loop loop = {.project = CHANNELS};
    small_loop_start(&loop);
    assert_floats(poke(&loop, "flat", FLOATS(1, 2, 3, 4, 5), 1), 1, 2, 3, 4, 5);
    assert_floats(poke(&loop, "pokes", FLOATS(0, 500, 0, 0, 1), 1), 1, 100, 3, 4, 6);
    assert_floats(poke(&loop, "pokes", FLOATS(0, 0, 0, 0, 0), 1), 1, 2, 3, 4, 5);

    /* An update that is not finite is passed over, and spoils no other. */
    poke(&loop, "flat", FLOATS(NAN, 0, 0, 0, 0), 0);
    assert_null(small_loop_step(&loop, ZEROS));
    daemon_set(loop.daemon, "control.gain", "0.25");
    assert_floats(poke(&loop, "pokes", FLOATS(1, 1, 1, 1, 1), 1), 2, 3, 4, 5, 6);
    daemon_stop(loop.daemon);
    assert_int_equal(port_count(&loop.mirror), 4);
}

static void channels_add_to_the_command_closed_and_frozen(void **state)
{
    (void)state;
    struct small_loop loop = {.project = CHANNELS};
    small_loop_start(&loop);
    poke(&loop, "flat", FLOATS(1, 1, 1, 1, 1), 1);
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_floats(small_loop_step(&loop, FLOATS(2, 4, 0, 0)), -1, -3, 1, 1, -2);
    poke(&loop, "pokes", FLOATS(0, 0, 7, 0, 0), 0);
    assert_floats(small_loop_step(&loop, ZEROS), -1, -3, 8, 1, -2);
    assert_int_equal(port_count(&loop.mirror), 3);

    daemon_do(loop.daemon, STEER_OPEN);
    assert_floats(poke(&loop, "pokes", FLOATS(0, 0, 0, 3, 0), 1), -1, -3, 1, 4, -2);
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_floats(small_loop_step(&loop, ZEROS), -1, -3, 1, 4, -2);
    daemon_do(loop.daemon, STEER_ZERO);
    assert_floats(stream_pixels(loop.mirror.stream), 1, 1, 1, 4, 1);
    daemon_stop(loop.daemon);
}

static void a_channel_keeps_the_mirrors_step_and_an_offset_the_controllers(void **state)
{
    (void)state;
    save_floats("stream:offset", shape_1d(5), FLOATS(0, 0, 0, 0, 0));
    struct small_loop loop = {.control = "max_step = 0.25;",
                              .project = CHANNELS "max_step = 2; offset = \"stream:offset\";"};
    small_loop_start(&loop);
    assert_floats(poke(&loop, "flat", FLOATS(5, -1, 0, 0, 0), 3), 5, -1, 0, 0, 0);
    daemon_do(loop.daemon, STEER_CLOSE);
    poke(&loop, "pokes", FLOATS(0, 0, 4, 0, 0), 0);
    poke(&loop, "offset", FLOATS(0, 0, 0, 1, 0), 0);
    assert_floats(small_loop_step(&loop, ZEROS), 5, -1, 2, 0.5F, 0);
    assert_floats(small_loop_step(&loop, ZEROS), 5, -1, 4, 1, 0);
    assert_floats(stream_pixels(loop.command.stream), 0, 0, 0, 0);
    daemon_stop(loop.daemon);
    assert_int_equal(port_count(&loop.mirror), 5);
}

static void opening_stops_a_channel_on_its_way_and_the_next_update_loses_nothing(void **state)
{
    (void)state;
    struct small_loop loop = {.project = CHANNELS "max_step = 2;"};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_CLOSE);
    poke(&loop, "pokes", FLOATS(6, 0, 0, 0, 0), 0);
    assert_floats(small_loop_step(&loop, FLOATS(0, 1, 0, 0)), 2, -1, 0, 0, -0.5F);
    daemon_do(loop.daemon, STEER_OPEN);
    assert_null(small_loop_step(&loop, ZEROS));
    assert_floats(poke(&loop, "pokes", FLOATS(1, 0, 0, 0, 0), 1), 1, -1, 0, 0, -0.5F);
    daemon_stop(loop.daemon);
}

static void a_start_writes_nothing_and_adds_no_channel_twice(void **state)
{
    (void)state;
    save_floats("stream:flat", shape_1d(5), FLOATS(1, 1, 1, 1, 500));
    struct small_loop loop = {.project = CHANNELS};
    small_loop_start(&loop);
    assert_null(small_loop_step(&loop, ZEROS));
    assert_int_equal(port_count(&loop.mirror), 0);
    assert_floats(poke(&loop, "pokes", FLOATS(2, 0, 0, 0, 0), 1), 3, 1, 1, 1, 100);

    for (int i = 0; i < 2; i++) {
        kill(loop.daemon.process.pid, SIGKILL);
        process_wait(loop.daemon.process, PATIENCE_S);
        uint64_t before = port_count(&loop.mirror);
        small_loop_start(&loop);
        assert_null(small_loop_step(&loop, ZEROS));
        assert_int_equal(port_count(&loop.mirror), before);
        if (i == 1)
            break;
        assert_floats(poke(&loop, "flat", FLOATS(1, 1, 1, 1, 1), 1), 3, 1, 1, 1, 1);
        daemon_do(loop.daemon, STEER_CLOSE);
        assert_floats(small_loop_step(&loop, FLOATS(0, 2, 0, 0)), 3, -1, 1, 1, 0);
    }
    assert_floats(poke(&loop, "pokes", FLOATS(0, 0, 0, 0, 0), 1), 1, -1, 1, 1, 0);
    daemon_stop(loop.daemon);
}

static void a_channel_that_changed_while_the_daemon_was_down_leaves_no_offset(void **state)
{
    (void)state;
    struct small_loop loop = {.project = CHANNELS};
    small_loop_start(&loop);
    for (int killed = 0; killed < 2; killed++) {
        assert_floats(poke(&loop, "flat", FLOATS(3, 3, 3, 3, 3), 1), 3, 3, 3, 3, 3);
        /* A second start, with no write in between, must not forget the change. */
        for (int start = 0; start < 2; start++) {
            kill(loop.daemon.process.pid, killed ? SIGKILL : SIGTERM);
            process_wait(loop.daemon.process, PATIENCE_S);
            if (start == 0)
                poke(&loop, "flat", FLOATS(5, 5, 5, 5, 5), 0);
            small_loop_start(&loop);
            daemon_set(loop.daemon, "control.gain", "0.25");
        }
        assert_floats(stream_pixels(loop.mirror.stream), 3, 3, 3, 3, 3);
        assert_floats(poke(&loop, "flat", FLOATS(1, 0, 0, 0, 0), 1), 1, 0, 0, 0, 0);
    }
    daemon_stop(loop.daemon);
}

/* Closing is refused unless the mirror rests just where the gate's destination is. */
static void a_rough_channel_rests_at_the_same_shape_with_any_step(void **state)
{
    (void)state;
    save_floats("shapes.fits", shape_3d(2, 2, 1), FLOATS(1, 1, 1, 1));
    struct small_loop loop = {.camera = port_create("coefficients", ELEMENT_F32, shape_1d(1))};
    loop.daemon = daemon_start(
        "ao", "input = {stream = \"coefficients\";}; control = {};"
              "project = {modes = \"shapes.fits\"; min = -9; max = 9; max_step = 0.125;"
              "           max_difference = 0.5; output = \"dm\";" CHANNELS "};");
    loop.mirror = port_open("dm");
    const float *mirror = poke(&loop, "flat", FLOATS(0, 1, 0, 1), 6);
    assert_below(fabsf(mirror[0] - 0.25F) + fabsf(mirror[1] - 0.75F), 1e-5);
    daemon_do(loop.daemon, STEER_CLOSE);
    daemon_stop(loop.daemon);
}

static void a_channel_that_goes_keeps_its_value_until_it_is_written_again(void **state)
{
    (void)state;
    struct small_loop loop = {.project = CHANNELS};
    small_loop_start(&loop);
    poke(&loop, "flat", FLOATS(1, 1, 1, 1, 1), 1);
    assert_int_equal(stream_remove(NULL, "flat", NULL), 0);
    await_log(loop.daemon, "its last value stands");
    daemon_do(loop.daemon, STEER_RELOAD);
    port_create("flat", ELEMENT_F32, shape_1d(5));
    assert_floats(poke(&loop, "pokes", FLOATS(2, 0, 0, 0, 0), 1), 3, 1, 1, 1, 1);
    assert_floats(poke(&loop, "flat", FLOATS(4, 4, 4, 4, 4), 1), 6, 4, 4, 4, 4);
    daemon_stop(loop.daemon);
}

static void the_list_of_channels_changes_while_open(void **state)
{
    (void)state;
    save_floats("stream:static", shape_1d(5), FLOATS(0, 0, 0, 0, 3));
    struct small_loop loop = {0};
    small_loop_start(&loop);
    expect_status(run_aortc("set", "ao", "project.channels", "[static, pokes]"), 0);
    assert_floats(port_await(&loop.mirror, 1), 0, 0, 0, 0, 3);
    assert_floats(poke(&loop, "pokes", FLOATS(1, 0, 0, 0, 0), 1), 1, 0, 0, 0, 3);
    assert_string_equal(daemon_steer(loop.daemon, STEER_GET, "project.channels", NULL),
                        "[\"static\", \"pokes\"]\n");
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_contains(daemon_refusal(loop.daemon, STEER_SET, "project.channels", "pokes"),
                    "project.channels cannot change while the loop is closed");
    daemon_do(loop.daemon, STEER_OPEN);
    daemon_set(loop.daemon, "project.channels", "pokes");
    assert_floats(port_await(&loop.mirror, 3), 1, 0, 0, 0, 0);
    daemon_set(loop.daemon, "project.channels", "none");
    assert_floats(port_await(&loop.mirror, 4), 0, 0, 0, 0, 0);
    daemon_stop(loop.daemon);
}

static void channels_that_do_not_fit_are_refused(void **state)
{
    (void)state;
    port_create("small", ELEMENT_F32, shape_2d(2, 2));
    struct small_loop loop = {0};
    small_loop_start(&loop);
    assert_int_equal(symlink("dm.im.shm", "alias.im.shm"), 0);
    const char *const mistakes[][2] = {
        {"small", "shape [2, 2], but the mirror has shape [5, 1]"},
        {"a, b, a", "'a' is named twice"},
        {"dm", "is also project.output"},
        {"wfs", "is also input.stream"},
        {"alias", "project.output under another name"},
        {"stream:flat", "the name alone"},
        {"../flat", "../flat"},
    };
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++)
        assert_contains(daemon_refusal(loop.daemon, STEER_SET, "project.channels", mistakes[i][0]),
                        mistakes[i][1]);
    daemon_stop(loop.daemon);

    const char *form =
        "input = {stream = \"wfs\";}; project = {modes = \"shapes.fits\"; channels =";
    assert_contains(daemon_refuses("ao", textf("%s [\"small\"];};", form), 2), "[2, 2]");
    expect_status(run_program(build_path("aortcd"), "--check", "ao.cfg"), 2);
    write_text("ao.cfg", textf("%s [\"new\"];};", form));
    assert_contains(expect_status(run_program(build_path("aortcd"), "--check", "ao.cfg"), 0).out,
                    "project.channels: new");
    assert_false(stream_exists(NULL, "new"));
}

static void a_recording_with_channels_replays_without_them(void **state)
{
    (void)state;
    struct small_loop loop = {.project =
                                  CHANNELS "max_step = 1; }; record = {directory = \"t\";"
                                           "stages = [\"input\", \"reconstruct\", \"project\"];"};
    small_loop_start(&loop);
    for (int round = 0; round < 2; round++) {
        poke(&loop, "flat", FLOATS(1, 0.5F, (float)round, 0, 0), 1);
        daemon_do(loop.daemon, STEER_CLOSE);
        for (int i = 0; i < 10; i++) {
            if (i % 4 == 0)
                poke(&loop, "pokes", FLOATS(0, (float)i / 3, 0, 0.1F, 0), 0);
            if (i == 5)
                daemon_set(loop.daemon, "control.gain", round ? "0.2" : "0.3");
            small_loop_step(&loop, FLOATS(0.1F, 0.2F, -0.3F, 0));
        }
        daemon_do(loop.daemon, STEER_OPEN);
    }
    daemon_stop(loop.daemon);
    assert_int_equal(stream_remove(NULL, "flat", NULL) + stream_remove(NULL, "pokes", NULL), 0);
    assert_int_equal(expect_exact_replay("t"), 20);
}

static void project_alone_is_a_combiner(void **state)
{
    (void)state;
    struct small_loop loop = {.camera = port_create("coefficients", ELEMENT_F32, shape_1d(1))};
    save_floats("shapes.fits", shape_2d(2, 1), FLOATS(1, -1));
    loop.daemon =
        daemon_start("ao", "input = {stream = \"coefficients\";};"
                           "project = {modes = \"shapes.fits\"; output = \"dm\";" CHANNELS "};");
    loop.mirror = port_open("dm");
    assert_floats(poke(&loop, "flat", FLOATS(1, 2), 1), 1, 2);
    assert_floats(exchange(&loop.camera, FLOATS(5), &loop.mirror), 6, -3);
    assert_floats(poke(&loop, "pokes", FLOATS(1, 0), 1), 7, -3);
    daemon_stop(loop.daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(channels_are_created_and_move_an_open_mirror),
        scratch_test(channels_add_to_the_command_closed_and_frozen),
        scratch_test(a_channel_keeps_the_mirrors_step_and_an_offset_the_controllers),
        scratch_test(opening_stops_a_channel_on_its_way_and_the_next_update_loses_nothing),
        scratch_test(a_start_writes_nothing_and_adds_no_channel_twice),
        scratch_test(a_channel_that_changed_while_the_daemon_was_down_leaves_no_offset),
        scratch_test(a_rough_channel_rests_at_the_same_shape_with_any_step),
        scratch_test(a_channel_that_goes_keeps_its_value_until_it_is_written_again),
        scratch_test(the_list_of_channels_changes_while_open),
        scratch_test(channels_that_do_not_fit_are_refused),
        scratch_test(a_recording_with_channels_replays_without_them),
        scratch_test(project_alone_is_a_combiner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
