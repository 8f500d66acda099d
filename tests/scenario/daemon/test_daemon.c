/* Starting, checking and stopping the daemon, and what it makes of its streams. */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/loop/statistics.h"
#include "tests/support/small_loop.h"
#include "tests/support/streams.h"
#include "tests/support/whole_path.h"

#define INPUT(more) "input = {stream = \"wfs\"; timeout = 600; " more "};"
#define RECONSTRUCT(more) "reconstruct = {matrix = \"w.fits\"; output = \"modes\"; " more "};"
#define MINIMAL INPUT("") RECONSTRUCT("")
#define FRAME FLOATS(1, 10, 100)

/* Three inputs and two outputs; FRAME gives 321 and 654. */
static void save_matrix(void)
{
    save_floats("w.fits", shape_2d(3, 2), FLOATS(1, 2, 3, 4, 5, 6));
}

static struct port prepare(void)
{
    save_matrix();
    return port_create("wfs", ELEMENT_F32, shape_1d(3));
}

static struct port arrive(struct daemon daemon, struct shape shape)
{
    struct port camera = port_create("wfs", ELEMENT_F32, shape);
    await_status(daemon, status.state == STATUS_RUNNING);
    return camera;
}

static void starts_before_the_camera(void **state)
{
    (void)state;
    save_matrix();
    struct daemon daemon = daemon_start("ao", MINIMAL);
    assert_int_equal(daemon_status(daemon).state, STATUS_WAITING);
    struct port modes = port_open("modes");
    port_create("wfs", ELEMENT_F32, shape_1d(7));
    await_status(daemon, status.state == STATUS_FAULT);
    assert_contains(daemon_status(daemon).last_error, "[7]");
    struct port camera = arrive(daemon, shape_1d(3));
    assert_floats(exchange(&camera, FRAME, &modes), 321, 654);
    daemon_stop(daemon);
}

static void a_late_camera_decides_the_layout(void **state)
{
    (void)state;
    save_matrix();
    struct daemon daemon = daemon_start("ao", MINIMAL);
    struct port camera = arrive(daemon, shape_1d(2)), modes = port_open("modes");
    assert_floats(exchange(&camera, FLOATS(1, 10), &modes), 41, 52, 63);
    await_log(daemon, "slice-per-input (chosen)");
    daemon_stop(daemon);

    /* Next time the output that is there says so. */
    stream_remove(NULL, "wfs", NULL);
    daemon = daemon_start("ao", MINIMAL);
    camera = arrive(daemon, shape_1d(2));
    assert_floats(exchange(&camera, FLOATS(10, 1), &modes), 14, 25, 36);
    daemon_stop(daemon);
}

static void outputs_wait_for_a_camera_whose_size_nothing_gives(void **state)
{
    (void)state;
    struct daemon daemon =
        daemon_start("ao", INPUT("") "calibrate = {scale = 2; output = \"x\";};");
    assert_false(stream_exists(NULL, "x"));
    daemon_set(daemon, "calibrate.scale", "3");
    struct port camera = arrive(daemon, shape_2d(2, 2)), x = port_open("x");
    assert_true(shape_equal(stream_info(x.stream)->format.shape, shape_2d(2, 2)));
    assert_floats(exchange(&camera, FLOATS(1, 2, 3, 4), &x), 3, 6, 9, 12);
    daemon_stop(daemon);
}

static void a_late_camera_may_be_larger_than_the_grid(void **state)
{
    (void)state;
    struct daemon daemon = daemon_start(
        "ao", INPUT("") "centroid = {grid = [1, 1]; size = [2, 2]; output = \"slopes\";};");
    struct port slopes = port_open("slopes"), camera = arrive(daemon, shape_2d(3, 2));
    assert_floats(exchange(&camera, FLOATS(0, 0, 9, 1, 3, 9), &slopes), 0.25F, 0.5F);
    daemon_stop(daemon);
}

static void check_prints_the_plan_and_touches_nothing(void **state)
{
    (void)state;
    save_matrix();
    write_text("ao.cfg", INPUT("") RECONSTRUCT("devices = [\"cpu\"]; precision = \"int16\";"));
    const char *plan = expect_status(run_program(build_path("aortcd"), "--check", "ao.cfg"), 0).out;
    assert_contains(plan, "3 inputs × 2 outputs, layout slice-per-output (chosen), in int16");
    assert_contains(plan, "relative error of");
    assert_contains(plan, "2 rows from row 0");
    assert_false(stream_exists(NULL, "modes") || stream_exists(NULL, "ao_status"));
    port_create("modes", ELEMENT_F32, shape_1d(5));
    assert_contains(expect_status(run_program(build_path("aortcd"), "--check", "ao.cfg"), 2).err,
                    "reconstruct.output");
}

static void bad_starts_exit_with_2_and_one_line(void **state)
{
    (void)state;
    expect_status(run_program(build_path("aortcd")), 2);
    expect_status(run_program(build_path("aortcd"), "--chek", "ao.cfg"), 2);
    assert_contains(expect_status(run_program(build_path("aortcd"), "--help"), 0).out, "Example");
    const char *missing = daemon_refuses("ao", MINIMAL, 2);
    assert_contains(missing, "w.fits");
    assert_ptr_equal(strchr(missing, '\n'), missing + strlen(missing) - 1);
    save_matrix();
    assert_contains(daemon_refuses("ao", INPUT("") RECONSTRUCT("devices = [\"cuda:61\"];"),
                                   missing_card_status()),
                    "cuda:61");
    port_create("wfs", ELEMENT_F32, shape_1d(4));
    assert_contains(daemon_refuses("ao", MINIMAL, 2), "does not fit 4 inputs");
    port_create("wfs", ELEMENT_COMPLEX_F32, shape_1d(3));
    assert_contains(daemon_refuses("ao", MINIMAL, 2), "complex");
    assert_false(stream_exists(NULL, "modes"));
}

static void an_output_that_is_the_input_is_refused(void **state)
{
    (void)state;
    port_create("wfs", ELEMENT_F32, shape_1d(3));
    assert_int_equal(symlink("wfs.im.shm", "alias.im.shm"), 0);
    assert_contains(daemon_refuses("ao", INPUT("") "calibrate = {output = \"alias\";};", 2),
                    "calibrate.output");
}

static void outputs_are_attached_to_and_never_replaced(void **state)
{
    (void)state;
    struct port camera = prepare(), modes = port_create("modes", ELEMENT_F64, shape_1d(2));
    assert_contains(daemon_refuses("ao", MINIMAL, 2), "float64");
    assert_int_equal(stream_check(modes.stream), STREAM_CURRENT);
    modes = port_create("modes", ELEMENT_F32, shape_2d(1, 2));
    struct daemon daemon = daemon_start("ao", MINIMAL);
    assert_floats(exchange(&camera, FRAME, &modes), 321, 654);
    daemon_stop(daemon);
}

static void a_new_output_suits_cacao_and_carries_the_frame_s_time(void **state)
{
    (void)state;
    struct port camera = prepare();
    port_write(&camera, FRAME);
    struct daemon daemon = daemon_start("ao", MINIMAL "streams = {permissions = \"0640\";};");
    struct port modes = port_open("modes");
    const struct stream_info *info = stream_info(modes.stream);
    assert_true(info->format.shape.axes == 2 && info->format.keywords == 6000);
    struct stat file;
    assert_true(stat(info->path, &file) == 0 && (file.st_mode & 0777) == 0640);

    writer_write(camera.writer, FRAME, &(struct frame){.atime = {1234, 5678}});
    port_await(&modes, 1);
    struct stream_mark mark;
    assert_true(stream_read_begin(modes.stream, &mark));
    assert_true(mark.atime.tv_sec == 1234 && mark.atime.tv_nsec == 5678 && mark.origin_count == 2);
    await_status(daemon, status.frames == 1);
    struct status status = daemon_status(daemon);
    assert_true(status.missed == 0 && status.latency.max > 0 && status.devices[0].rows == 2);
    daemon_stop(daemon);
    assert_int_equal(daemon_status(daemon).state, STATUS_STOPPED);
}

static void spins_on_a_ring_of_integers(void **state)
{
    (void)state;
    save_matrix();
    struct stream_format ring = {ELEMENT_I16, shape_3d(3, 1, 4), .ring = true};
    stream_close(stream_create(NULL, "wfs", &ring, NULL));
    struct port camera = port_open("wfs");
    struct daemon daemon = daemon_start("ao", INPUT("wait = \"spin\";") RECONSTRUCT(""));
    struct port modes = port_open("modes");
    for (int16_t i = -3; i < 3; i++)
        assert_floats(exchange(&camera, (int16_t[]){i, 0, 0}, &modes), i, 4 * i);
    daemon_stop(daemon);
}

static void a_stream_without_semaphores_is_polled(void **state)
{
    (void)state;
    struct port camera = prepare();
    port_close(&camera);
    /* Each of the ten has a sem_t and four table entries. */
    struct stat file;
    assert_int_equal(stat("wfs.im.shm", &file), 0);
    assert_int_equal(truncate("wfs.im.shm", file.st_size - 10 * (32 + 4 * 4)), 0);
    patch_file("wfs.im.shm", 258, &(uint16_t){0}, 2);
    camera = port_open("wfs");
    struct daemon daemon = daemon_start("ao", MINIMAL);
    struct port modes = port_open("modes");
    assert_floats(exchange(&camera, FRAME, &modes), 321, 654);
    await_log(daemon, "has no semaphores");
    daemon_stop(daemon);
}

static void max_rate_holds_frames_back_and_counts_them(void **state)
{
    (void)state;
    struct port camera = prepare();
    struct daemon daemon = daemon_start("ao", INPUT("max_rate = 0.001;") RECONSTRUCT(""));
    struct port modes = port_open("modes");
    exchange(&camera, FRAME, &modes);
    for (int i = 1; i <= 3; i++)
        port_write(&camera, FLOATS(i, 0, 0));
    daemon_set(daemon, "input.timeout", "500");
    assert_int_equal(port_count(&modes), 1);
    daemon_set(daemon, "input.max_rate", "none");
    assert_floats(port_await(&modes, 2), 3, 12);
    await_status(daemon, status.frames == 2 && status.missed == 2);
    daemon_stop(daemon);
}

static uint64_t cnt1_of(const struct port *port)
{
    uint64_t value = 0;
    int file = open(stream_info(port->stream)->path, O_RDONLY);
    assert_int_equal(pread(file, &value, sizeof value, 272), sizeof value);
    close(file);
    return value;
}

/* `name` is the stream whose statistics these are: FRAME times a factor gives factor·`unit`. */
static void check_statistics(const char *settings, const char *name, const float *unit,
                             size_t count)
{
    enum { FRAMES = 7, TRACE = 5 };
    struct port camera = prepare();
    struct daemon daemon =
        daemon_start("ao", textf("%s statistics = {averages = true; trace = 5;};", settings));
    struct port averages = port_open(textf("%s_ave", name));
    struct port variances = port_open(textf("%s_rms", name));
    struct port trace = port_open(textf("%s_trace", name));
    size_t size = STATISTICS_SCALES * count;
    double *average = as_doubles(NULL, size), *variance = as_doubles(NULL, size);
    for (size_t t = 0; t < FRAMES; t++) {
        float factor = (float)(t * t) - 9;
        exchange(&camera, FLOATS(factor, 10 * factor, 100 * factor), &variances);
        for (size_t i = 0; i < size; i++) {
            size_t scale = i / count;
            double gain = pow(0.3, (double)scale + 1), y = factor * unit[i % count];
            average[i] = (1 - gain) * average[i] + gain * y;
            variance[i] = (1 - gain) * variance[i] + gain * pow(y - average[i], 2);
        }
        assert_int_equal(cnt1_of(&trace), t % TRACE);
        assert_true(port_await(&trace, t + 1)[TRACE + t % TRACE] == factor * unit[1]);
    }
    for (size_t at = 0; at < size; at += count) {
        assert_below(relative_error(port_await(&averages, FRAMES) + at, average + at, count), 1e-6);
        assert_below(relative_error(port_await(&variances, FRAMES) + at, variance + at, count),
                     1e-6);
    }
    exchange(&camera, FLOATS(1e37F, 0, 0), &variances);
    assert_true(isfinite(port_await(&variances, FRAMES + 1)[0]));
    daemon_stop(daemon);
}

static void statistics_of_the_modes_or_of_the_input(void **state)
{
    (void)state;
    check_statistics(MINIMAL, "modes", FLOATS(321, 654), 2);
    check_statistics(INPUT(""), "wfs", FRAME, 3);
}

static void doubtful_settings_are_warnings(void **state)
{
    (void)state;
    prepare();
    save_floats("reference.fits", shape_1d(3), FLOATS(1, 1, 0.5F));
    const char *settings =
        MINIMAL "calibrate = {normalize = true; reference = \"reference.fits\";};"
                "realtime = {cpus = [1000];};";
    assert_contains(daemon_refuses("ao", settings, 2), "calibrate.reference sums to 2.5");
    save_floats("reference.fits", shape_1d(3), FLOATS(1, 1, -1));
    struct daemon daemon = daemon_start("ao", settings);
    await_log(daemon, "calibrate.reference has large negative values");
    await_log(daemon, "realtime.cpus");
    assert_contains(daemon_refusal(daemon, STEER_CLOSE, NULL, NULL), "no control group");
    kill(daemon.process.pid, SIGINT);
    expect_status(process_wait(daemon.process, PATIENCE_S), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(starts_before_the_camera),
        scratch_test(a_late_camera_decides_the_layout),
        scratch_test(outputs_wait_for_a_camera_whose_size_nothing_gives),
        scratch_test(a_late_camera_may_be_larger_than_the_grid),
        scratch_test(check_prints_the_plan_and_touches_nothing),
        scratch_test(bad_starts_exit_with_2_and_one_line),
        scratch_test(an_output_that_is_the_input_is_refused),
        scratch_test(outputs_are_attached_to_and_never_replaced),
        scratch_test(a_new_output_suits_cacao_and_carries_the_frame_s_time),
        scratch_test(spins_on_a_ring_of_integers),
        scratch_test(a_stream_without_semaphores_is_polled),
        scratch_test(max_rate_holds_frames_back_and_counts_them),
        scratch_test(statistics_of_the_modes_or_of_the_input),
        scratch_test(doubtful_settings_are_warnings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
