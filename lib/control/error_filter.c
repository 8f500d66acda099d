#include "lib/control/error_filter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"

enum { SOS_COLUMNS = 6, VECTORS_PER_SECTION = 7 };

static const struct section UNITY = {1, 0, 0, 0, 0};

struct error_filter {
    const struct elementwise *kernels;
    size_t modes, length;
    float *memory;
    struct section_vectors sections[FILTER_SECTIONS_MAX];
};

static struct section section_at(const struct error_filter *filter, size_t place, size_t mode)
{
    const struct section_vectors *at = &filter->sections[place];
    return (struct section){at->b0[mode], at->b1[mode], at->b2[mode], at->a1[mode], at->a2[mode]};
}

static int read_section(const float row[SOS_COLUMNS], struct section *section, struct error *err)
{
    float a0 = row[3];
    if (a0 == 0)
        return fail_input(err, "a0 is 0; a row is b0, b1, b2, a0, a1, a2, as in SciPy's sos");
    *section = (struct section){row[0] / a0, row[1] / a0, row[2] / a0, row[4] / a0, row[5] / a0};
    if (!isfinite(section->b0) || !isfinite(section->b1) || !isfinite(section->b2))
        return fail_input(err, "it is not finite once divided by a0");
    if (!(section->a2 < 1 && fabsf(section->a1) < 1.0 + section->a2))
        return fail_input(err, "it is unstable: its poles must lie inside the unit circle, also "
                               "when rounded to float32");
    return 0;
}

static int take_section(struct error_filter *filter, size_t place, const float *sos, bool per_mode,
                        const float *gain, struct error *err)
{
    size_t stride = padded_stride(filter->modes);
    float *first = filter->memory + place * VECTORS_PER_SECTION * stride;
    float *b0 = first, *b1 = b0 + stride, *b2 = b1 + stride, *a1 = b2 + stride, *a2 = a1 + stride;
    filter->sections[place] =
        (struct section_vectors){b0, b1, b2, a1, a2, {a2 + stride, a2 + 2 * stride}};
    for (size_t i = 0; i < filter->modes; i++) {
        struct section section;
        const float *row = sos + ((per_mode ? i * filter->length : 0) + place) * SOS_COLUMNS;
        if (read_section(row, &section, err) < 0)
            return per_mode ? fail_prefix(err, "control.filter: mode %zu, section %zu", i, place)
                            : fail_prefix(err, "control.filter: section %zu", place);
        if (gain[i] == 0)
            section = UNITY;
        b0[i] = section.b0, b1[i] = section.b1, b2[i] = section.b2;
        a1[i] = section.a1, a2[i] = section.a2;
    }
    return 0;
}

static int take_filter(struct error_filter *filter, const float *sos, struct shape shape,
                       const float *gain, struct error *err)
{
    bool per_mode = shape.size[2] > 1;
    if (shape.size[0] != SOS_COLUMNS || (per_mode && shape.size[2] != filter->modes))
        return fail_input(err,
                          "control.filter has shape %s, but must be [6, sections] or [6, sections, "
                          "%zu], which is (sections, 6) or (%zu, sections, 6) in numpy",
                          shape_text(shape).text, filter->modes, filter->modes);
    filter->length = shape_count(shape) / SOS_COLUMNS / (per_mode ? filter->modes : 1);
    if (filter->length > FILTER_SECTIONS_MAX)
        return fail_input(err,
                          "control.filter has %zu sections; the most is %d. One for each mode is "
                          "(modes, 1, 6) in numpy",
                          filter->length, FILTER_SECTIONS_MAX);
    filter->memory =
        padded_alloc(filter->length * VECTORS_PER_SECTION * padded_stride(filter->modes));
    if (!filter->memory)
        return fail_memory(err);
    for (size_t place = 0; place < filter->length; place++)
        if (take_section(filter, place, sos, per_mode, gain, err) < 0)
            return -1;
    return 0;
}

struct error_filter *error_filter_create(const float *sos, struct shape shape, size_t modes,
                                         const float *gain, struct error *err)
{
    struct error_filter *filter = buffer_alloc(1, sizeof *filter);
    if (!filter) {
        (void)fail_memory(err);
        return NULL;
    }
    filter->kernels = elementwise_for(cpu_isa_best());
    filter->modes = modes;
    if (take_filter(filter, sos, shape, gain, err) < 0) {
        error_filter_free(filter);
        return NULL;
    }
    return filter;
}

void error_filter_free(struct error_filter *filter)
{
    if (filter)
        free(filter->memory);
    free(filter);
}

size_t error_filter_length(const struct error_filter *filter)
{
    return filter->length;
}

size_t error_filter_sections(const struct error_filter *filter, size_t mode,
                             struct section sections[FILTER_SECTIONS_MAX])
{
    size_t count = 0;
    for (size_t place = 0; place < filter->length; place++) {
        sections[count] = section_at(filter, place, mode);
        count += !sections_equal(sections[count], UNITY);
    }
    return count;
}

void error_filter_run(const struct error_filter *filter, const float *errors, float *out)
{
    for (size_t place = 0; place < filter->length; place++) {
        const struct section_vectors *section = &filter->sections[place];
        filter->kernels->multiply_add(section->state[0], section->b0, place ? out : errors, out,
                                      filter->modes);
    }
}

float error_filter_input_for(const struct error_filter *filter, size_t mode, float output)
{
    for (size_t place = filter->length; place-- > 0;) {
        const struct section_vectors *section = &filter->sections[place];
        output = (output - section->state[0][mode]) / section->b0[mode];
    }
    return output;
}

void error_filter_advance(struct error_filter *filter, float *errors)
{
    bool finite = true;
    for (size_t place = 0; place < filter->length; place++)
        finite &= filter->kernels->advance_section(&filter->sections[place], errors, filter->modes);
    /* Otherwise every later frame would be rejected. */
    if (!finite)
        error_filter_clear(filter);
}

/* The state vectors of all sections, counted through. */
static float *state_at(const struct error_filter *filter, size_t index)
{
    return filter->sections[index / 2].state[index % 2];
}

void error_filter_clear(struct error_filter *filter)
{
    for (size_t i = 0; i < 2 * filter->length; i++)
        memset(state_at(filter, i), 0, filter->modes * sizeof(float));
}

void error_filter_clear_mode(struct error_filter *filter, size_t mode)
{
    for (size_t i = 0; i < 2 * filter->length; i++)
        state_at(filter, i)[mode] = 0;
}

void error_filter_inherit(struct error_filter *filter, const struct error_filter *from)
{
    for (size_t place = 0; place < min_size(filter->length, from->length); place++) {
        for (size_t mode = 0; mode < filter->modes; mode++) {
            if (!sections_equal(section_at(filter, place, mode), section_at(from, place, mode)))
                continue;
            for (size_t i = 2 * place; i < 2 * place + 2; i++)
                state_at(filter, i)[mode] = state_at(from, i)[mode];
        }
    }
}

size_t error_filter_state_size(const struct error_filter *filter)
{
    return 2 * filter->length * filter->modes;
}

void error_filter_save(const struct error_filter *filter, float *state)
{
    for (size_t i = 0; i < 2 * filter->length; i++)
        memcpy(state + i * filter->modes, state_at(filter, i), filter->modes * sizeof *state);
}

void error_filter_restore(struct error_filter *filter, const float *state)
{
    for (size_t i = 0; i < 2 * filter->length; i++)
        memcpy(state_at(filter, i), state + i * filter->modes, filter->modes * sizeof *state);
}
