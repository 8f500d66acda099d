/* aortc mask, on noisy frames and responses whose truth is known. */
#include <math.h>
#include <unistd.h>

#include "base/memory.h"
#include "tests/support/inverse.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

static void assert_mask(const char *path, struct shape shape, const bool *expected)
{
    struct array mask = must_load(path);
    assert_true(shape_equal(mask.shape, shape));
    for (size_t i = 0; i < shape_count(shape); i++)
        if (mask.f64[i] != expected[i])
            fail_because("element %zu of %s is %g", i, path, mask.f64[i]);
    array_free(&mask);
}

static double radius_of(size_t at, size_t width, size_t height)
{
    size_t row = at / width;
    return hypot((double)(at % width) - ((double)width - 1) / 2,
                 (double)row - ((double)height - 1) / 2);
}

static void pixels_are_found_despite_bias_noise_and_bad_pixels(void **state)
{
    (void)state;
    enum { WIDTH = 100, HEIGHT = 60, HOT = 30 * WIDTH + 58, BLIND = HOT + 2 * WIDTH, BROKEN = 7 };
    struct array frame = random_array(shape_2d(WIDTH, HEIGHT), 1),
                 dark = random_array(frame.shape, 2);
    for (size_t i = 0; i < frame.count; i++) {
        dark.f64[i] = 300 + 20 * dark.f64[i];
        frame.f64[i] += dark.f64[i];
    }
    must_save(&dark, "dark.fits", ELEMENT_F32);
    must_save(&frame, "unlit.fits", ELEMENT_F32);
    bool lit[WIDTH * HEIGHT] = {0};
    for (size_t i = 0; i < frame.count; i++) {
        lit[i] = radius_of(i, WIDTH, HEIGHT) > 5 && radius_of(i, WIDTH, HEIGHT) < 12 && i != BLIND;
        frame.f64[i] += 25 * lit[i];
    }
    frame.f64[HOT] = 65535;
    frame.f64[BROKEN] = NAN;
    must_save(&frame, "frame.fits", ELEMENT_F32);
    struct outcome outcome = expect_status(
        run_aortc("mask", "pixels", "frame.fits", "m.fits", "--dark", "dark.fits"), 0);
    assert_mask("m.fits", frame.shape, lit);
    assert_contains(outcome.out, "dead pixels: 7 at (7, 0), 3258 at (58, 32)\n");
    assert_contains(outcome.out, "each character is 2 x 4");
    outcome = run_aortc("mask", "pixels", "unlit.fits", "n.fits", "--dark", "dark.fits");
    assert_contains(expect_status(outcome, 2).err, "nothing stands above the noise");
    outcome = run_aortc("mask", "pixels", "frame.fits", "n.fits", "--level", "1e6");
    assert_contains(expect_status(outcome, 2).err, "the highest level is 65535");
    assert_int_equal(access("n.fits", F_OK), -1);
    assert_contains(expect_status(run_aortc("mask", "pixels", "unlit.fits", "n.fits"), 0).err,
                    "give --dark");
    dark.shape = shape_2d(HEIGHT, WIDTH);
    must_save(&dark, "swapped.fits", ELEMENT_F32);
    outcome = run_aortc("mask", "pixels", "frame.fits", "n.fits", "--dark", "swapped.fits");
    assert_contains(expect_status(outcome, 2).err, "[60, 100], but frame.fits is [100, 60]");
    array_free(&frame);
    array_free(&dark);
}

static void subapertures_are_those_of_the_centroid_stage(void **state)
{
    (void)state;
    enum { ACROSS = 7, DOWN = 5, WIDTH = 48 };
    struct array frame = random_array(shape_2d(WIDTH, 36), 1),
                 corners = random_array(shape_2d(2, ACROSS * DOWN), 1);
    bool lit[ACROSS * DOWN];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(lit); i++) {
        size_t row = i / ACROSS;
        double x = corners.f64[2 * i] = 3 + 6.4 * (double)(i % ACROSS),
               y = corners.f64[2 * i + 1] = 1 + 6.4 * (double)row;
        lit[i] = i % 3 != 0;
        count += lit[i];
        frame.f64[(size_t)(y + 2) * WIDTH + (size_t)(x + 2)] += lit[i] ? 200 : 50;
    }
    must_save(&frame, "frame.fits", ELEMENT_F32);
    must_save(&corners, "corners.fits", ELEMENT_F32);
#define MASK "mask", "subapertures", "frame.fits", "valid.fits", "--size", "4"
    expect_status(run_aortc(MASK, "--corners", "corners.fits"), 0);
    assert_mask("valid.fits", shape_1d(COUNT_OF(lit)), lit);
    expect_status(run_aortc(MASK, "--grid", "7x5", "--origin", "3,1", "--pitch", "6.4"), 0);
    assert_mask("valid.fits", shape_2d(ACROSS, DOWN), lit);
    write_text(
        "ao.cfg",
        "input = { stream = \"wfs\"; };\n"
        "centroid = { grid = [7, 5]; size = 4; valid = \"valid.fits\"; output = \"s\"; };\n");
    assert_contains(expect_status(run_program(build_path("aortcd"), "--check", "ao.cfg"), 0).out,
                    textf("%zu slopes", 2 * count));
    assert_contains(expect_status(run_aortc(MASK, "--grid", "10"), 2).err, "need a frame of 40×40");
    assert_contains(expect_status(run_aortc(MASK, "--grid", "7x"), 2).err, "--grid: '7x'");
    assert_contains(expect_status(run_aortc(MASK), 2).err, "--grid or --corners");
    array_free(&frame);
    array_free(&corners);
}

/* Four arms, which miss the centre by `offset`. All lengths are in subapertures of 8 pixels. */
static void save_pupil_with_spider(double angle, double offset, double thickness, size_t dead)
{
    enum { SIDE = 160 };
    struct array frame = random_array(shape_2d(SIDE, SIDE), 1);
    for (size_t i = 0; i < frame.count; i++) {
        size_t column = i % SIDE, row = i / SIDE;
        double x = ((double)column - 79.5) / 8, y = ((double)row - 79.5) / 8;
        bool shaded = fabs((fabs(x) - offset) * sin(angle) - fabs(y) * cos(angle)) < thickness / 2;
        if (hypot(x, y) < 10 && hypot(x, y) > 2.75 && !shaded && row / 8 * 20 + column / 8 != dead)
            frame.f64[i] += 100;
    }
    save_and_free(frame, "frame.fits", ELEMENT_F32);
}

static void a_spider_s_shadow_is_not_dead(void **state)
{
    (void)state;
    const double spiders[][3] = {{M_PI / 4, 0, 0.6}, {0.9, 1.5, 0.7}, {0.6, 0, 1}, {0.7, 2, 0.9}};
    for (size_t i = 0; i < COUNT_OF(spiders); i++) {
        save_pupil_with_spider(spiders[i][0], spiders[i][1], spiders[i][2], 9 * 20 + 3);
        struct outcome outcome = run_aortc("mask", "subapertures", "frame.fits", "valid.fits",
                                           "--grid", "20", "--size", "8");
        assert_contains(expect_status(outcome, 0).out, "dead subapertures: 183 at (3, 9)\n");
    }
}

static void dead_actuators_are_named_and_those_beyond_the_pupil_are_not(void **state)
{
    (void)state;
    enum { WIDTH = 14, HEIGHT = 12, PIXELS = 200, PAIR = 5 * WIDTH + 4, ON_THE_RIM = WIDTH + 6 };
    struct array response = random_array(shape_2d(PIXELS, WIDTH * HEIGHT), 1);
    bool live[WIDTH * HEIGHT];
    for (size_t j = 0; j < COUNT_OF(live); j++) {
        double radius = radius_of(j, WIDTH, HEIGHT);
        bool dead = j == PAIR || j == PAIR + 1 || j == ON_THE_RIM;
        double level = dead || radius > 6.5 ? 0.03 : radius > 5 ? 0.2 : radius > 4 ? 0.6 : 1;
        live[j] = level > 0.3;
        for (size_t i = 0; i < PIXELS; i++)
            response.f64[j * PIXELS + i] *= i == 9 ? NAN : 1e-5 * level;
    }
    must_save(&response, "r.fits", ELEMENT_F32);
    struct outcome outcome =
        expect_status(run_aortc("mask", "actuators", "r.fits", "m.fits", "--size", "14x12"), 0);
    assert_mask("m.fits", shape_2d(WIDTH, HEIGHT), live);
    assert_contains(outcome.out, "dead actuators: 20 at (6, 1), 74 at (4, 5), 75 at (5, 5)\n");
    assert_contains(outcome.out, "\n . . # # X X # # # # # # . .\n");
    expect_status(run_aortc("mask", "actuators", "r.fits", "m.fits"), 0);
    assert_mask("m.fits", shape_1d(COUNT_OF(live)), live);
    outcome = run_aortc("mask", "actuators", "r.fits", "m.fits", "--size", "12x12");
    assert_contains(expect_status(outcome, 2).err, "the 168 actuators");

    struct array turned = random_array(shape_3d(WIDTH, HEIGHT, PIXELS), 1);
    for (size_t i = 0; i < response.count; i++)
        turned.f64[i % PIXELS * COUNT_OF(live) + i / PIXELS] = response.f64[i];
    must_save(&turned, "t.fits", ELEMENT_F32);
    json_t *report = expect_json(run_aortc("mask", "actuators", "t.fits", "m.fits", "--layout",
                                           "slice-per-output", "--json"));
    assert_mask("m.fits", shape_2d(WIDTH, HEIGHT), live);
    assert_true(json_number_at(report, "dead.1") == PAIR);
    json_decref(report);
    array_free(&response);
    array_free(&turned);
}

static void a_small_hole_is_an_obstruction_only_at_the_centre(void **state)
{
    (void)state;
    enum { SIDE = 10, PIXELS = 50 };
    struct array response = random_array(shape_2d(PIXELS, SIDE * SIDE), 1);
    for (size_t j = 0; j < SIDE * SIDE; j++) {
        double radius = radius_of(j, SIDE, SIDE);
        bool weak = radius < 1 || radius > 5 || j == 22 || j == 23;
        for (size_t i = 0; weak && i < PIXELS; i++)
            response.f64[j * PIXELS + i] *= 0.05;
    }
    must_save(&response, "r.fits", ELEMENT_F32);
    const char *report = expect_status(run_aortc("mask", "actuators", "r.fits", "m.fits"), 0).out;
    assert_contains(report, "\n # # # # . . # # # #\n");
    assert_contains(report, "dead actuators: 22 at (2, 2), 23 at (3, 2)\n");
    array_free(&response);
}

static void kalaos_response_gives_its_own_sensor_mask(void **state)
{
    (void)state;
    expect_status(run_aortc("mask", "pixels", data_path("instruments/kalao_respM.fits"), "m.fits"),
                  0);
    struct array found = must_load("m.fits"),
                 theirs = must_load(data_path("instruments/kalao_WFSmask.fits"));
    assert_true(array_error(&found, &theirs) == 0);
    array_free(&found);
    array_free(&theirs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(pixels_are_found_despite_bias_noise_and_bad_pixels),
        scratch_test(subapertures_are_those_of_the_centroid_stage),
        scratch_test(a_spider_s_shadow_is_not_dead),
        scratch_test(dead_actuators_are_named_and_those_beyond_the_pupil_are_not),
        scratch_test(a_small_hole_is_an_obstruction_only_at_the_centre),
        scratch_test(kalaos_response_gives_its_own_sensor_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
