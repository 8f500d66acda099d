/* What cacao's scripts do to a loop that runs on the shipped settings. */
#include <math.h>

#include "base/memory.h"
#include "tests/support/daemon.h"
#include "tests/support/whole_path.h"

enum { WIDTH = 6, HEIGHT = 4, PIXELS = WIDTH * HEIGHT, MODES = 4, ACTUATORS = 3 * 2 };

static const char *const factors[] = {"mgainfact", "mmultfact", "mlimitfact", "mzeropoint"};

static void publish(const char *name, struct shape shape, const float *values)
{
    save_floats(textf("stream:aol0_%s", name), shape, values);
}

/* The sensor's mode k is `size` in pixel k. */
static void publish_sensor_modes(size_t modes, float size)
{
    float values[MODES * PIXELS] = {0};
    for (size_t mode = 0; mode < modes; mode++)
        values[mode * PIXELS + mode] = size;
    publish("modesWFS", shape_3d(WIDTH, HEIGHT, modes), values);
}

static void publish_mirror_modes(size_t modes, float size)
{
    float values[MODES * ACTUATORS] = {0};
    for (size_t mode = 0; mode < modes; mode++)
        values[mode * ACTUATORS + mode] = size;
    publish("DMmodes", shape_3d(3, 2, modes), values);
}

static void recalibrate(size_t modes)
{
    expect_status(run_aortc("stream", "remove", "aol0_modesWFS", "aol0_DMmodes"), 0);
    publish_sensor_modes(modes, 1);
    publish_mirror_modes(modes, 1);
}

static const char *example(const char *name)
{
    return read_text(source_path(textf("config/cacao-%s.cfg", name)));
}

static struct port camera;
/* Slopes have either sign, and here a negative sum. */
static const float slopes[PIXELS] = {0.5F, -1, 0.25F, -2};

static struct daemon start(const char *name, const char *input)
{
    publish_sensor_modes(MODES, 1);
    publish_mirror_modes(MODES, 1);
    camera = port_create(input, ELEMENT_F32, shape_2d(WIDTH, HEIGHT));
    struct daemon daemon = daemon_start("ao", example(name));
    daemon_set(daemon, "input.timeout", "600");
    return daemon;
}

/* That the matrix in force is the one of that size. */
static void expect_matrix(float size)
{
    struct port modes = port_open("aol0_modevalWFS");
    const float *found = exchange(&camera, slopes, &modes);
    for (size_t mode = 0; mode < MODES; mode++)
        assert_true(found[mode] == slopes[mode] / size);
    port_close(&modes);
}

static void slopes_reach_the_mirror_as_they_are(void **state)
{
    (void)state;
    struct daemon daemon = start("slopes", "aol0_wfsim");
    daemon_do(daemon, STEER_CLOSE);
    double expected[ACTUATORS] = {0};
    for (size_t i = 0; i < MODES; i++)
        expected[i] = -0.01 * slopes[i];
    struct port mirror = port_open("aol0_dmC");
    assert_below(relative_error(exchange(&camera, slopes, &mirror), expected, ACTUATORS), 1e-6);
    daemon_stop(daemon);
}

static void a_closed_loop_keeps_its_calibration_until_it_opens(void **state)
{
    (void)state;
    struct daemon daemon = start("slopes", "aol0_wfsim");
    daemon_do(daemon, STEER_CLOSE);
    publish_sensor_modes(MODES, 2);
    await_status(daemon, strstr(status.last_error, "aol0_modesWFS has changed, but waits"));
    publish_mirror_modes(MODES, 2);
    publish("mgainfact", shape_2d(MODES, 1), (const float[]){2, 2, 2, 2});
    await_status(daemon, status.generation == 3);
    expect_matrix(1);
    assert_contains(daemon_refusal(daemon, STEER_RELOAD, NULL, NULL), "project.modes");
    daemon_do(daemon, STEER_OPEN);
    await_status(daemon, status.generation == 4);
    expect_matrix(2);
    assert_contains(daemon_steer(daemon, STEER_ARRAY, "project.modes", "values"), "[2.0,");

    daemon_do(daemon, STEER_ZERO);
    daemon_do(daemon, STEER_CLOSE);
    daemon_set(daemon, "reconstruct.follow", "always");
    publish_sensor_modes(MODES, 4);
    await_status(daemon, status.generation == 6);
    expect_matrix(4);
    daemon_stop(daemon);
}

static void one_half_is_not_taken_when_the_other_is_refused(void **state)
{
    (void)state;
    struct daemon daemon = start("slopes", "aol0_wfsim");
    publish_sensor_modes(MODES, NAN);
    await_log(daemon, "refused a change");
    publish_mirror_modes(MODES, 2);
    await(strstr(strstr(daemon_log(daemon), "refused a change") + 1, "refused a change"));
    assert_int_equal(daemon_status(daemon).generation, 2);
    publish_sensor_modes(MODES, 2);
    await_status(daemon, status.generation == 3);
    assert_contains(daemon_steer(daemon, STEER_ARRAY, "project.modes", "values"), "[2.0,");
    daemon_stop(daemon);
}

static void the_drop_in_takes_a_matrix_only_on_reload(void **state)
{
    (void)state;
    struct daemon daemon = start("wfs2cmodeval", "aol0_imWFS2");
    publish_sensor_modes(MODES, 2);
    await_log(daemon, "waits for `aortc reload`;");
    expect_matrix(1);
    publish_sensor_modes(MODES, 4);
    daemon_do(daemon, STEER_RELOAD);
    expect_matrix(4);
    daemon_stop(daemon);
}

static void the_factor_streams_exist_and_have_no_effect(void **state)
{
    (void)state;
    struct daemon daemon = start("slopes", "aol0_wfsim");
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        struct port factor = port_open(textf("aol0_%s", factors[i]));
        const struct stream_format *format = &stream_info(factor.stream)->format;
        assert_true(shape_equal(format->shape, shape_2d(MODES, 1)) && format->keywords == 6000);
        for (size_t mode = 0; mode < MODES; mode++)
            assert_true(port_await(&factor, 0)[mode] == (i < 3));
    }
    daemon_do(daemon, STEER_CLOSE);
    daemon_set(daemon, "control.gain", "0.5");
    assert_contains(daemon_do(daemon, STEER_RELOAD), "dropped control.gain");
    daemon_stop(daemon);
}

static void another_number_of_modes_takes_one_restart(void **state)
{
    (void)state;
    struct daemon daemon = start("slopes", "aol0_wfsim");
    recalibrate(MODES - 1);
    assert_contains(
        daemon_refusal(daemon, STEER_RELOAD, NULL, NULL),
        "would give 3 values, but the loop started with 4; another shape needs a restart");
    daemon_stop(daemon);
    expect_status(run_program(build_path("aortcd"), "--check", "ao.cfg"), 0);
    struct port untouched = port_open("aol0_mgainfact");
    assert_int_equal(shape_count(stream_info(untouched.stream)->format.shape), MODES);
    daemon = daemon_start("ao", example("slopes"));
    struct port modes = port_open("aol0_modevalWFS");
    assert_int_equal(shape_count(stream_info(modes.stream)->format.shape), MODES - 1);
    assert_memory_equal(exchange(&camera, slopes, &modes), slopes, (MODES - 1) * sizeof(float));
    daemon_stop(daemon);
}

static void what_others_wrote_is_named_at_once_and_left_alone(void **state)
{
    (void)state;
    daemon_stop(start("slopes", "aol0_wfsim"));
    static const float tuned[MODES] = {1, 1, 0.5F, 0.5F};
    publish("mgainfact", shape_2d(MODES, 1), tuned);
    publish("mmultfact", shape_2d(MODES, 1), tuned);
    port_create("aol0_modevalDM", ELEMENT_F32, shape_2d(MODES, 1));
    recalibrate(MODES - 1);
    assert_contains(daemon_refuses("ao", example("slopes"), 2),
                    "3 arrays or streams do not fit this loop of 3 modes: control.gain "
                    "(stream:aol0_mgainfact), control.mult (stream:aol0_mmultfact), "
                    "control.output (stream:aol0_modevalDM).");
    struct port gains = port_open("aol0_mgainfact");
    assert_memory_equal(port_await(&gains, 0), tuned, sizeof tuned);
    expect_status(
        run_aortc("stream", "remove", "aol0_mgainfact", "aol0_mmultfact", "aol0_modevalDM"), 0);
    assert_contains(daemon_refuses("another", example("slopes"), 2), "aol0_modevalWFS");
    daemon_stop(daemon_start("ao", example("slopes")));
}

static void a_start_before_the_camera_keeps_the_outputs_that_fit(void **state)
{
    (void)state;
    static const char settings[] =
        "input = {stream = \"wfs\";}; calibrate = {output = \"image\";};"
        "reconstruct = {matrix = \"flat.fits\"; layout = \"slice-per-output\";};";
    save_floats("flat.fits", shape_2d(PIXELS, 1), slopes);
    port_create("wfs", ELEMENT_F32, shape_2d(WIDTH, HEIGHT));
    daemon_stop(daemon_start("ao", settings));
    struct port image = port_open("image");
    expect_status(run_aortc("stream", "remove", "wfs"), 0);
    daemon_stop(daemon_start("ao", settings));
    assert_int_equal(stream_check(image.stream), STREAM_CURRENT);
}

static void another_writer_of_an_output_is_reported(void **state)
{
    (void)state;
    struct daemon daemon = start("slopes", "aol0_wfsim");
    daemon_do(daemon, STEER_CLOSE);
    expect_matrix(1);
    daemon_do(daemon, STEER_ZERO);
    expect_matrix(1);
    await_status(daemon, status.frames == 2);
    assert_string_equal(daemon_status(daemon).last_error, "");
    struct port image = port_open("aol0_imWFS2");
    port_write(&image, slopes);
    await_status(daemon,
                 strstr(status.last_error, "another program wrote output stream aol0_imWFS2"));
    assert_true(daemon_status(daemon).closed);
    daemon_stop(daemon);
}

static void outputs_have_the_cameras_version_by_default(void **state)
{
    (void)state;
    publish_sensor_modes(MODES, 1);
    expect_status(run_aortc("stream", "create", "wfs", "6x4", "--stream-version", "2.01"), 0);
    struct daemon daemon =
        daemon_start("ao", "input = {stream = \"wfs\";}; reconstruct = {"
                           "matrix = \"stream:aol0_modesWFS\"; output = \"y\";};");
    assert_string_equal(stream_info(port_open("y").stream)->version, "2.01");
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(slopes_reach_the_mirror_as_they_are),
        scratch_test(a_closed_loop_keeps_its_calibration_until_it_opens),
        scratch_test(one_half_is_not_taken_when_the_other_is_refused),
        scratch_test(the_drop_in_takes_a_matrix_only_on_reload),
        scratch_test(the_factor_streams_exist_and_have_no_effect),
        scratch_test(another_number_of_modes_takes_one_restart),
        scratch_test(what_others_wrote_is_named_at_once_and_left_alone),
        scratch_test(a_start_before_the_camera_keeps_the_outputs_that_fit),
        scratch_test(another_writer_of_an_output_is_reported),
        scratch_test(outputs_have_the_cameras_version_by_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
