/* A camera that is overexposed, or whose shutter closes in a loop without normalize. */
#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/bare_pipeline.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

enum { PIXELS = 100, BIAS = 100, LIGHT = 1000 };

static struct random noise;

static void save_level(const char *file, float even, float odd)
{
    float values[PIXELS];
    for (size_t i = 0; i < PIXELS; i++)
        values[i] = i % 2 ? odd : even;
    save_floats(file, shape_1d(PIXELS), values);
}

/* The first `hot` pixels read `full`, and the others `level` with a little noise. */
static enum verdict expose(struct pipeline *pipeline, uint16_t level, size_t hot, uint16_t full)
{
    uint16_t pixels[PIXELS];
    for (size_t i = 0; i < PIXELS; i++)
        pixels[i] = i < hot ? full : (uint16_t)(level - 3 + random_below(&noise, 7));
    return bare_frame(pipeline, pixels, ELEMENT_U16, "control", (float[1]){0});
}

/* The guard is off, so that no sudden change counts as a wild frame. */
static struct pipeline *closed_on_light(const char *calibrate)
{
    save_level("w.fits", 1e-5F, -1e-5F);
    save_level("dark.fits", BIAS, BIAS);
    save_level("light.fits", LIGHT, LIGHT);
    struct pipeline *pipeline =
        bare_open(textf("%s reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};"
                        "control = {gain = 0.3; runaway_guard = false;};",
                        calibrate),
                  shape_1d(PIXELS));
    for (int i = 0; i < 40; i++) {
        if (i == 20)
            pipeline_signal(pipeline, EVENT_CLOSE);
        assert_int_equal(expose(pipeline, BIAS + LIGHT, 0, 0), VERDICT_GOOD);
    }
    return pipeline;
}

static void over_a_quarter_of_full_pixels_reject_a_closed_loops_frame(void **state)
{
    (void)state;
    save_level("mask.fits", 1, 0);
    const struct {
        const char *calibrate;
        uint16_t full;
        size_t most; /* of the first pixels, kept or not */
    } cameras[] = {{"", UINT16_MAX, 25},
                   {"calibrate = {dark = \"dark.fits\"; saturation = 4095;};", 4095, 25},
                   {"calibrate = {mask = \"mask.fits\"; normalize = true;};", UINT16_MAX, 24}};
    for (size_t i = 0; i < COUNT_OF(cameras); i++) {
        struct pipeline *pipeline = closed_on_light(cameras[i].calibrate);
        uint16_t full = cameras[i].full;
        assert_int_equal(expose(pipeline, LIGHT, PIXELS, full - 1), VERDICT_GOOD);
        assert_int_equal(expose(pipeline, LIGHT, cameras[i].most, full), VERDICT_GOOD);
        for (int frame = 0; frame < 100; frame++)
            assert_int_equal(expose(pipeline, LIGHT, cameras[i].most + 1, full), VERDICT_SATURATED);
        assert_int_equal(pipeline_open_reason(pipeline), OPEN_REJECTED_FRAMES);
        assert_int_equal(expose(pipeline, LIGHT, PIXELS, full), VERDICT_GOOD);
        pipeline_free(pipeline);
    }
}

static void a_closed_shutter_is_dark_without_normalize(void **state)
{
    (void)state;
    for (int has_dark = 0; has_dark < 2; has_dark++) {
        struct pipeline *pipeline =
            closed_on_light(textf("calibrate = {reference = \"light.fits\"; %s};",
                                  has_dark ? "dark = \"dark.fits\";" : ""));
        assert_int_equal(expose(pipeline, LIGHT / 2, 0, 0), VERDICT_GOOD);
        for (int frame = 0; frame < 100; frame++)
            assert_int_equal(expose(pipeline, has_dark ? BIAS : 3, 0, 0), VERDICT_DARK);
        assert_int_equal(pipeline_open_reason(pipeline), OPEN_REJECTED_FRAMES);
        assert_false(pipeline_is_zeroing(pipeline));
        pipeline_free(pipeline);
    }
}

static void slopes_that_sum_to_nothing_are_not_dark(void **state)
{
    (void)state;
    save_level("slopes.fits", 30, -10);
    struct pipeline *pipeline = closed_on_light("calibrate = {reference = \"slopes.fits\";};");
    assert_int_equal(expose(pipeline, 0, PIXELS, 0), VERDICT_GOOD);
    pipeline_free(pipeline);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(over_a_quarter_of_full_pixels_reject_a_closed_loops_frame),
        scratch_test(a_closed_shutter_is_dark_without_normalize),
        scratch_test(slopes_that_sum_to_nothing_are_not_dark),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
