#include "tools/measure/patterns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/io/axes.h"
#include "lib/io/index_map.h"
#include "lib/util/random.h"
#include "tools/measure/rig.h"

static int load_mask(struct array *mask, const struct mirror_part *mirror, struct error *err)
{
    if (array_load(mask, mirror->mask, NULL, ELEMENT_F32, err) < 0 ||
        mask_check(mask, mirror->mask, err) < 0)
        return -1;
    if (mask->count != shape_count(mirror->shape))
        return fail_input(err, "%s has %zu elements, but the mirror has %zu", mirror->mask,
                          mask->count, shape_count(mirror->shape));
    mask_make_plain(mask);
    return axes_check(mask->shape, mirror->mask, mirror->shape, stream_location(mirror->name).text,
                      err);
}

static int choose_actuators(struct patterns *patterns, const struct mirror_part *mirror,
                            size_t first, struct error *err)
{
    struct array mask = {0};
    size_t before = patterns->used_count;
    int result = mirror->mask ? load_mask(&mask, mirror, err) : 0;
    for (size_t i = 0; result == 0 && i < shape_count(mirror->shape); i++) {
        patterns->strokes[first + i] = (float)mirror->stroke;
        if (!mirror->mask || mask.f32[i] > 0.5F)
            patterns->used[patterns->used_count++] = first + i;
    }
    array_free(&mask);
    if (result == 0 && patterns->used_count == before)
        return fail_input(err, "%s has no element above 0.5", mirror->mask);
    return result;
}

static int load_modes(struct array *modes, const struct mirror_part *mirror, struct error *err)
{
    if (array_load(modes, mirror->modes, NULL, ELEMENT_F32, err) < 0)
        return -1;
    const size_t *size = modes->shape.size;
    size_t actuators = shape_count(mirror->shape);
    if (size[0] * size[1] != actuators && (size[0] != actuators || size[2] > 1))
        return fail_input(err, "%s is %s, but each mode needs the mirror's %zu elements",
                          mirror->modes, shape_text(modes->shape).text, actuators);
    if (array_first_nonfinite(modes) < modes->count)
        return fail_input(err, "%s holds a value that is not finite", mirror->modes);
    return axes_check(modes->shape, mirror->modes, mirror->shape,
                      stream_location(mirror->name).text, err);
}

/* A mode that several mirrors have moves them all, as it does in a loop. */
static int join_modes(struct patterns *patterns, const struct mirror_part *mirrors, size_t count,
                      struct array *modes, struct error *err)
{
    size_t firsts[RIG_MAX_MIRRORS], end = 0;
    for (size_t i = 0; i < count; i++) {
        if (load_modes(&modes[i], &mirrors[i], err) < 0)
            return -1;
        firsts[i] = mirrors[i].first_mode == MODES_FOLLOW ? end : mirrors[i].first_mode;
        end = firsts[i] + modes[i].count / shape_count(mirrors[i].shape);
        patterns->count = patterns->slices = max_size(patterns->count, end);
    }
    if (array_create(&patterns->modes, shape_2d(patterns->actuators, patterns->count), ELEMENT_F32,
                     err) < 0)
        return -1;
    float *column = patterns->modes.f32;
    for (size_t i = 0; i < count; i++) {
        size_t actuators = shape_count(mirrors[i].shape);
        for (size_t mode = 0; mode < modes[i].count / actuators; mode++)
            memcpy(column + (firsts[i] + mode) * patterns->actuators,
                   modes[i].f32 + mode * actuators, actuators * sizeof(float));
        column += actuators;
    }
    return 0;
}

int patterns_create(struct patterns *patterns, enum basis basis, const struct mirror_part *mirrors,
                    size_t count, struct error *err)
{
    size_t actuators = shape_count(mirrors[0].shape);
    for (size_t i = 1; i < count; i++)
        actuators += shape_count(mirrors[i].shape);
    *patterns = (struct patterns){.basis = basis,
                                  .slices = actuators,
                                  .actuators = actuators,
                                  .used = calloc(actuators, sizeof(size_t)),
                                  .strokes = calloc(actuators, sizeof(float))};
    if (!patterns->used || !patterns->strokes)
        return fail_memory(err);
    for (size_t i = 0, first = 0; i < count; first += shape_count(mirrors[i++].shape))
        if (choose_actuators(patterns, &mirrors[i], first, err) < 0)
            return -1;
    if (basis == BASIS_MODAL) {
        struct array modes[RIG_MAX_MIRRORS] = {0};
        int result = join_modes(patterns, mirrors, count, modes, err);
        for (size_t i = 0; i < count; i++)
            array_free(&modes[i]);
        return result;
    }
    patterns->count = basis == BASIS_ZONAL ? patterns->used_count : 1;
    while (patterns->count < patterns->used_count)
        patterns->count *= 2;
    return 0;
}

/* A mode has the least stroke of the mirrors that it moves. */
float patterns_stroke(const struct patterns *patterns, size_t slice)
{
    if (patterns->basis != BASIS_MODAL)
        return patterns->strokes[slice];
    float stroke = INFINITY;
    for (size_t i = 0; i < patterns->actuators; i++)
        if (patterns->modes.f32[slice * patterns->actuators + i] != 0)
            stroke = fminf(stroke, patterns->strokes[i]);
    return isinf(stroke) ? 1 : stroke;
}

double patterns_noise_gain(const struct patterns *patterns)
{
    return patterns->basis == BASIS_HADAMARD
               ? (double)patterns->used_count / (double)patterns->count
               : (double)patterns->count;
}

void patterns_free(struct patterns *patterns)
{
    free(patterns->used);
    free(patterns->strokes);
    array_free(&patterns->modes);
    *patterns = (struct patterns){0};
}

void patterns_fill(const struct patterns *patterns, size_t index, float *pattern)
{
    memset(pattern, 0, patterns->actuators * sizeof *pattern);
    bool modal = patterns->basis == BASIS_MODAL;
    float mode_stroke = modal ? patterns_stroke(patterns, index) : 0;
    for (size_t j = 0; j < patterns->used_count; j++) {
        size_t actuator = patterns->used[j];
        float stroke = patterns->strokes[actuator];
        if (modal)
            pattern[actuator] =
                mode_stroke * patterns->modes.f32[index * patterns->actuators + actuator];
        else if (patterns->basis == BASIS_ZONAL)
            pattern[actuator] = j == index ? stroke : 0;
        else
            pattern[actuator] = __builtin_parityll(index & j) ? -stroke : stroke;
    }
}

void patterns_fill_rough(const struct patterns *patterns, float *pattern)
{
    struct random random = {1};
    memset(pattern, 0, patterns->actuators * sizeof *pattern);
    for (size_t j = 0; j < patterns->used_count; j++)
        pattern[patterns->used[j]] =
            (random_below(&random, 2) ? -1.0F : 1.0F) * patterns->strokes[patterns->used[j]];
}

/* The fast Walsh-Hadamard transform over frames. Halving at each level divides by `count`. */
static void undo_hadamard(float *frames, size_t count, size_t pixels)
{
    for (size_t span = 1; span < count; span *= 2) {
        for (size_t k = 0; k < count; k++) {
            float *low = frames + k * pixels, *high = frames + (k | span) * pixels;
            for (size_t i = 0; low != high && i < pixels; i++) {
                float sum = low[i] + high[i];
                high[i] = (low[i] - high[i]) / 2;
                low[i] = sum / 2;
            }
        }
    }
}

void patterns_decode(const struct patterns *patterns, float *frames, size_t pixels)
{
    if (patterns->basis == BASIS_MODAL)
        return;
    if (patterns->basis == BASIS_HADAMARD)
        undo_hadamard(frames, patterns->count, pixels);
    /*
     * Goes from the last frame to the first, since each frame moves towards the end and would
     * overwrite a frame that has not moved yet.
     */
    size_t left = patterns->used_count;
    for (size_t actuator = patterns->actuators; actuator-- > 0;) {
        float *slice = frames + actuator * pixels;
        if (left > 0 && patterns->used[left - 1] == actuator)
            memmove(slice, frames + --left * pixels, pixels * sizeof *slice);
        else
            memset(slice, 0, pixels * sizeof *slice);
    }
}
