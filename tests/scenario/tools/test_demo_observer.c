/* The demo's observer pairs each output with its frame, also when the daemon is held up. */
#include <signal.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/plant.h"

enum { GRID = 12, WIDTH = 96, SLOPES = 2 * GRID * GRID, ACTUATORS = 13 * 13 };

/* The demo's stages, with made-up arrays. The gain is 0, so any matrix will do. */
static struct daemon start_demo_loop(void)
{
    static float zeros[WIDTH * WIDTH], ones[GRID * GRID], matrix[SLOPES * ACTUATORS];
    for (size_t i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    random_fill(&(struct random){1}, matrix, COUNT_OF(matrix));
    save_floats("dark.fits", shape_2d(WIDTH, WIDTH), zeros);
    save_floats("valid.fits", shape_2d(GRID, GRID), ones);
    save_floats("reference.fits", shape_2d(SLOPES, 1), zeros);
    save_floats("control.fits", shape_2d(SLOPES, ACTUATORS), matrix);
    return daemon_start(
        "demo",
        "input = {stream = \"wfs\"; timeout = 600;};\n"
        "centroid = {grid = 12; size = 8; threshold = 8;};\n"
        "reconstruct = {matrix = \"control.fits\"; devices = [\"cpu\"]; output = \"modes\";};\n"
        "control = {output = \"command\";};\n");
}

static bool has_a_reader(const char *stream)
{
    json_t *info = expect_json(run_aortc("stream", "info", stream, "--json"));
    bool found = json_array_size(json_object_get(info, "readers")) > 0;
    json_decref(info);
    return found;
}

static void a_paused_daemon_does_not_upset_the_pairing(void **state)
{
    (void)state;
    const char *observe = build_path("examples/demo/observe");
    struct process camera = start_aortc("sim", "wfs", "dm", "--turbulence", "0.6", "--rate", "250");
    expect_status(run_program(observe, "await"), 0);
    struct daemon daemon = start_demo_loop();
    daemon_do(daemon, STEER_CLOSE);
    await_status(daemon, status.closed && status.frames > 0);

    struct process observer = start_program(observe, "report");
    await(has_a_reader("modes") || *read_text(observer.out_path));
    for (int pause = 0; pause < 3; pause++) {
        await_updates("modes", 12);
        assert_int_equal(kill(daemon.process.pid, SIGSTOP), 0);
        await_updates("wfs", 5);
        assert_int_equal(kill(daemon.process.pid, SIGCONT), 0);
    }
    /* The observer itself fails if the pairs do not agree with float64. */
    assert_contains(expect_status(process_wait(observer, 60), 0).out, "over 200 frames");
    daemon_stop(daemon);
    assert_int_equal(kill(camera.pid, SIGTERM), 0);
    process_wait(camera, 60);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_paused_daemon_does_not_upset_the_pairing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
