/*
 * Clouds, fades and shutters in a loop that is really closed: the frames show what the mirror does,
 * with photon and read noise, and every setting that judges the light has its default.
 */
#include <math.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/bare_pipeline.h"
#include "tests/support/daemon.h"

enum {
    SIDE = 32,
    PIXELS = SIDE * SIDE,
    WINDOW = 4,
    SPOTS = PIXELS / (WINDOW * WINDOW),
    BIAS = 100
};
static const double READ_NOISE = 2, TILT = 0.3, BRIGHT = 5e5;

#define DARK "calibrate = {dark = \"dark.fits\";"
#define NORMALIZE "normalize = true; reference = \"reference.fits\";"
#define PIXEL_MATRIX "}; reconstruct = {matrix = \"pixels.fits\";};"
#define CENTROID(more) \
    "}; centroid = {grid = 8; size = 4; " more "}; reconstruct = {matrix = \"slopes.fits\";};"
#define CONTROL "control = {gain = 0.3; leak = 0; output = \"dm\";};"

static const char *const sensors[] = {
    DARK NORMALIZE PIXEL_MATRIX CONTROL,           DARK CENTROID("") CONTROL,
    DARK CENTROID("threshold = 5;") CONTROL,       DARK CENTROID("brightest = 6;") CONTROL,
    DARK "normalize = true;" CENTROID("") CONTROL,
};

struct bench {
    struct pipeline *pipeline;
    struct random random;
    float command; /* the one mode, which tilts every spot */
};

static double lever(size_t pixel)
{
    return (double)(pixel % WINDOW) - 1.5;
}

/* Each window has a spot of 2×2 pixels, whose centre of gravity is the tilt. */
static double share_of(size_t pixel, double tilt)
{
    bool inside = fabs(lever(pixel)) < 1 && fabs(lever(pixel / SIDE)) < 1;
    return inside ? (1 + 4 * lever(pixel) * fmax(-0.5, fmin(tilt, 0.5))) / (4 * SPOTS) : 0;
}

static void save_arrays(void)
{
    float dark[PIXELS], reference[PIXELS], by_pixel[PIXELS], by_slope[2 * SPOTS] = {0};
    for (size_t i = 0; i < PIXELS; i++) {
        dark[i] = BIAS;
        reference[i] = (float)share_of(i, 0);
        by_pixel[i] = reference[i] > 0 ? (float)lever(i) : 0;
        by_slope[i % SPOTS] = 1.0F / SPOTS;
    }
    save_floats("dark.fits", shape_1d(PIXELS), dark);
    save_floats("reference.fits", shape_1d(PIXELS), reference);
    save_floats("pixels.fits", shape_2d(PIXELS, 1), by_pixel);
    save_floats("slopes.fits", shape_2d(2 * SPOTS, 1), by_slope);
}

static struct bench open_bench(const char *settings)
{
    save_arrays();
    return (struct bench){bare_open(settings, shape_2d(SIDE, SIDE)), .random = {7}};
}

static void expose(struct bench *bench, double flux, uint16_t frame[PIXELS])
{
    for (size_t i = 0; i < PIXELS; i++) {
        double photons = flux * share_of(i, TILT + bench->command);
        double noise = sqrt(READ_NOISE * READ_NOISE + photons) * random_normal(&bench->random);
        frame[i] = (uint16_t)fmin(round(BIAS + photons + noise), UINT16_MAX);
    }
}

static enum verdict step(struct bench *bench, double flux)
{
    uint16_t frame[PIXELS];
    expose(bench, flux, frame);
    return bare_frame(bench->pipeline, frame, ELEMENT_U16, "control", &bench->command);
}

/* Returns how many of the frames were good. */
static int play(struct bench *bench, int frames, double flux)
{
    int good = 0;
    for (int i = 0; i < frames; i++)
        good += step(bench, flux) == VERDICT_GOOD;
    return good;
}

static bool is_closed(const struct bench *bench)
{
    return pipeline_open_reason(bench->pipeline) == OPEN_NOT;
}

static bool sees_no_light(const struct bench *bench)
{
    return pipeline_dark_sensor(bench->pipeline);
}

static void close_on(struct bench *bench, double flux)
{
    play(bench, 10, flux);
    assert_false(sees_no_light(bench));
    pipeline_signal(bench->pipeline, EVENT_CLOSE);
    assert_int_equal(play(bench, 40, flux), 40);
    assert_below(fabs(bench->command + TILT), 0.05);
}

static void a_short_cloud_is_held_through_and_a_long_one_opens_the_loop(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sensors); i++) {
        struct bench bench = open_bench(sensors[i]);
        close_on(&bench, BRIGHT);
        assert_int_equal(play(&bench, 20, BRIGHT / 8), 20);
        assert_int_equal(play(&bench, 40, BRIGHT / 20), 0);
        assert_int_equal(play(&bench, 40, 0), 0);
        assert_int_equal(play(&bench, 10, BRIGHT), 10);
        float held = bench.command;
        assert_int_equal(play(&bench, 99, 0), 0);
        assert_true(is_closed(&bench));
        step(&bench, 0);
        assert_int_equal(pipeline_open_reason(bench.pipeline), OPEN_REJECTED_FRAMES);
        assert_true(bench.command == held && sees_no_light(&bench));
        pipeline_free(bench.pipeline);
    }
}

static void a_lasting_drop_is_recovered_from_by_closing_again(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sensors); i++) {
        struct bench bench = open_bench(sensors[i]);
        close_on(&bench, BRIGHT);
        assert_int_equal(play(&bench, 100, BRIGHT / 30), 0);
        assert_false(is_closed(&bench));
        pipeline_signal(bench.pipeline, EVENT_CLOSE);
        assert_int_equal(play(&bench, 20, BRIGHT / 30), 20);
        pipeline_free(bench.pipeline);
    }
}

static void a_slow_fade_is_followed_but_not_into_the_noise(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sensors); i++) {
        struct bench bench = open_bench(sensors[i]);
        double flux = BRIGHT / 20, faintest = flux;
        close_on(&bench, flux);
        while (is_closed(&bench) && flux > 1) {
            flux *= 0.997;
            faintest = step(&bench, flux) == VERDICT_GOOD ? flux : faintest;
        }
        assert_false(is_closed(&bench));
        /* The noise of a frame's sum is 64. */
        assert_in_range(faintest, 64, 1000);
        assert_below(fabs(bench.command + TILT), 0.25);
        pipeline_free(bench.pipeline);
    }
}

static void one_flash_does_not_blind_the_loop(void **state)
{
    (void)state;
    struct bench bench = open_bench(sensors[0]);
    pipeline_signal(bench.pipeline, EVENT_CLOSE);
    assert_int_equal(play(&bench, 2, 1e4) + play(&bench, 1, 1e7) + play(&bench, 20, 1e4), 23);
    pipeline_free(bench.pipeline);
}

static void noise_is_no_command_even_with_no_history(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sensors); i++) {
        struct bench bench = open_bench(sensors[i]);
        pipeline_signal(bench.pipeline, EVENT_CLOSE);
        assert_int_equal(play(&bench, 100, 0), 0);
        assert_true(!is_closed(&bench) && bench.command == 0);
        /* Closing is refused for as long as the shutter is shut, and no longer. */
        for (int frame = 0; frame < 200; frame++) {
            step(&bench, 0);
            assert_true(sees_no_light(&bench));
        }
        close_on(&bench, BRIGHT);
        pipeline_free(bench.pipeline);
    }
}

/* Four pixels are all above their dark in one frame out of sixteen. */
static void a_quad_cell_knows_its_noise_from_frame_to_frame(void **state)
{
    (void)state;
    save_floats("w.fits", shape_2d(4, 1), (const float[]){1, -1, 1, -1});
    struct bench bench = {
        bare_open("calibrate = {normalize = true;}; reconstruct = {matrix = \"w.fits\";};" CONTROL,
                  shape_2d(2, 2)),
        .random = {8}};
    int commands = 0;
    for (int i = 0; i < 132; i++) {
        float frame[4];
        for (size_t pixel = 0; pixel < COUNT_OF(frame); pixel++)
            frame[pixel] = (float)random_normal(&bench.random);
        if (i == 32) {
            assert_true(sees_no_light(&bench));
            pipeline_signal(bench.pipeline, EVENT_CLOSE);
        }
        enum verdict verdict =
            bare_frame(bench.pipeline, frame, ELEMENT_F32, "control", &bench.command);
        commands += i >= 32 && verdict == VERDICT_GOOD;
    }
    assert_int_equal(commands, 0);
    pipeline_free(bench.pipeline);
}

/* In each of these the frame's plain sum tells nothing. */
static void faint_spots_are_not_taken_for_noise(void **state)
{
    (void)state;
    static const struct {
        const char *settings;
        double background, spot;
        size_t spots;
    } cases[] = {
        {DARK CENTROID("threshold = 10;") CONTROL, 0, 30, 1},
        {DARK CENTROID("brightest = 1;") CONTROL, 0, 30, 1},
        {DARK CENTROID("") CONTROL, -2, 8, SPOTS}, /* a threshold that was added to the dark */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bench bench = open_bench(cases[i].settings);
        pipeline_signal(bench.pipeline, EVENT_CLOSE);
        for (int count = 0; count < 50; count++) {
            float frame[PIXELS];
            for (size_t at = 0; at < PIXELS; at++) {
                size_t window = at / SIDE / WINDOW * (SIDE / WINDOW) + at % SIDE / WINDOW;
                bool lit = share_of(at, 0) > 0 && window < cases[i].spots;
                frame[at] = (float)(BIAS + cases[i].background + (lit ? cases[i].spot : 0) +
                                    READ_NOISE * random_normal(&bench.random));
            }
            assert_int_equal(
                bare_frame(bench.pipeline, frame, ELEMENT_F32, "control", &bench.command),
                VERDICT_GOOD);
        }
        assert_false(sees_no_light(&bench));
        pipeline_free(bench.pipeline);
    }
}

static void a_share_of_0_switches_it_off(void **state)
{
    (void)state;
    struct bench bench = open_bench(DARK "min_flux_share = 0;" CENTROID("") CONTROL);
    close_on(&bench, BRIGHT);
    assert_int_equal(play(&bench, 20, 0), 20);
    assert_false(sees_no_light(&bench));
    pipeline_free(bench.pipeline);
}

static void too_few_spots_make_a_frame_dark(void **state)
{
    (void)state;
    struct pipeline *pipeline =
        bare_open("centroid = {grid = [3, 1]; size = 1; min_spots = 2;};", shape_2d(3, 1));
    for (int lit = 3; lit >= 0; lit--) {
        float frame[3] = {lit > 0, lit > 1, lit > 2}, slopes[6];
        assert_int_equal(bare_frame(pipeline, frame, ELEMENT_F32, "centroid", slopes),
                         lit >= 2 ? VERDICT_GOOD : VERDICT_DARK);
        struct pipeline_readings readings;
        pipeline_read(pipeline, &readings, slopes);
        assert_int_equal(readings.parts[1].empty_subapertures, 3 - lit);
    }
    pipeline_free(pipeline);
}

static void the_mirror_holds_for_min_flux_frames(void **state)
{
    (void)state;
    struct bench bench =
        open_bench(DARK NORMALIZE "min_flux = 2e5; min_flux_frames = 150;" PIXEL_MATRIX CONTROL);
    close_on(&bench, BRIGHT);
    for (int cloud = 0; cloud < 2; cloud++) {
        assert_int_equal(play(&bench, 1, BRIGHT), 1);
        for (int i = 0; i < 149; i++)
            assert_int_equal(step(&bench, 1e5), VERDICT_FAINT);
        assert_true(is_closed(&bench));
    }
    assert_int_equal(step(&bench, 1e5), VERDICT_LOW_FLUX);
    assert_int_equal(pipeline_open_reason(bench.pipeline), OPEN_LOW_FLUX);
    pipeline_free(bench.pipeline);
}

static void the_history_outlasts_a_change_and_a_replay(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2; i++) {
        struct bench bench = open_bench(sensors[i]), twin = open_bench(sensors[i]);
        close_on(&bench, BRIGHT);
        bare_change(bench.pipeline, sensors[i]);
        size_t size = saved_state_size(pipeline_generation(bench.pipeline));
        float *saved = must_alloc(size, sizeof *saved);
        pipeline_save(bench.pipeline, saved);
        pipeline_restore(twin.pipeline, saved);
        twin.random = bench.random;
        twin.command = bench.command;
        /* The flux falls through the limit, which is falling too. */
        int good = 0;
        for (int frame = 0; frame < 100; frame++) {
            double flux = BRIGHT * 0.3 * pow(0.95, frame);
            enum verdict verdict = step(&bench, flux);
            assert_int_equal(step(&twin, flux), verdict);
            good += verdict == VERDICT_GOOD;
        }
        assert_in_range(good, 10, 90);
        free(saved);
        pipeline_free(bench.pipeline);
        pipeline_free(twin.pipeline);
    }
}

static void another_scale_is_no_cloud(void **state)
{
    (void)state;
    struct bench bench = open_bench(sensors[1]);
    close_on(&bench, BRIGHT);
    bare_change(bench.pipeline, DARK "scale = 0.001;" CENTROID("") CONTROL);
    assert_int_equal(play(&bench, 10, BRIGHT), 10);
    pipeline_free(bench.pipeline);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_short_cloud_is_held_through_and_a_long_one_opens_the_loop),
        scratch_test(a_lasting_drop_is_recovered_from_by_closing_again),
        scratch_test(a_slow_fade_is_followed_but_not_into_the_noise),
        scratch_test(one_flash_does_not_blind_the_loop),
        scratch_test(noise_is_no_command_even_with_no_history),
        scratch_test(a_quad_cell_knows_its_noise_from_frame_to_frame),
        scratch_test(faint_spots_are_not_taken_for_noise),
        scratch_test(a_share_of_0_switches_it_off),
        scratch_test(too_few_spots_make_a_frame_dark),
        scratch_test(the_mirror_holds_for_min_flux_frames),
        scratch_test(the_history_outlasts_a_change_and_a_replay),
        scratch_test(another_scale_is_no_cloud),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
