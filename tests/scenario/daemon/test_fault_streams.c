/* What happens to streams under a running daemon. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/mapping.h"
#include "tests/support/fault_loop.h"

static const struct fault_extras plain;

static void camera_that_stops_opens_the_loop(void **state)
{
    (void)state;
    struct fault_loop loop = fault_loop_closed(plain);
    daemon_set(loop.daemon, "input.timeout", "0.05");
    await_status(loop.daemon, !status.closed && status.state == STATUS_WAITING);
    assert_contains(daemon_status(loop.daemon).open_reason, "lost input");
    assert_int_equal(port_count(&loop.mirror), 1);
    daemon_set(loop.daemon, "input.timeout", "1000");
    expect_driving(&loop, false);
    daemon_do(loop.daemon, STEER_CLOSE);
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

static void frame_of_a_camera_that_died_in_mid_write_is_never_used(void **state)
{
    (void)state;
    for (int spin = 0; spin < 2; spin++) {
        stream_remove(NULL, "dm", NULL);
        struct fault_loop loop =
            fault_loop_closed((struct fault_extras){.input = spin ? "wait = \"spin\";" : ""});
        uint64_t published = port_count(&loop.modes);
        /* The worst kind of writer: it has counted already, and its flag stays raised. */
        *(float *)writer_begin(loop.camera.writer) = 1e6F;
        atomic_fetch_add(&loop.camera.stream->header->cnt0, 1);
        daemon_set(loop.daemon, "input.timeout", "0.1");
        await_status(loop.daemon, !status.closed && status.state == STATUS_WAITING);
        assert_int_equal(port_count(&loop.modes), published);
        assert_int_equal(port_count(&loop.mirror), 1);

        daemon_set(loop.daemon, "input.timeout", "1000");
        port_close(&loop.camera);
        loop.camera = port_open("wfs");
        expect_driving(&loop, false);
        await_status(loop.daemon, status.frames == 2 && status.missed == 1);
        daemon_stop(loop.daemon);
    }
}

static void camera_recreated_at_the_same_shape_is_followed(void **state)
{
    (void)state;
    struct fault_loop loop = fault_loop_closed(plain);
    fault_loop_new_camera(&loop);
    expect_driving(&loop, true);
    assert_int_equal(stream_remove(NULL, "wfs", NULL), 0);
    await_log(loop.daemon, "wfs was removed");
    fault_loop_new_camera(&loop);
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

static void camera_recreated_at_another_shape_opens_the_loop(void **state)
{
    (void)state;
    struct fault_loop loop = fault_loop_closed(plain);
    struct port larger = port_create("wfs", ELEMENT_F32, shape_2d(4, 4));
    await_status(loop.daemon, !status.closed && status.state == STATUS_FAULT);
    assert_contains(daemon_status(loop.daemon).last_error, "[4, 4]");
    assert_contains(daemon_status(loop.daemon).open_reason, "shape");
    port_write(&larger, (float[16]){1});
    assert_contains(daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL), "shape");
    assert_int_equal(port_count(&loop.modes), 1);

    fault_loop_new_camera(&loop);
    expect_driving(&loop, false);
    assert_int_equal(port_count(&loop.mirror), 1);
    daemon_do(loop.daemon, STEER_CLOSE);
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

/* Sends frames until the stream that has the name now is written. */
static void await_output(struct fault_loop *loop, struct port *port, const char *name)
{
    port_close(port);
    struct stream *stream;
    await((stream = stream_open(NULL, name, NULL)));
    stream_close(stream);
    *port = port_open(name);
    await((port_write(&loop->camera, good_frame), port_count(port) > 0));
    exchange(&loop->camera, good_frame, &loop->modes);
}

/* The loop opens, and is zeroed and closed again on the stream that has the name now. */
static void resume_on_new_mirror(struct fault_loop *loop)
{
    await_status(loop->daemon, strstr(status.open_reason, "the mirror's stream"));
    await_log(loop->daemon, "output stream dm");
    port_close(&loop->mirror);
    loop->mirror = port_open("dm");
    expect_driving(loop, false);
    assert_int_equal(port_count(&loop->mirror), 0);
    daemon_do(loop->daemon, STEER_ZERO);
    daemon_do(loop->daemon, STEER_CLOSE);
    expect_driving(loop, true);
}

static void recreated_output_is_followed(void **state)
{
    (void)state;
    struct fault_loop loop = fault_loop_closed(plain);
    struct port mirror = port_create("dm", ELEMENT_F32, shape_2d(2, 2));
    resume_on_new_mirror(&loop);
    assert_int_equal(stream_check(mirror.stream), STREAM_CURRENT);
    assert_int_equal(stream_remove(NULL, "modes", NULL), 0);
    await_output(&loop, &loop.modes, "modes");
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

static void mirror_recreated_at_another_size_opens_the_loop(void **state)
{
    (void)state;
    struct fault_loop loop = fault_loop_closed(plain);
    struct port other = port_create("dm", ELEMENT_F32, shape_2d(5, 1));
    await_status(loop.daemon, !status.closed && status.state == STATUS_FAULT);
    assert_contains(daemon_status(loop.daemon).last_error, "'dm'");
    expect_modes(&loop);
    assert_int_equal(stream_check(other.stream), STREAM_CURRENT);
    assert_int_equal(port_count(&other), 0);

    loop.mirror = port_create("dm", ELEMENT_F32, shape_2d(2, 2));
    await_status(loop.daemon, status.state == STATUS_RUNNING);
    expect_driving(&loop, false);
    assert_contains(daemon_refusal(loop.daemon, STEER_CLOSE, NULL, NULL), "zero");
    daemon_stop(loop.daemon);
}

static void truncated_input_does_not_kill(void **state)
{
    (void)state;
    for (int spin = 0; spin < 2; spin++) {
        struct fault_loop loop =
            fault_loop_start((struct fault_extras){.input = spin ? "wait = \"spin\";" : ""});
        for (off_t length = 0; length < 1000; length += 400) {
            assert_int_equal(truncate("wfs.im.shm", length), 0);
            await_status(loop.daemon, status.state == STATUS_FAULT);
            assert_contains(daemon_status(loop.daemon).last_error, "wfs");
            fault_loop_new_camera(&loop);
            expect_driving(&loop, false);
        }
        daemon_stop(loop.daemon);
    }
}

static void truncated_outputs_do_not_kill(void **state)
{
    (void)state;
    struct fault_loop loop = fault_loop_closed(plain);
    assert_int_equal(truncate("modes.im.shm", 0) | truncate("dm.im.shm", 0) |
                         truncate("ao_status.im.shm", 0),
                     0);
    port_write(&loop.camera, good_frame);
    await_output(&loop, &loop.modes, "modes");
    await(status_read(NULL, "ao", &(struct status){0}, NULL) == 0);
    resume_on_new_mirror(&loop);
    daemon_stop(loop.daemon);
}

/* Only this process and its children see the mount. */
static void mount_small_tmpfs(void)
{
    assert_int_equal(mkdir("small", 0700), 0);
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", "small", "tmpfs", 0, "size=8m") < 0)
        skip_because("may not mount a tmpfs to fill; run it under 'unshare -r'");
    assert_int_equal(chdir("small"), 0);
    setenv("MILK_SHM_DIR", textf("%s/small", scratch_directory()), 1);
}

static int unmount_and_tear_down(void **state)
{
    umount2(textf("%s/small", scratch_directory()), MNT_DETACH);
    return scratch_teardown(state);
}

static void fill_file_system(void)
{
    static const char block[4096];
    int file = open("filler", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    while (write(file, block, sizeof block) > 0)
        continue;
    assert_int_equal(errno, ENOSPC);
    close(file);
}

static void full_tmpfs_does_not_kill(void **state)
{
    (void)state;
    mount_small_tmpfs();
    struct fault_loop loop = fault_loop_closed(plain);
    struct stream_format format = {ELEMENT_F32, shape_2d(3, 2), .keywords = 1000};
    stream_close(stream_create(NULL, "sparse", &format, NULL));
    /* milk leaves pages unwritten, and they can then no longer be had. Here, the semaphores'. */
    int sparse = open("sparse.im.shm", O_RDWR | O_CLOEXEC);
    assert_int_equal(fallocate(sparse, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 4096, 1 << 20),
                     0);
    close(sparse);
    fill_file_system();
    expect_driving(&loop, true);

    assert_int_equal(rename("sparse.im.shm", "wfs.im.shm"), 0);
    await_status(loop.daemon, status.state == STATUS_FAULT);
    assert_contains(daemon_status(loop.daemon).last_error, "No space left");
    assert_int_equal(stream_remove(NULL, "modes", NULL), 0);
    await_log(loop.daemon, "reconstruct.output");

    assert_int_equal(unlink("filler"), 0);
    await(stream_exists(NULL, "modes"));
    loop.modes = port_open("modes");
    fault_loop_new_camera(&loop);
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(camera_that_stops_opens_the_loop),
        scratch_test(frame_of_a_camera_that_died_in_mid_write_is_never_used),
        scratch_test(camera_recreated_at_the_same_shape_is_followed),
        scratch_test(camera_recreated_at_another_shape_opens_the_loop),
        scratch_test(recreated_output_is_followed),
        scratch_test(mirror_recreated_at_another_size_opens_the_loop),
        scratch_test(truncated_input_does_not_kill),
        scratch_test(truncated_outputs_do_not_kill),
        cmocka_unit_test_setup_teardown(full_tmpfs_does_not_kill, scratch_setup,
                                        unmount_and_tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
