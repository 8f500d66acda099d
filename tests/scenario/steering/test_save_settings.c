/* `aortc get --save`, and the request `array` that it checks its copies by. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/daemon.h"

#define LOOP                                                           \
    "input = { stream = \"wfs\"; timeout = 600; };\n"                  \
    "calibrate = { dark = \"dark.fits\"; flux = \"stream:flux\"; };\n" \
    "reconstruct = { matrix = \"stream:w\"; offset = \"stream:offset\"; output = \"modes\"; };\n"

static struct port camera;

static struct daemon start(void)
{
    save_floats("dark.fits", shape_2d(2, 1), (const float[]){1, 0.5F});
    save_floats("stream:flux", shape_2d(1, 1), (const float[]){2});
    save_floats("stream:w", shape_2d(2, 2), (const float[]){2, 0, 0, 4});
    save_floats("stream:offset", shape_2d(2, 1), (const float[]){0, 0});
    camera = port_create("wfs", ELEMENT_F32, shape_2d(2, 1));
    return daemon_start("ao", LOOP);
}

static void a_saved_file_works_elsewhere_without_its_sources(void **state)
{
    (void)state;
    struct daemon daemon = start();
    save_floats("stream:offset", shape_2d(2, 1), (const float[]){10, 20});
    assert_int_equal(mkdir("tonight", 0777), 0);
    const char *notes = expect_status(run_aortc("get", "ao", "--save", "tonight/x.cfg"), 0).out;
    assert_contains(notes, "reconstruct.matrix is saved as a copy, and will not follow stream:w");
    daemon_stop(daemon);
    expect_status(run_aortc("stream", "remove", "w", "offset"), 0);
    assert_int_equal(unlink("dark.fits"), 0);
    assert_int_equal(rename("tonight/x.cfg.arrays", "x.cfg.arrays"), 0);

    daemon = daemon_start("ao", read_text("tonight/x.cfg"));
    assert_contains(daemon_steer(daemon, STEER_GET, "calibrate.flux", NULL), "stream:flux");
    struct port modes = port_open("modes");
    const float expected[] = {14, 25};
    assert_memory_equal(exchange(&camera, (const float[]){5, 3}, &modes), expected,
                        sizeof expected);
    daemon_stop(daemon);
}

static void streams_can_be_kept_and_a_changed_file_is_refused(void **state)
{
    (void)state;
    struct daemon daemon = start();
    expect_status(run_aortc("get", "ao", "--save", "x.cfg", "--keep-streams"), 0);
    const char *saved = read_text("x.cfg");
    assert_contains(saved, "\"stream:w\"");
    assert_contains(saved, "\"./x.cfg.arrays/calibrate.dark-");

    save_floats("dark.fits", shape_2d(2, 1), (const float[]){7, 7});
    assert_contains(expect_status(run_aortc("get", "ao", "--save", "x.cfg"), 1).err,
                    "dark.fits no longer holds the array that is in force");
    assert_string_equal(read_text("x.cfg"), saved);
    assert_contains(daemon_steer(daemon, STEER_ARRAY, "calibrate.dark", "values"),
                    "\"values\":[1.0,0.5]");
    assert_contains(daemon_refusal(daemon, STEER_ARRAY, "input.stream", NULL), "cannot name");
    expect_status(run_aortc("get", "ao", "--save", "nowhere/x.cfg"), 2);
    expect_status(run_aortc("get", "ao", "calibrate", "--save", "x.cfg"), 2);
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_saved_file_works_elsewhere_without_its_sources),
        scratch_test(streams_can_be_kept_and_a_changed_file_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
