/* A device fails or hangs under the real daemon. */
#include <unistd.h>

#include "tests/support/faulty_device.h"
#include "tests/support/small_loop.h"

static void failed_device_hands_its_rows_to_the_cpu(void **state)
{
    (void)state;
    check_device_loss("cuda:1.fails", "\"cpu\", \"cpu\", \"cuda:1\"", "cuda:1",
                      "the test's device failed");
}

static void hung_device_hands_its_rows_to_the_cpu(void **state)
{
    (void)state;
    check_device_loss("cuda:0.hangs", "\"cuda:0\"", "cuda:0", "the test's device hangs");
}

struct rig {
    struct daemon daemon;
    struct port camera, mirror;
};

static const float frame[] = {1, 1};

/* A closed loop whose mirror gets minus 3 and minus 6 from `frame`, however often it comes. */
static struct rig start_closed(const char *timeout, const char *reconstruct, const char *project)
{
    save_floats("w.fits", shape_2d(2, 1), FLOATS(1, 2));
    save_floats("m.fits", shape_2d(2, 1), FLOATS(1, 2));
    struct rig rig = {.camera = port_create("wfs", ELEMENT_F32, shape_1d(2))};
    rig.daemon = daemon_start(
        "ao", textf("input = {stream = \"wfs\"; timeout = %s;};\n"
                    "reconstruct = {matrix = \"w.fits\"; devices = [\"%s\"];"
                    " engine = \"resident\";};\n"
                    "control = {gain = 1; leak = 1;};\n"
                    "project = {modes = \"m.fits\"; min = -99; max = 99; devices = [\"%s\"];"
                    " output = \"dm\";};",
                    timeout, reconstruct, project));
    rig.mirror = port_open("dm");
    feed(rig.daemon, &rig.camera, frame);
    daemon_do(rig.daemon, STEER_CLOSE);
    assert_floats(exchange(&rig.camera, frame, &rig.mirror), -3, -6);
    return rig;
}

static void expect_degraded_and_driving(struct rig *rig)
{
    assert_floats(exchange(&rig->camera, frame, &rig->mirror), -3, -6);
    await_status(rig->daemon, status.state == STATUS_DEGRADED && status.closed);
}

static void a_dead_card_with_both_multiplies_does_not_stop_the_loop(void **state)
{
    (void)state;
    struct rig rig = start_closed("100", "cuda:0", "cuda:0");
    write_text("cuda:0.dead", "");
    feed(rig.daemon, &rig.camera, frame);
    await_log(rig.daemon, "a lost device's rows moved");
    assert_int_equal(port_count(&rig.mirror), 1);
    for (int i = 0; i < 10; i++)
        expect_degraded_and_driving(&rig);
    assert_int_equal(daemon_status(rig.daemon).missed, 1);
    daemon_stop(rig.daemon);
}

static void a_matrix_whose_upload_fails_takes_effect_elsewhere(void **state)
{
    (void)state;
    struct rig rig = start_closed("100", "cuda:0", "cuda:1");
    write_text("cuda:0.fails-loads", "");
    save_floats("w2.fits", shape_2d(2, 1), FLOATS(10, 20));
    daemon_set(rig.daemon, "reconstruct.matrix", "w2.fits");
    await_log(rig.daemon, "lost device cuda:0: the test's upload failed");
    await_log(rig.daemon, "a lost device's rows moved");
    assert_floats(exchange(&rig.camera, frame, &rig.mirror), -30, -60);
    daemon_stop(rig.daemon);
}

static bool is_open_after_a_frame(struct rig *rig)
{
    port_write(&rig->camera, frame);
    return !daemon_status(rig->daemon).closed;
}

static void the_loop_opens_when_the_move_outlasts_the_timeout(void **state)
{
    (void)state;
    struct rig rig = start_closed("1", "cuda:0", "cuda:1");
    write_text("cuda:1.stalls-loads", "");
    write_text("cuda:0.dead", "");
    int64_t start = clock_now_ns();
    await(is_open_after_a_frame(&rig));
    assert_true(clock_now_ns() - start >= NS_PER_S);
    assert_contains(daemon_status(rig.daemon).open_reason, "lost device");

    unlink("cuda:1.stalls-loads");
    await_log(rig.daemon, "a lost device's rows moved");
    feed(rig.daemon, &rig.camera, frame);
    assert_false(daemon_status(rig.daemon).closed);
    assert_int_equal(port_count(&rig.mirror), 1);
    daemon_do(rig.daemon, STEER_CLOSE);
    expect_degraded_and_driving(&rig);
    daemon_stop(rig.daemon);
}

int main(void)
{
    use_made_up_cards();
    const struct CMUnitTest tests[] = {
        scratch_test(failed_device_hands_its_rows_to_the_cpu),
        scratch_test(hung_device_hands_its_rows_to_the_cpu),
        scratch_test(a_dead_card_with_both_multiplies_does_not_stop_the_loop),
        scratch_test(a_matrix_whose_upload_fails_takes_effect_elsewhere),
        scratch_test(the_loop_opens_when_the_move_outlasts_the_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
