#include "lib/part/part.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/settings/per_mode.h"

/* Relative to the largest value. */
static const float MIRROR_TOLERANCE = 1e-4F;

struct vector_form whole_form(struct shape shape)
{
    return (struct vector_form){shape, shape_count(shape), .most = shape_count(shape)};
}

void part_set_output(struct part *part, struct shape shape)
{
    part->shapes[0] = shape;
    part->form = whole_form(shape);
}

size_t part_add_state(struct part *part, const char *name, size_t size)
{
    assert(part->added_state_count < PART_ADDED_STATES_MAX);
    part->added_states[part->added_state_count++] = (struct added_state){name, size};
    part->state_size += size;
    return part->state_size - size;
}

void part_add_job(struct part *part, struct job job)
{
    assert(part->job_count < PART_JOBS_MAX);
    job.part = part;
    part->jobs[part->job_count++] = job;
}

const struct named_array *part_array(const struct part_setup *setup, const char *option)
{
    for (size_t i = 0; i < setup->array_count; i++)
        if (strcmp(setup->arrays[i].option->name, option) == 0)
            return &setup->arrays[i];
    abort(); /* the part asks for an option that it has not declared */
}

const float *part_values(const struct part_setup *setup, const char *option)
{
    const struct held_array *held = part_array(setup, option)->held;
    return held ? held->array.f32 : NULL;
}

int part_check_shape(const struct part_setup *setup, const char *option, struct shape wanted,
                     const char *of_what, struct error *err)
{
    const struct named_array *array = part_array(setup, option);
    if (!array->held)
        return 0;
    struct shape shape = array->held->array.shape;
    if (shape_is_image(shape) && shape_is_image(wanted) ? shape_equal(shape, wanted)
                                                        : shape_count(shape) == shape_count(wanted))
        return 0;
    return fail_input(err, "%s: %s has shape %s, which does not fit the %s of %s", array->key,
                      array->held->location, shape_text(shape).text, shape_text(wanted).text,
                      of_what);
}

int part_expand(const struct part_setup *setup, const char *option, size_t count, float *out,
                struct error *err)
{
    const struct named_array *array = part_array(setup, option);
    struct per_mode value;
    memcpy(&value, (const char *)setup->settings + array->option->offset, sizeof value);
    if (value.array && !array->held) {
        value.array = NULL;
        value.number = array->option->neutral;
    }
    return per_mode_expand(&value, array->option, array->key, part_values(setup, option),
                           array->held ? array->held->array.count : 0, count, out, err);
}

bool values_agree(const float *values, const float *expected, size_t count)
{
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fabsf(expected[i]) > largest ? fabsf(expected[i]) : largest;
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(values[i] - expected[i]) <= MIRROR_TOLERANCE * largest))
            return false;
    return true;
}

double largest_difference(const float *a, const float *b, size_t count)
{
    double largest = 0;
    for (size_t i = 0; i < count; i++) {
        double difference = fabs((double)a[i] - b[i]);
        largest = difference > largest ? difference : largest;
    }
    return largest;
}

uint32_t writes_needed(double distance, double step)
{
    return (uint32_t)fmin(ceil(distance / step), STATE_COUNT_MAX);
}

uint32_t state_count(float value)
{
    return value >= 0 && value < 0x1p31F ? (uint32_t)value : 0;
}
