/* When the mirror may move, and when the loop opens by itself. */
#include <math.h>
#include <signal.h>

#include "tests/support/small_loop.h"

#define ONES FLOATS(1, 1, 1, 1)
#define ZEROS FLOATS(0, 0, 0, 0)

static void expect_opened(struct small_loop *loop, const char *cause)
{
    await_status(loop->daemon, !status.closed);
    struct status status = daemon_status(loop->daemon);
    assert_contains(status.open_reason, cause);
    await_log(loop->daemon, cause);
    assert_string_not_equal(status.last_error, "");
}

static void starts_open_and_publishes_no_command(void **state)
{
    (void)state;
    struct small_loop loop = {.control = "delay = 1; open_loop_output = \"pol\";"};
    small_loop_start(&loop);
    struct port open_loop = port_open("pol");
    assert_false(daemon_status(loop.daemon).closed);
    assert_int_equal(port_count(&loop.modes), 0);
    daemon_do(loop.daemon, STEER_RELOAD);
    daemon_set(loop.daemon, "control.gain", "1");
    assert_null(small_loop_step(&loop, ONES));
    assert_floats(stream_pixels(loop.modes.stream), 1, 1, 1, 1);
    daemon_stop(loop.daemon);
    assert_int_equal(port_count(&loop.mirror) + port_count(&loop.command) + port_count(&open_loop),
                     0);
}

static void the_command_is_frozen_while_open(void **state)
{
    (void)state;
    struct small_loop loop = {.control = "delay = 1.5; open_loop_output = \"pol\";"};
    small_loop_start(&loop);
    struct port open_loop = port_open("pol");
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_true(daemon_status(loop.daemon).closed);
    assert_floats(small_loop_step(&loop, FLOATS(2, 4, 6, 8)), -2, -4, -6, -8, -10);
    assert_floats(port_await(&open_loop, 1), 2, 4, 6, 8);
    assert_floats(small_loop_step(&loop, ZEROS), -2, -4, -6, -8, -10);
    assert_floats(port_await(&open_loop, 2), 0.5F, 1, 1.5F, 2);
    daemon_do(loop.daemon, STEER_OPEN);
    assert_null(small_loop_step(&loop, ONES));
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_floats(small_loop_step(&loop, ZEROS), -2, -4, -6, -8, -10);
    assert_floats(stream_pixels(loop.command.stream), -1, -2, -3, -4);
    daemon_stop(loop.daemon);
}

static void zero_publishes_the_offset_open_or_closed(void **state)
{
    (void)state;
    save_floats("flat.fits", shape_1d(5), FLOATS(1, 2, 3, 4, 500));
    struct small_loop loop = {.project = "offset = \"flat.fits\";"};
    small_loop_start(&loop);
    assert_contains(daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL), "aortc zero ao");
    daemon_do(loop.daemon, STEER_ZERO);
    assert_floats(port_await(&loop.mirror, 1), 1, 2, 3, 4, 100);
    assert_false(daemon_status(loop.daemon).closed);
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_floats(small_loop_step(&loop, ONES), 0, 1, 2, 3, 100);
    daemon_do(loop.daemon, STEER_ZERO);
    assert_floats(port_await(&loop.mirror, 3), 1, 2, 3, 4, 100);
    assert_floats(stream_pixels(loop.command.stream), 0, 0, 0, 0);
    assert_floats(small_loop_step(&loop, ONES), 0, 1, 2, 3, 100);
    daemon_stop(loop.daemon);
}

static void close_refuses_a_mirror_that_holds_something_else(void **state)
{
    (void)state;
    struct small_loop loop = {0};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_CLOSE);
    small_loop_step(&loop, ONES);
    kill(loop.daemon.process.pid, SIGKILL);
    process_wait(loop.daemon.process, PATIENCE_S);
    small_loop_start(&loop);
    assert_contains(daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL), "zero");
    assert_null(small_loop_step(&loop, ONES));
    assert_floats(stream_pixels(loop.mirror.stream), -1, -1, -1, -1, -2);

    daemon_do(loop.daemon, STEER_ZERO);
    port_write(&loop.mirror, FLOATS(0, 0, NAN, 0, 0));
    assert_contains(daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL), "zero");
    daemon_do(loop.daemon, STEER_ZERO);
    daemon_do(loop.daemon, STEER_CLOSE);
    daemon_stop(loop.daemon);
}

static void without_project_the_command_is_the_mirror(void **state)
{
    (void)state;
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(2));
    save_floats("stream:command", shape_1d(2), FLOATS(3, 0));
    struct daemon daemon = daemon_start(
        "ao", "input = {stream = \"wfs\"; timeout = 600;};"
              "control = {gain = 1; mult = 0.5; max_step = [1, 9]; output = \"command\";};");
    struct port command = port_open("command");
    assert_contains(daemon_refusal(daemon, STEER_CLOSE, NULL, NULL), "zero");
    daemon_do(daemon, STEER_ZERO);
    daemon_do(daemon, STEER_CLOSE);
    assert_floats(exchange(&camera, FLOATS(4, 4), &command), -1, -4);
    assert_floats(exchange(&camera, FLOATS(4, 4), &command), -2, -6);
    daemon_stop(daemon);
}

static void a_moving_offset_does_not_prevent_closing(void **state)
{
    (void)state;
    save_floats("stream:flat", shape_1d(5), FLOATS(1, 1, 1, 1, 1));
    struct small_loop loop = {.control = "blend_frames = 2;",
                              .project = "offset = \"stream:flat\";"};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_ZERO);
    save_floats("stream:flat", shape_1d(5), FLOATS(2, 2, 2, 2, 2));
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_floats(small_loop_step(&loop, ZEROS), 1.5F, 1.5F, 1.5F, 1.5F, 1.5F);
    assert_floats(small_loop_step(&loop, ZEROS), 2, 2, 2, 2, 2);
    daemon_stop(loop.daemon);
}

static void the_mirror_modes_cannot_change_while_closed(void **state)
{
    (void)state;
    const float modes[20] = {4}, other[20] = {8};
    save_floats("stream:shapes", shape_2d(5, 4), modes);
    struct small_loop loop = {.project = "modes = \"stream:shapes\";"};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_contains(daemon_refusal(loop.daemon, STEER_SET, "project.modes", "shapes.fits"),
                    "cannot change while the loop is closed");
    assert_contains(daemon_refusal(loop.daemon, STEER_SET, "control.gain", "-1"), "control.gain");
    save_floats("stream:shapes", shape_2d(5, 4), other);
    await_status(loop.daemon, strstr(status.last_error, "project.modes"));
    assert_floats(small_loop_step(&loop, ONES), -2, 0);

    /* The update is taken once the loop is open, and then the command means another shape. */
    daemon_do(loop.daemon, STEER_OPEN);
    await_status(loop.daemon, status.generation == 2);
    assert_contains(daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL), "zero");
    daemon_do(loop.daemon, STEER_ZERO);
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_floats(small_loop_step(&loop, ONES), -4, 0);
    daemon_stop(loop.daemon);
}

static void a_loop_and_a_measurement_never_drive_together(void **state)
{
    (void)state;
    struct small_loop loop = {0};
    small_loop_start(&loop);
    assert_int_equal(stream_lock(loop.mirror.stream, STREAM_LOCK_DRIVER, NULL), 0);
    daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL);
    daemon_refusal(loop.daemon, STEER_ZERO, NULL, NULL);
    assert_int_equal(port_count(&loop.mirror), 0);
    stream_unlock(loop.mirror.stream, STREAM_LOCK_DRIVER);
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_true(stream_locked(loop.mirror.stream, STREAM_LOCK_DRIVER));
    daemon_do(loop.daemon, STEER_OPEN);
    assert_false(stream_locked(loop.mirror.stream, STREAM_LOCK_DRIVER));
    daemon_stop(loop.daemon);
}

static void opens_on_low_flux(void **state)
{
    (void)state;
    struct small_loop loop = {.calibrate = "normalize = true; min_flux = 4;"};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_non_null(small_loop_step(&loop, ONES));
    port_write(&loop.camera, FLOATS(1, 1, 1, 0.5F));
    expect_opened(&loop, "low flux");
    assert_null(small_loop_step(&loop, ONES));
    assert_int_equal(port_count(&loop.mirror), 1);
    await(!stream_locked(loop.mirror.stream, STREAM_LOCK_DRIVER));
    daemon_stop(loop.daemon);
}

static void opens_on_lost_input(void **state)
{
    (void)state;
    struct small_loop loop = {0};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_CLOSE);
    assert_non_null(small_loop_step(&loop, ONES));
    daemon_set(loop.daemon, "input.timeout", "0.02");
    expect_opened(&loop, "lost input");
    assert_int_equal(daemon_status(loop.daemon).state, STATUS_WAITING);
    assert_null(small_loop_step(&loop, ONES));
    daemon_stop(loop.daemon);
}

static void opens_on_a_run_of_rejected_frames(void **state)
{
    (void)state;
    struct small_loop loop = {.control = "max_rejected = 2;"};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_CLOSE);
    for (uint64_t rejected = 1; rejected <= 2; rejected++) {
        assert_non_null(small_loop_step(&loop, ONES));
        port_write(&loop.camera, FLOATS(1, NAN, 1, 1));
        await_status(loop.daemon, status.rejected == rejected);
        assert_true(daemon_status(loop.daemon).closed);
    }
    port_write(&loop.camera, FLOATS(1, 1, INFINITY, 1));
    expect_opened(&loop, "max_rejected");
    assert_int_equal(port_count(&loop.mirror), 2);
    assert_floats(stream_pixels(loop.mirror.stream), -2, -2, -2, -2, -4);
    daemon_stop(loop.daemon);
}

static void opens_on_lasting_saturation(void **state)
{
    (void)state;
    struct small_loop loop = {.control = "limit = 1; saturation_frames = 3; on_fault = \"hold\";"};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_CLOSE);
    for (int i = 0; i < 5; i++)
        assert_floats(small_loop_step(&loop, FLOATS(9, 0, 0, 0)), -2, 0, 0, 0, -1);
    for (int i = 0; i < 3; i++)
        assert_floats(small_loop_step(&loop, FLOATS(9, -9, 0, 0)), -2, 2, 0, 0, 0);
    assert_null(small_loop_step(&loop, ONES));
    expect_opened(&loop, "saturation");
    struct status status = daemon_status(loop.daemon);
    assert_int_equal(status.saturated_frames, 8);
    assert_int_equal(status.saturations, 5 + 3 * 2);
    daemon_stop(loop.daemon);
}

static void opens_when_the_mirror_stream_no_longer_fits(void **state)
{
    (void)state;
    struct small_loop loop = {0};
    small_loop_start(&loop);
    daemon_do(loop.daemon, STEER_CLOSE);
    small_loop_step(&loop, ONES);
    port_create("dm", ELEMENT_F32, shape_1d(6));
    expect_opened(&loop, "mirror's stream");
    await_status(loop.daemon, status.state == STATUS_FAULT);
    daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL);

    loop.mirror = port_create("dm", ELEMENT_F32, shape_1d(5));
    await_status(loop.daemon, status.state == STATUS_RUNNING);
    assert_contains(daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL), "zero");
    assert_int_equal(port_count(&loop.mirror), 0);
    daemon_stop(loop.daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(starts_open_and_publishes_no_command),
        scratch_test(the_command_is_frozen_while_open),
        scratch_test(zero_publishes_the_offset_open_or_closed),
        scratch_test(close_refuses_a_mirror_that_holds_something_else),
        scratch_test(without_project_the_command_is_the_mirror),
        scratch_test(a_moving_offset_does_not_prevent_closing),
        scratch_test(the_mirror_modes_cannot_change_while_closed),
        scratch_test(a_loop_and_a_measurement_never_drive_together),
        scratch_test(opens_on_low_flux),
        scratch_test(opens_on_lost_input),
        scratch_test(opens_on_a_run_of_rejected_frames),
        scratch_test(opens_on_lasting_saturation),
        scratch_test(opens_when_the_mirror_stream_no_longer_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
