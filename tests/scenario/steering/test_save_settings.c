/* `aortc get --save`, and the request `array` that it checks its copies by. */
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/steer/client.h"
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

/* The sensor reports a tenth of mode 1, whose gain so rises past what `delay` alone allows. */
static void adapted_gains_are_saved_and_the_file_starts(void **state)
{
    (void)state;
    camera = port_create("wfs", ELEMENT_F32, shape_2d(2, 1));
    struct daemon daemon = daemon_start(
        "ao",
        "input = { stream = \"wfs\"; timeout = 600; };"
        "control = { gain = [0.1, 3.8]; loop_gain = 0.5; delay = 1; auto_gain = true; max_gain = 9;"
        "  gain_output = \"gains\"; output = \"command\"; };");
    struct port command = port_open("command"), gains = port_open("gains");
    daemon_do(daemon, STEER_CLOSE);
    float last[2] = {0};
    for (int t = 0; t < 400; t++) {
        float sky = sinf((float)t / 50), frame[2] = {sky + last[0], 0.1F * (sky + last[1])};
        memcpy(last, exchange(&camera, frame, &command), sizeof last);
    }
    memcpy(last, port_await(&gains, 400), sizeof last);
    assert_true(last[0] > 0.07F && last[1] > 2.5F);
    assert_contains(expect_status(run_aortc("get", "ao", "--save", "x.cfg"), 0).out,
                    "control.gain is saved as the gains that have adapted; 1 are lowered");
    daemon_stop(daemon);

    daemon = daemon_start("ao", read_text("x.cfg"));
    daemon_do(daemon, STEER_ZERO);
    daemon_do(daemon, STEER_CLOSE);
    port_write(&camera, (const float[]){0, 0});
    const float *restored = port_await(&gains, 401);
    assert_below(fabsf(restored[0] / last[0] - 1), 0.02);
    assert_true(restored[1] > 1.95F && restored[1] < 2);
    daemon_stop(daemon);
}

/* Each round passes a dark and a flat of one value in new streams, and deletes the last ones. */
static void pass_pair(struct daemon daemon, int round)
{
    const char *name = textf("stream:ao_loaded_%08d", round);
    save_floats(name, shape_2d(2, 1), (const float[]){(float)round, (float)round});
    struct steer_setting pair[] = {{"calibrate.dark", name}, {"calibrate.flat", name}};
    struct error err;
    assert_ok(steer_set(NULL, daemon.name, pair, 2, PATIENCE_S, &err) == 0, err);
    stream_remove(NULL, textf("ao_loaded_%08d", round - 1), NULL);
}

static void a_save_that_races_changes_holds_one_generation(void **state)
{
    (void)state;
    struct daemon daemon = start();
    int round = 1;
    pass_pair(daemon, round);
    for (int i = 0; i < 10; i++) {
        struct process save = start_aortc("get", "ao", "--save", "x.cfg");
        for (int change = 0; change < 10; change++)
            pass_pair(daemon, ++round);
        expect_status(process_wait(save, PATIENCE_S), 0);
        const char *saved = read_text("x.cfg"), *dark = strstr(saved, "dark-"),
                   *flat = strstr(saved, "flat-");
        assert_memory_equal(dark + 5, flat + 5, 16); /* the checksums in the copies' names */
    }
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_saved_file_works_elsewhere_without_its_sources),
        scratch_test(streams_can_be_kept_and_a_changed_file_is_refused),
        scratch_test(adapted_gains_are_saved_and_the_file_starts),
        scratch_test(a_save_that_races_changes_holds_one_generation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
