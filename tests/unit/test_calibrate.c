#include <math.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "lib/stages/calibration.h"
#include "tests/support/daemon.h"
#include "tests/support/each_isa.h"
#include "tests/support/testing.h"
#include "tests/support/whole_path.h"
#include "tools/bench/daemon_process.h"

static const struct calibrate_settings plain = {.min_flux = NAN, .scale = 1, .reference_scale = 1};

struct problem {
    struct calibrate_settings settings;
    struct calibration_setup setup;
    enum element_type type;
    const void *frame;
};

static struct calibration *create(const struct problem *problem)
{
    struct error err;
    struct calibration *calibration = calibration_create(&problem->settings, &problem->setup, &err);
    assert_ok(calibration, err);
    return calibration;
}

/* x and the raw pixels have no room to spare, so that a sanitizer sees a store beyond them. */
static void run(const void *argument, float *image)
{
    const struct problem *problem = argument;
    struct calibration *calibration = create(problem);
    size_t pixels = problem->setup.pixels, bytes = calibration->pixels.length * sizeof(float);
    void *x[2], *raw[2] = {[PAST_CACHE] = must_alloc(pixels, element_size(problem->type))};
    calibration_set_flux(calibration, 250);
    for (enum route route = INTO_CACHE; route <= PAST_CACHE; route++) {
        assert_int_equal(posix_memalign(&x[route], CACHE_LINE, bytes), 0);
        assert_int_equal(
            calibration_run(calibration,
                            (struct pixel_source){problem->frame, problem->type, raw[route]},
                            x[route], route),
            VERDICT_GOOD);
    }
    assert_memory_equal(x[PAST_CACHE], x[INTO_CACHE], bytes);
    assert_memory_equal(raw[PAST_CACHE], problem->frame, pixels * element_size(problem->type));
    memset(image, 0, pixels * sizeof *image);
    memmove(image, pixels_spread(&calibration->pixels, x[INTO_CACHE], image),
            pixels * sizeof *image);
    free(raw[PAST_CACHE]);
    free(x[INTO_CACHE]);
    free(x[PAST_CACHE]);
    calibration_free(calibration);
}

static double *expect(const struct problem *problem, const float *frame)
{
    const struct calibration_setup *setup = &problem->setup;
    const struct calibrate_settings *settings = &problem->settings;
    double *x = as_doubles(frame, setup->pixels), sum = 0;
    for (size_t i = 0; i < setup->pixels; i++) {
        x[i] = (x[i] - (setup->dark ? setup->dark[i] : 0)) * (setup->flat ? setup->flat[i] : 1) *
               (setup->mask ? setup->mask[i] : 1);
        sum += x[i];
    }
    double flux = settings->normalize ? sum + settings->flux_floor : settings->flux ? 250 : 1;
    for (size_t i = 0; i < setup->pixels; i++) {
        x[i] *= settings->scale / flux;
        if (setup->reference && !(setup->mask && setup->mask[i] == 0))
            x[i] -= settings->reference_scale * setup->reference[i];
    }
    return x;
}

/* Each bit of `features` switches one thing on. */
static void check_features(size_t pixels, enum element_type type, unsigned features)
{
    float *mask = random_floats(pixels, 0, 1, 1), *frame = random_floats(pixels, 20, 120, 2);
    for (size_t i = 0; i < pixels; i++) {
        mask[i] = i > 0 && mask[i] < 0.3F ? 0 : features & 64 ? mask[i] : 1;
        frame[i] = roundf(frame[i]);
    }
    void *raw = must_alloc(pixels, element_size(type));
    elements_convert(raw, type, frame, ELEMENT_F32, pixels);
    struct problem problem = {plain,
                              {pixels, features & 1 ? random_floats(pixels, 0, 10, 3) : NULL,
                               features & 2 ? random_floats(pixels, 0.5, 2, 4) : NULL,
                               features & 4 ? mask : NULL,
                               features & 8 ? random_floats(pixels, -1e-3, 0, 5) : NULL,
                               features & 16, .name = "calibrate"},
                              type,
                              raw};
    if (features & 32)
        problem.settings = (struct calibrate_settings){
            .normalize = true, .flux_floor = 30, .min_flux = 1, .scale = 2.5, .reference_scale = 3};
    else if (features & 64)
        problem.settings.flux = "stream:flux";
    float *image = must_alloc(pixels, sizeof *image);
    compute_on_each_isa(run, &problem, image, pixels);
    assert_below(relative_error(image, expect(&problem, frame), pixels), 4e-7);
    free(image);
    free(raw);
}

static void every_combination_matches_float64(void **state)
{
    (void)state;
    static const size_t sizes[] = {1, 31, 32, 97, 2048 + 45};
    for (unsigned features = 0; features < 128; features++)
        for (size_t i = 0; i < COUNT_OF(sizes); i++)
            check_features(sizes[i], i % 2 == features % 3 ? ELEMENT_F32 : ELEMENT_U16, features);
}

static void every_real_type_is_read(void **state)
{
    (void)state;
    for (enum element_type type = ELEMENT_U8; type <= ELEMENT_F16; type++) {
        if (element_is_real(type)) {
            check_features(2048 + 45, type, 0);
            check_features(2048 + 45, type, 63);
        }
    }
}

static void the_ends_of_16_bits_keep_their_sign(void **state)
{
    (void)state;
    uint16_t bits[64];
    float x[64];
    memset(bits, 0xff, sizeof bits);
    compute_on_each_isa(run, &(struct problem){plain, {.pixels = 64}, ELEMENT_U16, bits}, x, 64);
    assert_true(x[0] == 65535 && x[63] == 65535);
    compute_on_each_isa(run, &(struct problem){plain, {.pixels = 64}, ELEMENT_I16, bits}, x, 64);
    assert_true(x[0] == -1 && x[63] == -1);
}

static void the_flux_of_a_large_frame_is_accurate(void **state)
{
    (void)state;
    check_features(1 << 20, ELEMENT_F32, 1 | 32);
}

enum { PIXELS = 77 };

/* Gives how many frames had an x that their raw pixels do not explain. */
static void count_unexplained(const void *argument, float *count)
{
    const struct problem *problem = argument;
    struct calibration *calibration = create(problem);
    *count = 0;
    for (int i = 0; i < 50000; i++) {
        float raw[PIXELS], x[PIXELS], expected[PIXELS];
        calibration_run(calibration, (struct pixel_source){problem->frame, problem->type, raw}, x,
                        INTO_CACHE);
        elements_convert(expected, ELEMENT_F32, raw, problem->type, PIXELS);
        bool differs = false;
        for (size_t at = 0; at < PIXELS; at++)
            differs |= x[at] != expected[at];
        *count += differs;
    }
    calibration_free(calibration);
}

static void the_raw_pixels_are_those_used_while_the_camera_writes(void **state)
{
    (void)state;
    static const enum element_type types[] = {ELEMENT_U8, ELEMENT_U16, ELEMENT_I32, ELEMENT_F32};
    size_t bytes = PIXELS * sizeof(float);
    void *frame = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(frame != MAP_FAILED);
    struct error err;
    pid_t camera = child_fork(&err);
    if (camera == 0) {
        /* Each word's low byte only, so that as floats they stay finite. */
        for (size_t i = 0;; i++)
            ((volatile uint8_t *)frame)[i * 4 % bytes] = (uint8_t)i;
    }
    assert_ok(camera > 0, err);
    await(*(volatile uint8_t *)frame != 0);
    float counts[COUNT_OF(types)];
    for (size_t i = 0; i < COUNT_OF(types); i++)
        compute_on_each_isa(count_unexplained,
                            &(struct problem){plain, {.pixels = PIXELS}, types[i], frame},
                            &counts[i], 1);
    kill(camera, SIGKILL);
    waitpid(camera, NULL, 0);
    munmap(frame, bytes);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        assert_int_equal(counts[i], 0);
}

/* One verdict for each place of the bad value, as floats. */
static void judge_each_pixel(const void *argument, float *verdicts)
{
    const struct problem *problem = argument;
    struct calibration *calibration = create(problem);
    for (size_t bad = 0; bad < PIXELS; bad++) {
        float *frame = random_floats(PIXELS, 1, 2, 6), x[PIXELS];
        frame[bad] = *(const float *)problem->frame;
        verdicts[bad] = (float)calibration_run(
            calibration, (struct pixel_source){frame, ELEMENT_F32, NULL}, x, INTO_CACHE);
    }
    calibration_free(calibration);
}

static void only_kept_pixels_must_be_finite(void **state)
{
    (void)state;
    static const float bad[] = {NAN, INFINITY, -INFINITY};
    float mask[PIXELS], dark[PIXELS], verdicts[PIXELS];
    for (size_t i = 0; i < PIXELS; i++) {
        mask[i] = i % 3 > 0;
        dark[i] = mask[i] ? 0 : NAN;
    }
    for (size_t i = 0; i < 4 * COUNT_OF(bad); i++) {
        struct problem problem = {plain, {.pixels = PIXELS}, ELEMENT_F32, &bad[i / 4]};
        if (i % 4 > 0)
            problem.setup = (struct calibration_setup){
                PIXELS, dark, NULL, mask, dark, i % 4 == 1, .name = "calibrate"};
        problem.settings.normalize = i % 4 == 3;
        compute_on_each_isa(judge_each_pixel, &problem, verdicts, PIXELS);
        for (size_t at = 0; at < PIXELS; at++)
            assert_int_equal(verdicts[at],
                             i % 4 > 0 && !mask[at] ? VERDICT_GOOD : VERDICT_NOT_FINITE);
    }
}

static void count_saturated(const void *argument, float *count)
{
    const struct problem *problem = argument;
    struct calibration *calibration = create(problem);
    float x[PIXELS];
    for (int frame = 0; frame < 2; frame++)
        calibration_run(calibration, (struct pixel_source){problem->frame, problem->type, NULL}, x,
                        INTO_CACHE);
    *count = (float)calibration->saturated;
    calibration_free(calibration);
}

static void the_kept_pixels_that_are_full_are_counted(void **state)
{
    (void)state;
    static const struct {
        enum element_type type;
        float setting, level, expected;
    } cases[] = {{ELEMENT_U8, 0, 255, 26},      {ELEMENT_I16, 0, 32767, 26},
                 {ELEMENT_U16, 0, 65535, 26},   {ELEMENT_I8, 0, 127, 26},
                 {ELEMENT_U16, 4095, 4095, 26}, {ELEMENT_U16, 0, 4095, 0},
                 {ELEMENT_F32, 1000, 1000, 26}, {ELEMENT_F32, 0, 1e30F, 0}};
    float mask[PIXELS], values[PIXELS], frame[PIXELS], count;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t at = 0; at < PIXELS; at++) {
            mask[at] = at % 3 != 2;
            values[at] = cases[i].level - (float)(at % 2);
        }
        elements_convert(frame, cases[i].type, values, ELEMENT_F32, PIXELS);
        struct calibration_setup setup = {PIXELS, .mask = mask, .pack = i % 2,
                                          .saturation = cases[i].setting};
        compute_on_each_isa(count_saturated, &(struct problem){plain, setup, cases[i].type, frame},
                            &count, 1);
        assert_true(count == cases[i].expected);
    }
}

static enum verdict judge(struct calibrate_settings settings, float level, float flux)
{
    float frame[4] = {level, level, level, level}, x[4];
    struct calibration *calibration = create(&(struct problem){settings, .setup = {.pixels = 4}});
    calibration_set_flux(calibration, flux);
    enum verdict verdict = calibration_run(
        calibration, (struct pixel_source){frame, ELEMENT_F32, NULL}, x, INTO_CACHE);
    calibration_free(calibration);
    return verdict;
}

static void dark_frames_are_rejected(void **state)
{
    (void)state;
    struct calibrate_settings settings = plain;
    assert_int_equal(judge(settings, 0, 0), VERDICT_GOOD);
    settings.flux = "stream:flux";
    assert_int_equal(judge(settings, 1, 0), VERDICT_NO_LIGHT);
    assert_int_equal(judge(settings, 1e30F, 1e-30F), VERDICT_NOT_FINITE);
    settings.normalize = true;
    settings.flux_floor = 10;
    assert_int_equal(judge(settings, 0, 5), VERDICT_NO_LIGHT);
    assert_int_equal(judge(settings, -1, 5), VERDICT_NO_LIGHT);
    settings.min_flux = 8;
    assert_int_equal(judge(settings, 1.9F, 0), VERDICT_LOW_FLUX);
    assert_int_equal(judge(settings, 2, 0), VERDICT_GOOD);
}

static void bad_arrays_are_named(void **state)
{
    (void)state;
    const float zeros[2] = {0}, broken[2] = {1, NAN};
    struct error err;
    assert_null(calibration_create(
        &plain, &(struct calibration_setup){2, .mask = zeros, .name = "calibrate"}, &err));
    assert_contains(err.text, "keeps no pixel");
    assert_null(calibration_create(
        &plain, &(struct calibration_setup){2, .flat = broken, .name = "calibrate"}, &err));
    assert_contains(err.text, "calibrate.flat: pixel 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combination_matches_float64),
        cmocka_unit_test(every_real_type_is_read),
        cmocka_unit_test(the_ends_of_16_bits_keep_their_sign),
        cmocka_unit_test(the_flux_of_a_large_frame_is_accurate),
        cmocka_unit_test(the_raw_pixels_are_those_used_while_the_camera_writes),
        cmocka_unit_test(only_kept_pixels_must_be_finite),
        cmocka_unit_test(the_kept_pixels_that_are_full_are_counted),
        cmocka_unit_test(dark_frames_are_rejected),
        cmocka_unit_test(bad_arrays_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
