/* The pipeline without streams or a daemon. */
#include <math.h>

#include "base/memory.h"
#include "lib/pipeline/pipeline.h"
#include "tests/support/daemon.h"
#include "tests/support/whole_path.h"

enum { WIDTH = 7, HEIGHT = 5, PIXELS = WIDTH * HEIGHT, MODES = 6, ACTUATORS = 12 };

#define RECONSTRUCT(more) \
    "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"]; output = \"y\"; " more "};"
#define PROJECT(more) \
    "project = {modes = \"shapes.fits\"; devices = [\"cpu\"]; output = \"dm\"; " more "};"

static struct generation *try_generation(const char *groups, const struct generation *previous,
                                         struct error *err)
{
    const char *text = textf("input = {stream = \"wfs\";}; %s", groups);
    struct settings *settings = settings_parse(text, strlen(text), "ao.cfg", err);
    assert_ok(settings, *err);
    struct array_set files = arrays_in_files(settings);
    struct arrays *arrays = arrays_load(settings, previous ? previous->arrays : NULL, &files, err);
    struct shape frame = shape_2d(WIDTH, HEIGHT);
    struct generation *generation =
        arrays ? generation_create(settings, arrays, &frame, previous, err) : NULL;
    arrays_release(arrays);
    settings_free(settings);
    return generation;
}

static struct pipeline *open_pipeline(const char *groups)
{
    struct error err, warning;
    struct generation *generation = try_generation(groups, NULL, &err);
    struct device_pool *pool = generation ? jobs_plan(generation, &err) : NULL;
    assert_ok(pool, err);
    struct pipeline *pipeline = pipeline_create(generation, pool, &warning, &err);
    assert_ok(pipeline, err);
    pipeline_warm_up(pipeline);
    return pipeline;
}

/* Returns a copy of the vector, or NULL if the frame gave none. */
static const float *run_frame(struct pipeline *pipeline, const float *frame, const char *name)
{
    pipeline_take(pipeline, 0, frame, ELEMENT_F32, NULL);
    pipeline_compute(pipeline, 0);
    pipeline_complete(pipeline);
    const struct vector *vector = generation_vector(pipeline_generation(pipeline), name);
    size_t count = shape_count(vector->shape);
    const float *values = vector_values(vector);
    if (values)
        values = memcpy(random_floats(count, 0, 0, 0), values, count * sizeof *values);
    pipeline_rest(pipeline);
    return values;
}

static float *save_random(const char *path, struct shape shape, unsigned seed)
{
    float *values = random_floats(shape_count(shape), -1, 1, seed);
    save_floats(path, shape, values);
    return values;
}

/* Keeps two pixels in three. */
static size_t save_mask(float mask[PIXELS])
{
    size_t kept = 0;
    for (size_t i = 0; i < PIXELS; i++) {
        mask[i] = i % 3 != 1;
        kept += i % 3 != 1;
    }
    save_floats("mask.fits", shape_2d(WIDTH, HEIGHT), mask);
    return kept;
}

/* y = (W·x/I − W·ρ + o)/ν, with ν over all the columns supplied. Row 2 is all zeros. */
static void check_extraction(struct shape shape, bool per_input, bool compact)
{
    float mask[PIXELS], flux = 40;
    size_t kept = save_mask(mask), columns = compact ? kept : PIXELS;
    size_t row_stride = per_input ? 1 : columns, column_stride = per_input ? MODES : 1;
    float *matrix = random_floats(columns * MODES, -1, 1, 1);
    for (size_t column = 0; column < columns; column++)
        matrix[2 * row_stride + column * column_stride] = 0;
    save_floats("w.fits", shape, matrix);
    save_floats("flux.fits", shape_1d(1), &flux);
    const float *reference = save_random("reference.fits", shape_2d(WIDTH, HEIGHT), 2);
    const float *offset = save_random("offset.fits", shape_1d(MODES), 3);
    const float *frame = random_floats(PIXELS, 0, 100, 4);

    double x[PIXELS] = {0}, y[MODES];
    for (size_t i = 0, at = 0; i < PIXELS; i++)
        if (mask[i] != 0)
            x[compact ? at++ : i] = (double)frame[i] / flux - reference[i];
    multiply_exactly(matrix, MODES, columns, row_stride, column_stride, x, y);
    for (size_t k = 0; k < MODES; k++) {
        double norm = 0;
        for (size_t column = 0; column < columns; column++)
            norm += pow(matrix[k * row_stride + column * column_stride], 2);
        y[k] = k == 2 ? 0 : (y[k] + offset[k]) / norm;
    }
    struct pipeline *pipeline = open_pipeline(
        "calibrate = {mask = \"mask.fits\"; flux = \"flux.fits\"; reference = "
        "\"reference.fits\";};" RECONSTRUCT("offset = \"offset.fits\"; normalize_modes = true;"));
    const float *got = run_frame(pipeline, frame, "reconstruct");
    assert_below(relative_error(got, y, MODES), 1e-6);
    assert_true(got[2] == 0);
    pipeline_free(pipeline);
}

static void mode_extraction_in_every_layout(void **state)
{
    (void)state;
    check_extraction(shape_3d(WIDTH, HEIGHT, MODES), false, false);
    check_extraction(shape_2d(PIXELS, MODES), false, false);
    check_extraction(shape_3d(3, 2, PIXELS), true, false);
    check_extraction(shape_2d(MODES, PIXELS), true, false);
    check_extraction(shape_2d(23, MODES), false, true);
    check_extraction(shape_2d(MODES, 23), true, true);
}

static void check_square(const char *groups, const char *vector, bool per_input)
{
    const float *matrix = save_random("w.fits", shape_2d(PIXELS, PIXELS), 1);
    save_floats("shapes.fits", shape_2d(PIXELS, PIXELS), matrix);
    const float *frame = random_floats(PIXELS, -1, 1, 2);
    double y[PIXELS];
    multiply_exactly(matrix, PIXELS, PIXELS, per_input ? 1 : PIXELS, per_input ? PIXELS : 1,
                     as_doubles(frame, PIXELS), y);
    struct pipeline *pipeline = open_pipeline(groups);
    assert_below(relative_error(run_frame(pipeline, frame, vector), y, PIXELS), 1e-6);
    pipeline_free(pipeline);
}

static void where_both_layouts_fit_each_stage_has_its_own(void **state)
{
    (void)state;
    check_square(RECONSTRUCT(""), "reconstruct", false);
    check_square(RECONSTRUCT("layout = \"slice-per-input\";"), "reconstruct", true);
    check_square(PROJECT(""), "project", true);
    check_square(PROJECT("layout = \"slice-per-output\";"), "project", false);
}

static void project_alone_adds_and_clips(void **state)
{
    (void)state;
    const float *shapes = save_random("shapes.fits", shape_3d(4, 3, PIXELS), 1);
    const float *offset = save_random("flat.fits", shape_2d(4, 3), 2);
    const float *frame = random_floats(PIXELS, -1, 1, 3);
    double map[ACTUATORS];
    multiply_exactly(shapes, ACTUATORS, PIXELS, 1, ACTUATORS, as_doubles(frame, PIXELS), map);
    uint64_t clipped = 0;
    for (size_t i = 0; i < ACTUATORS; i++) {
        map[i] = fmax(-1, fmin(2, map[i] + offset[i]));
        clipped += map[i] == -1 || map[i] == 2;
    }
    struct pipeline *pipeline =
        open_pipeline(PROJECT("offset = \"flat.fits\"; min = -1; max = 2;"));
    assert_below(relative_error(run_frame(pipeline, frame, "project"), map, ACTUATORS), 1e-6);
    struct pipeline_readings readings;
    pipeline_read(pipeline, &readings, random_floats(PIXELS, 0, 0, 0));
    assert_true(clipped > 0 && readings.parts[1].clipped == clipped);
    assert_true(shape_equal(generation_vector(pipeline_generation(pipeline), "project")->shape,
                            shape_2d(4, 3)));
    pipeline_free(pipeline);
}

static void slopes_feed_the_matrix(void **state)
{
    (void)state;
    float mask[PIXELS], frame[PIXELS] = {0};
    save_mask(mask);
    frame[0] = frame[WIDTH + 2] = 5;
    frame[1] = NAN; /* dropped */
    save_floats("w.fits", shape_2d(4, 1), (float[]){1, 10, 100, 1000});
    struct pipeline *pipeline =
        open_pipeline("calibrate = {mask = \"mask.fits\";};"
                      "centroid = {grid = [2, 1]; size = [2, 2];};" RECONSTRUCT(""));
    assert_true(run_frame(pipeline, frame, "reconstruct")[0] == -0.5F - 5 - 50 + 500);
    pipeline_free(pipeline);
}

static void expect_refusal(const char *groups, const char *cause)
{
    struct error err;
    assert_null(try_generation(groups, NULL, &err));
    assert_int_equal(err.kind, ERROR_INPUT);
    assert_contains(err.text, cause);
}

static void arrays_that_do_not_fit_are_named(void **state)
{
    (void)state;
    save_random("w.fits", shape_2d(MODES, PIXELS), 1);
    save_random("turned.fits", shape_2d(HEIGHT, WIDTH), 2);
    expect_refusal(RECONSTRUCT("layout = \"slice-per-output\";"), "layout = \"slice-per-input\"");
    expect_refusal("calibrate = {dark = \"turned.fits\";};" RECONSTRUCT(""), "calibrate.dark");
    expect_refusal(RECONSTRUCT("offset = \"turned.fits\";"), "reconstruct.offset");
    expect_refusal(RECONSTRUCT("") "control = {gain = [0.1, 0.2];};", "control.gain");
    save_floats("w.fits", shape_2d(PIXELS, 1), random_floats(PIXELS, 1e-25, 1e-24, 3));
    expect_refusal(RECONSTRUCT("normalize_modes = true;"), "rescale the matrix");
}

#define CLOSED_CHAIN(control) \
    RECONSTRUCT("") "control = {" control "};" PROJECT("min = -1e38; max = 1e38;")

static void a_new_gain_keeps_the_matrices_and_the_integrator(void **state)
{
    (void)state;
    save_random("w.fits", shape_2d(PIXELS, MODES), 1);
    save_random("shapes.fits", shape_2d(ACTUATORS, MODES), 2);
    struct pipeline *pipeline = open_pipeline(CLOSED_CHAIN("gain = 0.5; leak = 0;"));
    pipeline_signal(pipeline, EVENT_CLOSE);
    const float *frame = random_floats(PIXELS, -1, 1, 3);
    const float *before = run_frame(pipeline, frame, "control");

    struct error err;
    struct generation *old = pipeline_generation(pipeline);
    struct generation *next =
        try_generation(CLOSED_CHAIN("gain = 0.25; loop_gain = 2; mult = 1;"), old, &err);
    assert_ok(next && pipeline_prepare(pipeline, next, false, &err) == 0, err);
    for (const char *const *name = (const char *[]){"reconstruct", "project", NULL}; *name; name++)
        assert_ptr_equal(generation_part(next, *name)->jobs[0].multiply->weights,
                         generation_part(old, *name)->jobs[0].multiply->weights);
    assert_ptr_equal(pipeline_adopt(pipeline, next), old);
    generation_free(old);
    const float *after = run_frame(pipeline, frame, "control");
    for (size_t k = 0; k < MODES; k++)
        assert_true(after[k] == 2 * before[k] && after[k] != 0);
    pipeline_free(pipeline);
}

static void overflow_in_the_last_stage_leaves_the_integrator_alone(void **state)
{
    (void)state;
    save_floats("w.fits", shape_2d(PIXELS, MODES), random_floats(PIXELS * MODES, 1, 2, 1));
    save_floats("shapes.fits", shape_2d(ACTUATORS, MODES),
                random_floats(ACTUATORS * MODES, 1e9, 2e9, 2));
    struct pipeline *pipeline = open_pipeline(CLOSED_CHAIN("gain = 1; leak = 0;"));
    pipeline_signal(pipeline, EVENT_CLOSE);
    const float *before = run_frame(pipeline, random_floats(PIXELS, 0, 1, 3), "control");
    assert_null(run_frame(pipeline, random_floats(PIXELS, 1e30, 2e30, 4), "reconstruct"));
    assert_null(run_frame(pipeline, random_floats(PIXELS, 1e38, 2e38, 5), "reconstruct"));
    assert_memory_equal(run_frame(pipeline, random_floats(PIXELS, 0, 0, 0), "control"), before,
                        MODES * sizeof *before);
    pipeline_free(pipeline);
}

static void runs_must_be_unbroken_to_open_the_loop(void **state)
{
    (void)state;
    static const struct {
        enum loop_event event;
        enum open_reason then;
    } story[] = {
        {EVENT_LOW_FLUX, OPEN_SINCE_START},
        {EVENT_GOOD_FRAME, OPEN_SINCE_START},
        {EVENT_CLOSE, OPEN_NOT},
        {EVENT_REJECTED_FRAME, OPEN_NOT},
        {EVENT_SATURATED_FRAME, OPEN_NOT},
        {EVENT_GOOD_FRAME, OPEN_NOT},
        {EVENT_SATURATED_FRAME, OPEN_NOT},
        {EVENT_REJECTED_FRAME, OPEN_NOT},
        {EVENT_SATURATED_FRAME, OPEN_SATURATION},
        {EVENT_OPEN, OPEN_SATURATION},
        {EVENT_CLOSE, OPEN_NOT},
        {EVENT_REJECTED_FRAME, OPEN_NOT},
        {EVENT_CLOSE, OPEN_NOT},
        {EVENT_REJECTED_FRAME, OPEN_REJECTED_FRAMES},
        {EVENT_GOOD_FRAME, OPEN_REJECTED_FRAMES},
    };
    struct loop_state loop = {.open = OPEN_SINCE_START};
    for (size_t i = 0; i < COUNT_OF(story); i++) {
        loop = loop_state_next(loop, story[i].event,
                               &(struct loop_policy){.saturation_frames = 2, .max_rejected = 2});
        assert_int_equal(loop.open, story[i].then);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(mode_extraction_in_every_layout),
        scratch_test(where_both_layouts_fit_each_stage_has_its_own),
        scratch_test(project_alone_adds_and_clips),
        scratch_test(slopes_feed_the_matrix),
        scratch_test(arrays_that_do_not_fit_are_named),
        scratch_test(a_new_gain_keeps_the_matrices_and_the_integrator),
        scratch_test(overflow_in_the_last_stage_leaves_the_integrator_alone),
        cmocka_unit_test(runs_must_be_unbroken_to_open_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
