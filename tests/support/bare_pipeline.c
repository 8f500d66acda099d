#include "tests/support/bare_pipeline.h"

#include "tests/support/testing.h"

struct generation *bare_generation(const char *groups, struct shape frame,
                                   const struct generation *previous, struct error *err)
{
    const char *text =
        strstr(groups, "sensors =") ? groups : textf("input = {stream = \"wfs\";}; %s", groups);
    struct shape frames[SENSORS_MAX];
    for (size_t i = 0; i < SENSORS_MAX; i++)
        frames[i] = frame;
    struct settings *settings = settings_parse(text, strlen(text), "ao.cfg", err);
    if (!settings)
        return NULL;
    struct array_set files = arrays_in_files(settings);
    struct arrays *arrays = arrays_load(settings, previous ? previous->arrays : NULL, &files, err);
    struct generation *generation =
        arrays ? generation_create(settings, arrays, frames, previous, err) : NULL;
    arrays_release(arrays);
    settings_free(settings);
    return generation;
}

const char *bare_refusal(const char *groups, struct shape frame, const struct generation *previous)
{
    struct error err;
    if (bare_generation(groups, frame, previous, &err))
        fail_because("these settings were accepted: %s", groups);
    return textf("%s", err.text);
}

struct pipeline *bare_open(const char *groups, struct shape frame)
{
    struct error err, warning;
    struct generation *generation = bare_generation(groups, frame, NULL, &err);
    struct device_pool *pool = generation ? jobs_plan(generation, &err) : NULL;
    assert_ok(pool, err);
    struct pipeline *pipeline = pipeline_create(generation, pool, &warning, &err);
    assert_ok(pipeline, err);
    pipeline_warm_up(pipeline);
    return pipeline;
}

void bare_change(struct pipeline *pipeline, const char *groups)
{
    struct error err;
    const struct generation *now = pipeline_generation(pipeline);
    struct generation *next = bare_generation(groups, now->sensors[0].frame, now, &err);
    assert_ok(next && pipeline_prepare(pipeline, next, false, &err) == 0, err);
    struct generation *old = pipeline_adopt(pipeline, next);
    assert_non_null(old);
    generation_free(old);
}

enum verdict bare_frame(struct pipeline *pipeline, const void *pixels, enum element_type type,
                        const char *name, float *values)
{
    pipeline_take(pipeline, 0, pixels, type, NULL);
    enum verdict verdict = pipeline_compute(pipeline, 0);
    pipeline_complete(pipeline);
    const struct vector *vector = generation_vector(pipeline_generation(pipeline), name);
    const float *given = vector_values(vector);
    if (given)
        memcpy(values, given, shape_count(vector->shape) * sizeof *values);
    pipeline_rest(pipeline);
    return verdict;
}
