/* The real daemon, whose multiplies are on workers, over loopback. */
#include <unistd.h>

#include "kernels/cpu/multiply.h"
#include "tests/support/faulty_device.h"
#include "tests/support/recording.h"
#include "tests/support/small_loop.h"
#include "tests/support/worker_returns.h"

struct rig {
    struct test_worker workers[2];
    struct daemon daemon;
    struct port camera, mirror;
};

static const float frame[] = {1, 1};

static void expect_driving(struct rig *rig, enum status_state state)
{
    await_status(rig->daemon, status.state == state && status.closed);
    assert_floats(exchange(&rig->camera, frame, &rig->mirror), -3, -6);
}

/* The first worker's card reconstructs, and `project` is the second worker's device. */
static struct rig start_closed(const char *project)
{
    need_workers();
    save_floats("w.fits", shape_2d(2, 1), FLOATS(1, 2));
    save_floats("m.fits", shape_2d(2, 1), FLOATS(1, 2));
    struct rig rig = {{worker_start(), worker_start()},
                      .camera = port_create("wfs", ELEMENT_F32, shape_1d(2))};
    rig.daemon = daemon_start(
        "ao", textf("input = {stream = \"wfs\"; timeout = 100;}; remote = {key_file = \"key\";};\n"
                    "reconstruct = {matrix = \"w.fits\"; devices = [\"%s/cuda:0\"];};\n"
                    "control = {gain = 1; leak = 1;}; record = {directory = \"night\";};\n"
                    "project = {modes = \"m.fits\"; min = -99; max = 99; devices = [\"%s/%s\"];"
                    " output = \"dm\";};",
                    rig.workers[0].address, rig.workers[1].address, project));
    rig.mirror = port_open("dm");
    feed(rig.daemon, &rig.camera, frame);
    daemon_do(rig.daemon, STEER_CLOSE);
    expect_driving(&rig, STATUS_RUNNING);
    return rig;
}

static void lose_and_restart_the_first_worker(struct rig *rig)
{
    worker_kill(rig->workers[0]);
    await_log(rig->daemon, "a lost device's rows moved");
    assert_int_equal(port_count(&rig->mirror), 1);
    expect_driving(rig, STATUS_DEGRADED);
    assert_contains(run_aortc("status", "ao", "--json").out,
                    textf("\"%s/cuda:0\"", rig->workers[0].address));
    rig->workers[0] = worker_start_in(NULL, rig->workers[0].address);
    await_log(rig->daemon, "answers again");
}

static void stop(struct rig *rig)
{
    daemon_stop(rig->daemon);
    worker_stop(rig->workers[0]);
    worker_stop(rig->workers[1]);
}

static void the_loop_stays_closed_while_a_worker_goes_and_comes_and_replays_without_it(void **state)
{
    (void)state;
    struct rig rig = start_closed("cpu");
    lose_and_restart_the_first_worker(&rig);
    await((exchange(&rig.camera, frame, &rig.mirror),
           daemon_status(rig.daemon).state == STATUS_RUNNING));
    expect_driving(&rig, STATUS_RUNNING);
    assert_int_equal(daemon_status(rig.daemon).missed, 0);
    assert_int_equal(worker_said(rig.workers[0], "cuda:0: 1 rows"), 1);
    stop(&rig);
    unlink("key");
    json_t *report = expect_json(run_aortc("replay", "night", "--device", "cpu", "--json"));
    assert_true(json_number_at(report, "frames") >= 5 && json_number_at(report, "different") == 0);
    json_decref(report);
}

static void the_loop_stays_closed_while_a_worker_returns_beside_another_workers_card(void **state)
{
    (void)state;
    struct rig rig = start_closed("cuda:0");
    lose_and_restart_the_first_worker(&rig);
    await((exchange(&rig.camera, frame, &rig.mirror),
           daemon_status(rig.daemon).state == STATUS_RUNNING));
    expect_driving(&rig, STATUS_RUNNING);
    assert_int_equal(daemon_status(rig.daemon).missed, 0);
    /* The projection's band was neither closed for the loss nor for the return. */
    assert_int_equal(worker_said(rig.workers[1], " rows of "), 1);
    stop(&rig);
}

static void the_loop_stays_closed_while_a_worker_takes_rows_back_from_a_card(void **state)
{
    (void)state;
    need_workers();
    check_return_to_a_closed_loop("cuda:0", "resident");
}

static void two_sensors_and_two_mirrors_share_a_worker_and_outlive_it(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start();
    const char *devices = textf("devices = [\"%s/cpu\"];", worker.address);
    save_floats("w.fits", shape_2d(4, 2), FLOATS(1, 2, 0, 0, 0, 0, 3, 4));
    save_floats("m.fits", shape_2d(2, 1), FLOATS(1, 2));
    struct port left = port_create("a", ELEMENT_F32, shape_1d(2));
    struct port right = port_create("b", ELEMENT_F32, shape_1d(2));
    const char *input = "sync = \"count\"; timeout = 100;";
    const char *mirror = textf("modes = \"m.fits\"; min = -99; max = 99; %s", devices);
    struct daemon daemon = daemon_start(
        "ao", textf("sensors = {a = {input = {stream = \"a\"; %s};}; b = {input = {stream = \"b\"; "
                    "%s};};};\n"
                    "reconstruct = {matrix = \"w.fits\"; %s}; control = {gain = 1; leak = 1;};\n"
                    "mirrors = {tilt = {%s output = \"ttm\";};"
                    " high = {%s first_mode = 1; output = \"dm\";};};\n"
                    "remote = {key_file = \"key\";};",
                    input, input, devices, mirror, mirror));
    struct port tilt = port_open("ttm"), high = port_open("dm");
    port_write(&left, frame);
    feed(daemon, &right, frame);
    daemon_do(daemon, STEER_CLOSE);
    for (int lost = 0; lost < 2; lost++) {
        await_status(daemon,
                     status.closed && status.state == (lost ? STATUS_DEGRADED : STATUS_RUNNING));
        uint64_t count = port_count(&tilt);
        port_write(&left, FLOATS(1, 2));
        assert_floats(exchange(&right, FLOATS(2, 1), &high), -10, -20);
        assert_floats(port_await(&tilt, count + 1), -5, -10);
        if (!lost) {
            assert_int_equal(worker_said(worker, " rows of "), 3);
            worker_kill(worker);
            await_log(daemon, "a lost device's rows moved");
        }
    }
    daemon_stop(daemon);
}

enum { COLUMNS = 2000, ROWS = 96, SLICES = 4 };

static void write_slices(struct port *camera, const struct slice_map *map, const float *x,
                         size_t first, size_t end)
{
    for (size_t slice = first; slice < end; slice++) {
        writer_write_slice(camera->writer, map, slice, x, NULL);
        clock_sleep(2 * NS_PER_MS);
    }
}

/* Sends a new frame, and expects the bits of one CPU band on the whole of it. */
static void expect_sliced_product(struct problem *problem, struct port *camera,
                                  const struct slice_map *map, const struct port *modes)
{
    struct cpu_matrix *packed = cpu_matrix_pack(&problem->view, PRECISION_INT16);
    random_fill(&problem->random, problem->x, COLUMNS);
    cpu_matrix_multiply(packed, problem->x, problem->y);
    cpu_matrix_free(packed);
    uint64_t count = port_count(modes);
    write_slices(camera, map, problem->x, 0, SLICES);
    assert_memory_equal(port_await(modes, count + 1), problem->y, ROWS * sizeof(float));
}

static void slices_give_the_local_bits_through_a_swap_and_a_loss_in_mid_frame(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start(), other = worker_start();
    struct problem first = problem_make(COLUMNS, ROWS, 1), second = problem_make(COLUMNS, ROWS, 2);
    struct slice_map *map = slice_map_even(COLUMNS, SLICES, NULL);
    save_floats("first.fits", shape_2d(COLUMNS, ROWS), first.matrix);
    save_floats("second.fits", shape_2d(COLUMNS, ROWS), second.matrix);
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(COLUMNS));
    struct daemon daemon = daemon_start(
        "ao",
        textf("input = {stream = \"wfs\"; slices = %d; timeout = 100;}; remote = {key_file = "
              "\"key\";};\n"
              "reconstruct = {matrix = \"first.fits\"; precision = \"int16\"; output = \"modes\";"
              " devices = [\"%s/cpu\", \"%s/cpu\"];};",
              SLICES, worker.address, other.address));
    struct port modes = port_open("modes");
    expect_sliced_product(&first, &camera, map, &modes);
    /* The camera starts a frame anew. */
    write_slices(&camera, map, first.x, 0, 2);
    expect_sliced_product(&first, &camera, map, &modes);
    daemon_set(daemon, "reconstruct.matrix", "second.fits");
    expect_sliced_product(&second, &camera, map, &modes);

    write_slices(&camera, map, second.x, 0, 2);
    worker_kill(other);
    await_log(daemon, "a lost device's rows moved");
    assert_int_equal(port_count(&modes), 3);
    expect_sliced_product(&second, &camera, map, &modes);
    daemon_stop(daemon);
    worker_stop(worker);
    slice_map_free(map);
    problem_free(&first);
    problem_free(&second);
}

int main(void)
{
    use_made_up_cards();
    const struct CMUnitTest tests[] = {
        scratch_test(the_loop_stays_closed_while_a_worker_goes_and_comes_and_replays_without_it),
        scratch_test(the_loop_stays_closed_while_a_worker_returns_beside_another_workers_card),
        scratch_test(the_loop_stays_closed_while_a_worker_takes_rows_back_from_a_card),
        scratch_test(two_sensors_and_two_mirrors_share_a_worker_and_outlive_it),
        scratch_test(slices_give_the_local_bits_through_a_swap_and_a_loss_in_mid_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
