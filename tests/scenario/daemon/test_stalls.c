/*
 * What goes on while a matrix takes for ever to load, or a frame to compute. The card is made up,
 * and stalls for as long as a file says so.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/support/faulty_device.h"
#include "tests/support/small_loop.h"

static const char settings[] =
    "input = {stream = \"wfs\"; timeout = 600;};\n"
    "reconstruct = {matrix = \"w.fits\"; devices = [\"cuda:0\"]; output = \"modes\";};\n"
    "control = {gain = 1; output = \"command\";};";

static struct daemon start(struct port *camera)
{
    save_floats("w.fits", shape_2d(2, 1), FLOATS(1, 2));
    *camera = port_create("wfs", ELEMENT_F32, shape_1d(2));
    return daemon_start("ao", settings);
}

static struct process stall_a_reload(void)
{
    write_text("cuda:0.stalls-loads", "");
    save_floats("w.fits", shape_2d(2, 1), FLOATS(10, 20));
    struct process reload = start_aortc("reload", "ao");
    await(access("stalled", F_OK) == 0);
    return reload;
}

static void await_statuses(int count)
{
    struct port status = port_open("ao_status");
    port_await(&status, port_count(&status) + (uint64_t)count);
    port_close(&status);
}

static void the_loop_is_served_while_a_matrix_loads(void **state)
{
    (void)state;
    struct port camera;
    struct daemon daemon = start(&camera);
    struct port modes = port_open("modes");
    daemon_do(daemon, STEER_CLOSE);
    struct process reload = stall_a_reload();
    await_statuses(3);
    assert_floats(exchange(&camera, FLOATS(1, 1), &modes), 3);
    daemon_do(daemon, STEER_OPEN);
    assert_false(daemon_status(daemon).closed);
    camera = port_create("wfs", ELEMENT_U8, shape_1d(2));
    await_log(daemon, "attached to wfs: uint8");
    assert_floats(exchange(&camera, (uint8_t[]){2, 2}, &modes), 6);

    unlink("cuda:0.stalls-loads");
    expect_status(process_wait(reload, PATIENCE_S), 0);
    assert_floats(exchange(&camera, (uint8_t[]){1, 1}, &modes), 30);
    daemon_stop(daemon);
}

static void a_set_that_timed_out_never_takes_effect(void **state)
{
    (void)state;
    struct port camera;
    struct daemon daemon = start(&camera);
    struct process reload = stall_a_reload();
    expect_status(run_aortc("set", "ao", "control.gain", "5", "--timeout", "0.05"), 1);
    unlink("cuda:0.stalls-loads");
    expect_status(process_wait(reload, PATIENCE_S), 0);
    daemon_set(daemon, "control.leak", "0.5");
    assert_true(strtod(daemon_steer(daemon, STEER_GET, "control.gain", NULL), NULL) == 1);

    /* Nor does one that was itself being loaded. */
    unlink("stalled");
    write_text("cuda:0.stalls-loads", "");
    save_floats("other.fits", shape_2d(2, 1), FLOATS(100, 200));
    struct process set = start_aortc("set", "ao", "reconstruct.matrix", "other.fits");
    await(access("stalled", F_OK) == 0);
    kill(set.pid, SIGKILL);
    process_wait(set, PATIENCE_S);
    unlink("cuda:0.stalls-loads");
    daemon_set(daemon, "control.leak", "0.25");
    struct port modes = port_open("modes");
    assert_floats(exchange(&camera, FLOATS(1, 1), &modes), 30);
    daemon_stop(daemon);
}

static void a_mistyped_set_is_not_the_loops_error(void **state)
{
    (void)state;
    struct port camera;
    struct daemon daemon = start(&camera);
    assert_contains(expect_status(run_aortc("set", "ao", "control.gian", "1"), 2).err, "gian");
    expect_status(run_aortc("set", "ao", "control.gain", "-1"), 2);
    expect_status(run_aortc("set", "ao", "reconstruct.matrix", "absent.fits"), 2);
    assert_string_equal(daemon_status(daemon).last_error, "");
    daemon_stop(daemon);
}

static void a_stop_does_not_wait_for_a_load(void **state)
{
    (void)state;
    struct port camera;
    struct daemon daemon = start(&camera);
    struct process reload = stall_a_reload();
    daemon_stop(daemon);
    assert_contains(expect_status(process_wait(reload, PATIENCE_S), 1).err, "stopping");
    assert_int_not_equal(access("ao.sock", F_OK), 0);

    unlink("stalled");
    daemon.process = start_program(build_path("aortcd"), "ao.cfg");
    await(access("stalled", F_OK) == 0);
    assert_int_equal(daemon_status(daemon).state, STATUS_STOPPED);
    daemon_stop(daemon);
}

static int listen_as_systemd(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/notify", scratch_directory());
    int listener = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    setenv("WATCHDOG_USEC", "1000", 1);
    return listener;
}

static bool watchdog_was_fed(int listener)
{
    bool fed = false;
    for (char text[256] = ""; recv(listener, text, sizeof text - 1, 0) > 0;)
        fed |= strncmp(text, "WATCHDOG=1", 10) == 0;
    return fed;
}

/* The socket holds few messages and a full one would stop the status, so read it meanwhile. */
static bool fed_during(int listener, uint64_t statuses)
{
    struct port status = port_open("ao_status");
    uint64_t until = port_count(&status) + statuses;
    bool fed = false;
    await((fed |= watchdog_was_fed(listener), port_count(&status) >= until));
    port_close(&status);
    return fed;
}

static void a_hung_loop_starves_the_watchdog_and_can_be_stopped(void **state)
{
    (void)state;
    int listener = listen_as_systemd();
    struct port camera;
    struct daemon daemon = start(&camera);
    unsetenv("NOTIFY_SOCKET");
    await(watchdog_was_fed(listener));
    write_text("cuda:0.stalls", "");
    port_write(&camera, FLOATS(1, 1));
    await((watchdog_was_fed(listener), access("stalled", F_OK) == 0));
    fed_during(listener, 3);
    assert_false(fed_during(listener, 3));
    daemon_stop(daemon);
    close(listener);
}

int main(void)
{
    use_made_up_cards();
    const struct CMUnitTest tests[] = {
        scratch_test(the_loop_is_served_while_a_matrix_loads),
        scratch_test(a_set_that_timed_out_never_takes_effect),
        scratch_test(a_mistyped_set_is_not_the_loops_error),
        scratch_test(a_stop_does_not_wait_for_a_load),
        scratch_test(a_hung_loop_starves_the_watchdog_and_can_be_stopped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
