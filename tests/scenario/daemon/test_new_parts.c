/* Parts that are only their own files and a line in the table: see tests/made_up/ and mk/test.mk.
 */
#include <math.h>

#include "tests/support/recording.h"
#include "tests/support/small_loop.h"

#define run_with_parts(...) run_program(build_path("tests/made_up/aortc"), __VA_ARGS__)

static void check_record(const struct telemetry_record *record)
{
    static const float smoothed[][2] = {{4, 8}, {6, 12}, {7, 13.5F}};
    assert_memory_equal(telemetry_values(record, "smooth", NULL),
                        smoothed[record->fields[FIELD_SEQUENCE]], sizeof *smoothed);
    assert_non_null(telemetry_values(record, "bias", NULL));
}

static void a_made_up_stage_gets_settings_status_and_telemetry(void **state)
{
    (void)state;
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(2));
    save_floats("w.fits", shape_2d(2, 2), FLOATS(1, 0, 0, 1));
    save_floats("stream:bias", shape_1d(2), FLOATS(0, 0));
    struct daemon daemon = daemon_start_as(
        build_path("tests/made_up/aortcd"), NULL, "ao",
        "input = {stream = \"wfs\"; timeout = 600;};"
        "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};"
        "smooth = {share = 0.5; bias = \"stream:bias\"; output = \"smoothed\";};"
        "control = {gain = 1; leak = 0; output = \"dm\";};"
        "record = {directory = \"t\"; stages = [\"input\", \"smooth\", \"control\"];};");
    struct port smoothed = port_open("smoothed"), mirror = port_open("dm");
    daemon_do(daemon, STEER_CLOSE);
    assert_floats(exchange(&camera, FLOATS(8, 16), &smoothed), 4, 8);
    assert_floats(exchange(&camera, FLOATS(8, 16), &smoothed), 6, 12);

    assert_contains(daemon_refusal(daemon, STEER_SET, "smooth.share", "2"), "outside 0 to 1");
    assert_contains(daemon_refusal(daemon, STEER_SET, "smooth.shar", "1"), "'smooth.share'");
    daemon_set(daemon, "smooth.share", "0.25");
    assert_string_equal(daemon_steer(daemon, STEER_GET, "smooth.share", NULL), "0.25\n");
    save_floats("stream:bias", shape_1d(2), FLOATS(2, 2));
    assert_floats(exchange(&camera, FLOATS(8, 16), &smoothed), 7, 13.5F);
    assert_floats(stream_pixels(mirror.stream), -17, -33.5F);
    assert_contains(expect_status(run_with_parts("settings"), 0).out, "## smooth");

    /* The usual program, which has never heard of the stage, shows it too. */
    await_status(daemon, status.recorded == 3);
    json_t *status = expect_json(run_aortc("status", "ao", "--json"));
    assert_string_equal(json_text_at(status, "stages.1.name"), "smooth");
    assert_string_equal(json_text_at(status, "stages.1.output"), "smoothed");
    assert_true(json_number_at(status, "stages.1.time_us") > 0);
    json_decref(status);
    daemon_stop(daemon);

    assert_int_equal(read_recording("t", check_record).rows, 3);
    json_t *replay =
        expect_json(run_with_parts("replay", find_file("t/*/frames-000001.fits"), "--json"));
    assert_true(json_number_at(replay, "different") == 0);
    assert_true(json_number_at(replay, "stages.smooth.frames") == 1);
    json_decref(replay);
}

#define PI_LOOP                                                            \
    "input = {stream = \"wfs\"; timeout = 600;};"                          \
    "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};"           \
    "pi = {proportional = 0.125; integral = 0.5; saturation_fraction = 1;" \
    "      runaway_guard = false;};"                                       \
    "project = {modes = \"w.fits\"; min = -1; max = 1; output = \"dm\"; devices = [\"cpu\"];};"

/* The camera sees `wavefront` plus the mirror. The model is the same law in float64. */
static void follow_model(struct port *camera, const struct port *mirror, const double wavefront[2],
                         double sum[2], double command[2])
{
    for (int frame = 0; frame < 40; frame++) {
        const float *held = stream_pixels(mirror->stream);
        float seen[2] = {(float)wavefront[0] + held[0], (float)wavefront[1] + held[1]};
        for (size_t i = 0; i < 2; i++) {
            double error = wavefront[i] + command[i];
            double asked = sum[i] - (0.5 + 0.125) * error;
            command[i] = fmax(-1, fmin(asked, 1));
            sum[i] = command[i] + 0.125 * error;
        }
        assert_below(relative_error(exchange(camera, seen, mirror), command, 2), 1e-5);
    }
}

static void a_made_up_controller_closes_the_loop(void **state)
{
    (void)state;
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(2));
    save_floats("w.fits", shape_2d(2, 2), FLOATS(1, 0, 0, 1));
    write_text("two.cfg", PI_LOOP "control = {gain = 0.5;};");
    assert_contains(
        expect_status(run_program(build_path("tests/made_up/aortcd"), "two.cfg"), 2).err,
        "pi and control are both controllers");
    struct daemon daemon = daemon_start_as(
        build_path("tests/made_up/aortcd"), NULL, "ao",
        PI_LOOP "record = {directory = \"t\"; stages = [\"input\", \"project\"];};");
    struct port mirror = port_open("dm");
    daemon_do(daemon, STEER_CLOSE);

    /* The second mode is beyond the mirror's range, and must not wind up. */
    double sum[2] = {0}, command[2] = {0};
    follow_model(&camera, &mirror, (const double[]){0.5, -3}, sum, command);
    await_status(daemon, status.closed && status.clipped == 1);
    daemon_set(daemon, "pi.max_rejected", "2");
    follow_model(&camera, &mirror, (const double[]){-0.25, 0.75}, sum, command);
    assert_below(relative_error(stream_pixels(mirror.stream), (const double[]){0.25, -0.75}, 2),
                 1e-5);

    /* The loop's fault policy and its ramp serve this controller as they do the integrator. */
    feed(daemon, &camera, FLOATS(NAN, 0));
    feed(daemon, &camera, FLOATS(NAN, 0));
    await_status(daemon, !status.closed && strstr(status.open_reason, "rejected"));
    daemon_do(daemon, STEER_ZERO);
    assert_floats(stream_pixels(mirror.stream), 0, 0);
    daemon_stop(daemon);

    json_t *replay = expect_json(run_with_parts("replay", find_file("t/*"), "--json"));
    assert_true(json_number_at(replay, "frames") == 82 && json_number_at(replay, "different") == 0);
    json_decref(replay);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_made_up_stage_gets_settings_status_and_telemetry),
        scratch_test(a_made_up_controller_closes_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
