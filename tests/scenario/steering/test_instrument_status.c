/* What the real daemon's status says of each of its sensors and mirrors. */
#include <math.h>

#include "base/memory.h"
#include "lib/status/fields.h"
#include "tests/support/daemon.h"
#include "tests/support/recording.h"

enum { SIDE = 4, PIXELS = SIDE * SIDE };

static const char settings[] =
    "sensors = {"
    "  left = {input = {stream = \"a\"; sync = \"count\"; timeout = 100;};"
    "          calibrate = {normalize = true;};};"
    "  right = {input = {stream = \"b\"; sync = \"count\"; timeout = 100;};"
    "           calibrate = {normalize = true; output = \"image\";};"
    "           centroid = {grid = 2; size = 2;};};};"
    "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};"
    "mirrors = {"
    "  wide = {modes = \"m.fits\"; devices = [\"cpu\"]; output = \"dm\";};"
    "  stuck = {modes = \"t.fits\"; devices = [\"cpu\"]; min = 5; max = 6; output = \"tt\";};};";

static void save_arrays(void)
{
    save_small_values("w.fits", shape_2d(PIXELS + 8, 3), 1);
    save_small_values("m.fits", shape_3d(3, 2, 3), 2);
    save_small_values("t.fits", shape_3d(2, 1, 2), 3);
}

static void write_level(struct port *camera, float level, bool dark_corner)
{
    float frame[PIXELS];
    for (size_t i = 0; i < PIXELS; i++)
        frame[i] = dark_corner && i % SIDE < 2 && i / SIDE < 2 ? 0 : level;
    port_write(camera, frame);
}

static void expect_json_and_text(void)
{
    json_t *report = expect_json(run_aortc("status", "ao", "--json"));
    static const char *const texts[][2] = {{"input", "a"},
                                           {"sensors.1.name", "right"},
                                           {"sensors.1.stream", "b"},
                                           {"mirrors.0.name", "wide"},
                                           {"mirrors.1.output", "tt"},
                                           {"devices.2.stage", "mirrors.stuck"}};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_string_equal(json_text_at(report, texts[i][0]), texts[i][1]);
    const struct {
        const char *path;
        double value;
    } numbers[] = {{"flux", 32},
                   {"clipped", 2},
                   {"empty_subapertures", 1},
                   {"sensors.0.flux", 32},
                   {"sensors.0.frames", 3},
                   {"sensors.0.missed", 0},
                   {"sensors.0.rejected", 0},
                   {"sensors.0.empty_subapertures", 0},
                   {"sensors.1.flux", 36},
                   {"sensors.1.frames", 3},
                   {"sensors.1.rejected", 1},
                   {"sensors.1.empty_subapertures", 1},
                   {"mirrors.0.actuators", 6},
                   {"mirrors.0.clipped", 0},
                   {"mirrors.1.actuators", 2},
                   {"mirrors.1.clipped", 2}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        assert_true(json_number_at(report, numbers[i].path) == numbers[i].value);
    json_decref(report);
    const char *text = expect_status(run_aortc("status", "ao"), 0).out;
    assert_contains(text, "right, from b: 3 frames, 0 missed, 1 rejected, flux 36, 1 empty");
    assert_contains(text, "stuck, to tt: 2 of 2 actuators clipped");
}

/* As a script that was written for the first release indexes the stream. */
static void expect_fixed_places(void)
{
    enum { PRESENT = 1340, TIMES = 1345, OUTPUTS = 1350, BAND_STAGES = 1750 };
    struct port port = port_open("ao_status");
    const double *elements = stream_pixels(port.stream);
    assert_memory_equal(elements + PRESENT, ((double[]){1, 1, 1, 0, 1}), 5 * sizeof(double));
    assert_memory_equal(elements + OUTPUTS + 4 * 80, ((double[]){'d', 'm', 0}), 3 * sizeof(double));
    assert_memory_equal(elements + BAND_STAGES, ((double[]){2, 4, 4}), 3 * sizeof(double));
    struct status status;
    status_decode(elements, status_element_count(), &status);
    assert_true(elements[TIMES + 4] > 0 &&
                elements[TIMES + 4] == status.mirrors[0].time_us + status.mirrors[1].time_us);
    port_close(&port);
}

static void each_sensor_and_mirror_has_its_own_figures(void **state)
{
    (void)state;
    save_arrays();
    struct port a = port_create("a", ELEMENT_F32, shape_2d(SIDE, SIDE));
    struct port b = port_create("b", ELEMENT_F32, shape_2d(SIDE, SIDE));
    struct daemon daemon = daemon_start("ao", settings);
    write_level(&a, 2, false);
    write_level(&b, 3, true);
    await_status(daemon, status.frames == 1);
    expect_fixed_places();
    write_level(&a, 2, false);
    write_level(&b, NAN, false);
    await_status(daemon, status.rejected == 1);
    await_log(daemon, "rejected a frame of sensor right");
    write_level(&a, 2, false);
    write_level(&b, 3, true);
    await_status(daemon, status.frames == 2);
    expect_json_and_text();

    write_level(&b, 3, true);
    write_level(&b, 3, true);
    await_status(daemon, status.sensors[1].missed == 1);
    daemon_set(daemon, "sensors.left.input.timeout", "0.01");
    await_status(daemon, !status.sensors[0].flowing && status.state == STATUS_WAITING);
    await_log(daemon, "waiting for frames on a");
    const char *page = expect_status(run_aortc("status", "--prometheus"), 0).out;
    assert_contains(page, "sensor_flowing{loop=\"ao\",sensor=\"left\",stream=\"a\"} 0\n");
    assert_contains(page, "sensor_flowing{loop=\"ao\",sensor=\"right\",stream=\"b\"} 1\n");
    assert_contains(page, "sensor_flux{loop=\"ao\",sensor=\"right\",stream=\"b\"} 36\n");
    assert_contains(page, "clipped_actuators{loop=\"ao\",mirror=\"stuck\",stream=\"tt\"} 2\n");
    daemon_stop(daemon);
    assert_false(daemon_status(daemon).sensors[1].flowing);
}

static void the_ready_line_names_a_camera_that_is_absent(void **state)
{
    (void)state;
    save_arrays();
    port_create("a", ELEMENT_F32, shape_2d(SIDE, SIDE));
    struct daemon daemon = daemon_start("ao", settings);
    await_log(daemon, "waiting for 1 of its 2 input streams, first for b");
    assert_contains(expect_status(run_aortc("status", "ao"), 0).out, "right, from b: silent");
    daemon_stop(daemon);
}

static void frames_in_slices_are_lost_for_a_cause(void **state)
{
    (void)state;
    struct daemon daemon =
        daemon_start("ao", "input = {stream = \"a\"; slices = 2; timeout = 100;};"
                           "calibrate = {output = \"image\";};");
    static const enum element_type types[] = {ELEMENT_F32, ELEMENT_U16};
    for (size_t start = 0; start < COUNT_OF(types); start++) {
        struct port camera = port_create("a", types[start], shape_2d(SIDE, SIDE));
        await_log(daemon, textf("attached to a: %s", element_name(types[start])));
        for (size_t slice = 0; slice < 4; slice++) {
            writer_begin(camera.writer);
            writer_commit_slice(camera.writer, slice, 4, NULL);
        }
        await_status(daemon, status.sensors[0].misnumbered == start + 1);
    }
    assert_contains(expect_status(run_aortc("status", "ao"), 0).out, "2 misnumbered)");
    daemon_stop(daemon);
}

static void a_camera_of_whole_frames_is_not_just_silent_for_a_loop_of_slices(void **state)
{
    (void)state;
    struct port camera = port_create("a", ELEMENT_F32, shape_2d(SIDE, SIDE));
    struct daemon daemon =
        daemon_start("ao", "input = {stream = \"a\"; slices = 4; timeout = 0.05;};"
                           "calibrate = {output = \"image\";};");
    await_status(daemon, (writer_begin(camera.writer), writer_commit(camera.writer, NULL),
                          strstr(status.last_error, "slices of input.slices")));
    assert_int_equal(daemon_status(daemon).frames, 0);
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(each_sensor_and_mirror_has_its_own_figures),
        scratch_test(the_ready_line_names_a_camera_that_is_absent),
        scratch_test(frames_in_slices_are_lost_for_a_cause),
        scratch_test(a_camera_of_whole_frames_is_not_just_silent_for_a_loop_of_slices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
