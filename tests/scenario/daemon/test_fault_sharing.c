/* The daemon among other processes, its own past self included, in one stream directory. */
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "shm/claim.h"
#include "shm/mapping.h"
#include "tests/support/fault_loop.h"

static const struct fault_extras plain;

static const char *reconstruct_only(const char *input, const char *matrix, const char *output)
{
    return textf(
        "input = { stream = \"%s\"; }; reconstruct = { matrix = \"%s\"; output = \"%s\"; };", input,
        matrix, output);
}

static void restart_after_kill_needs_no_cleanup(void **state)
{
    (void)state;
    struct fault_extras fixed = {.input = "semaphore = 4;"};
    struct fault_loop loop = fault_loop_closed(fixed);
    float held[FAULT_ACTUATORS];
    memcpy(held, port_await(&loop.mirror, 1), sizeof held);
    kill(loop.daemon.process.pid, SIGKILL);
    expect_status(process_wait(loop.daemon.process, PATIENCE_S), 128 + SIGKILL);
    json_t *report = json_loads(run_aortc("status", "ao", "--json").out, 0, NULL);
    assert_string_equal(json_text_at(report, "state"), "stopped");
    assert_string_equal(json_text_at(report, "loop"), "open");
    json_decref(report);
    port_write(&loop.camera, good_frame);

    loop.daemon = daemon_start("ao", fault_settings(fixed));
    assert_int_equal(claim_holder(loop.camera.stream, 4), loop.daemon.process.pid);
    expect_driving(&loop, false);
    assert_int_equal(stream_check(loop.mirror.stream), STREAM_CURRENT);
    assert_int_equal(port_count(&loop.mirror), 1);
    assert_memory_equal(port_await(&loop.mirror, 1), held, sizeof held);
    daemon_do(loop.daemon, STEER_ZERO);
    daemon_do(loop.daemon, STEER_CLOSE);
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

static void second_daemon_with_the_same_name_is_refused(void **state)
{
    (void)state;
    struct fault_loop loop = fault_loop_closed(plain);
    const char *settings =
        textf("name = \"ao\"; %s", reconstruct_only("wfs", "matrix.fits", "other"));
    assert_contains(daemon_refuses("twin", settings, 1), "already");
    assert_false(stream_exists(NULL, "other"));
    assert_int_equal(daemon_status(loop.daemon).pid, loop.daemon.process.pid);
    daemon_do(loop.daemon, STEER_GET);
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

static void second_daemon_with_the_same_output_is_refused(void **state)
{
    (void)state;
    struct fault_loop loop = fault_loop_closed(plain);
    assert_contains(daemon_refuses("twin", reconstruct_only("wfs", "matrix.fits", "modes"), 2),
                    "modes");
    assert_int_equal(symlink("modes.im.shm", "alias.im.shm"), 0);
    assert_contains(daemon_refuses("twin", reconstruct_only("wfs", "matrix.fits", "alias"), 2),
                    "alias");
    assert_int_equal(port_count(&loop.modes), 1);
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

static void live_readers_semaphore_is_never_taken(void **state)
{
    (void)state;
    struct fault_loop loop = {.camera = port_create("wfs", ELEMENT_F32, shape_2d(3, 2))};
    struct stream *camera = loop.camera.stream;
    size_t count = stream_info(camera)->semaphores;
    for (size_t i = 0; i < count; i++)
        assert_int_equal(claim_fixed(camera, i, NULL), i);
    assert_contains(daemon_refuses("ao", fault_settings(plain), 1), "semaphores is free");
    claim_release(camera, 5);
    assert_contains(
        daemon_refuses("ao", fault_settings((struct fault_extras){.input = "semaphore = 6;"}), 1),
        "in use");

    loop.daemon = daemon_start("ao", fault_settings(plain));
    loop.modes = port_open("modes");
    expect_modes(&loop);
    for (size_t i = 0; i < count; i++) {
        int posts;
        sem_getvalue((sem_t *)stream_section(camera, SECTION_SEMAPHORES) + i, &posts);
        assert_int_equal(claim_holder(camera, i), i == 5 ? loop.daemon.process.pid : getpid());
        assert_true(i == 5 || posts == 1);
    }
    daemon_stop(loop.daemon);
    assert_int_equal(claim_holder(camera, 5), 0);
}

static void names_cannot_leave_the_stream_directory(void **state)
{
    (void)state;
    fault_settings(plain);
    assert_int_equal(mkdir("streams", 0700), 0);
    const char *inside = "streams = { directory = \"streams\"; };";
    const char *names[] = {"../out", textf("%s/out", scratch_directory()), ".."};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *settings[] = {
            reconstruct_only(names[i], "matrix.fits", "modes"),
            reconstruct_only("wfs", textf("stream:%s", names[i]), "modes"),
            reconstruct_only("wfs", "matrix.fits", names[i]),
            textf("name = \"%s\"; %s", names[i], reconstruct_only("wfs", "matrix.fits", "modes")),
        };
        for (size_t k = 0; k < COUNT_OF(settings); k++)
            assert_contains(daemon_refuses("ao", textf("%s %s", inside, settings[k]), 2), "name");
    }
    assert_false(stream_exists(NULL, "out") || stream_exists(NULL, "out_status"));
    assert_int_equal(access("out.sock", F_OK), -1);
}

/* Whether the daemon starts or refuses, the link's target must stay as it was. */
static void start_beside_link(const char *link, const char *target)
{
    assert_int_equal(symlink(target, link), 0);
    struct process daemon = start_program(build_path("aortcd"), "ao.cfg");
    siginfo_t ended = {0};
    await(strstr(read_text(daemon.err_path), "is ready") ||
          (waitid(P_PID, (id_t)daemon.pid, &ended, WEXITED | WNOHANG | WNOWAIT), ended.si_pid));
    kill(daemon.pid, SIGTERM);
    struct outcome outcome = process_wait(daemon, PATIENCE_S);
    assert_in_range(outcome.status, 0, 2);
    if (outcome.status != 0)
        assert_contains(outcome.err, textf("%.*s", (int)strcspn(link, "."), link));
    unlink(link);
}

static void links_in_a_shared_folder_are_not_written_through(void **state)
{
    (void)state;
    assert_int_equal(chmod(".", 01777), 0);
    write_text("ao.cfg", fault_settings(plain));
    write_text("precious", "untouched");
    assert_int_equal(chmod("precious", 0600), 0);
    const char *links[] = {"modes.im.shm", "ao_status.im.shm", "ao.sock"};
    for (size_t i = 0; i < 2 * COUNT_OF(links); i++) {
        unlink(links[i / 2]);
        start_beside_link(links[i / 2], i % 2 ? "precious" : "absent");
        struct stat info;
        assert_true(stat("precious", &info) == 0 && (info.st_mode & 0777) == 0600 &&
                    info.st_size == 9);
        assert_string_equal(read_text("precious"), "untouched");
        assert_int_equal(access("absent", F_OK), -1);
    }
}

static void an_output_that_links_to_the_input_is_refused(void **state)
{
    (void)state;
    save_floats("w.fits", shape_2d(2, 2), (float[]){1, 0, 0, 1});
    port_create("wfs", ELEMENT_F32, shape_2d(2, 1));
    assert_int_equal(symlink("wfs.im.shm", textf("%s/modes.im.shm", scratch_directory())), 0);
    const char *settings = "input = {stream = \"wfs\";};\n"
                           "reconstruct = {matrix = \"w.fits\"; output = \"modes\";};";
    assert_contains(daemon_refuses("ao", settings, 2), "the input stream under another name");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(restart_after_kill_needs_no_cleanup),
        scratch_test(second_daemon_with_the_same_name_is_refused),
        scratch_test(second_daemon_with_the_same_output_is_refused),
        scratch_test(live_readers_semaphore_is_never_taken),
        scratch_test(names_cannot_leave_the_stream_directory),
        scratch_test(links_in_a_shared_folder_are_not_written_through),
        scratch_test(an_output_that_links_to_the_input_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
