#include "lib/stages/pixels.h"

#include <math.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/sensor_math.h"

enum { BLOCK = FLUX_GROUPS * GROUP };

static bool is_kept(const struct pixel_arrays *arrays, size_t pixel)
{
    return !arrays->mask || arrays->mask[pixel] != 0;
}

int pixels_check_finite(const struct pixel_arrays *arrays, const char *key, const float *image,
                        struct error *err)
{
    for (size_t i = 0; image && i < arrays->count; i++)
        if (is_kept(arrays, i) && !isfinite(image[i]))
            return fail_input(err, "%s.%s: pixel %zu is not finite (NaN or infinity)", arrays->name,
                              key, i);
    return 0;
}

static int take_mask(struct pixels *pixels, const struct pixel_arrays *arrays, struct error *err)
{
    size_t kept = 0, groups = divide_up(arrays->count, GROUP);
    for (size_t i = 0; i < arrays->count; i++)
        kept += is_kept(arrays, i);
    if (kept == 0)
        return fail_input(err, "%s.mask keeps no pixel", arrays->name);
    if (kept == arrays->count)
        return 0;

    pixels->kept_bits = buffer_alloc(groups, sizeof(uint32_t));
    if (arrays->pack) {
        pixels->length = kept;
        pixels->kept = buffer_alloc(kept, sizeof(uint32_t));
        pixels->group_starts = buffer_alloc(groups + 1, sizeof(uint32_t));
    }
    if (!pixels->kept_bits || (arrays->pack && !(pixels->kept && pixels->group_starts)))
        return fail_memory(err);
    for (uint32_t i = 0, at = 0; i < arrays->count; i++) {
        pixels->kept_bits[i / GROUP] |= (uint32_t)is_kept(arrays, i) << (i % GROUP);
        if (!arrays->pack)
            continue;
        if (is_kept(arrays, i))
            pixels->kept[at++] = i;
        pixels->group_starts[i / GROUP + 1] = at;
    }
    return 0;
}

/* A mask of zeros and ones needs no multiplication, and so no memory traffic. */
static int take_weight(struct pixels *pixels, const struct pixel_arrays *arrays, struct error *err)
{
    float *weight = padded_alloc(arrays->count);
    if (!weight)
        return fail_memory(err);
    bool needed = false;
    for (size_t i = 0; i < arrays->count; i++) {
        if (!is_kept(arrays, i))
            continue;
        weight[i] = (arrays->flat ? arrays->flat[i] : 1) * (arrays->mask ? arrays->mask[i] : 1);
        needed |= weight[i] != 1;
    }
    if (needed)
        pixels->weight = weight;
    else
        free(weight);
    return pixels_check_finite(arrays, "flat times mask", pixels->weight, err);
}

static void take_saturation(struct pixels *pixels, float saturation)
{
    for (enum element_type type = ELEMENT_U8; type < COUNT_OF(pixels->unsaturated); type++) {
        float level = INFINITY;
        if (element_is_integer(type)) {
            /* A conversion to an integer type saturates. */
            uint64_t largest;
            elements_convert(&largest, type, &level, ELEMENT_F32, 1);
            elements_convert(&level, ELEMENT_F32, &largest, type, 1);
        }
        pixels->unsaturated[type] = nextafterf(saturation != 0 ? saturation : level, -INFINITY);
    }
}

int pixels_init(struct pixels *pixels, const struct pixel_arrays *arrays, struct error *err)
{
    *pixels =
        (struct pixels){elementwise_for(cpu_isa_best()), arrays->count, .length = arrays->count};
    take_saturation(pixels, arrays->saturation);
    if (arrays->count > UINT32_MAX)
        return fail_input(err, "a frame of %zu pixels is too large", arrays->count);
    if (pixels_check_finite(arrays, "mask", arrays->mask, err) < 0 ||
        pixels_check_finite(arrays, "dark", arrays->dark, err) < 0 ||
        pixels_check_finite(arrays, "flat", arrays->flat, err) < 0 ||
        take_mask(pixels, arrays, err) < 0 || take_weight(pixels, arrays, err) < 0)
        return -1;
    if (arrays->dark)
        pixels->dark = padded_copy(arrays->dark, arrays->count);
    return pixels->dark || !arrays->dark ? 0 : fail_memory(err);
}

void pixels_release(struct pixels *pixels)
{
    free(pixels->dark);
    free(pixels->weight);
    free(pixels->kept_bits);
    free(pixels->kept);
    free(pixels->group_starts);
}

bool pixels_keeps(const struct pixels *pixels, size_t pixel)
{
    return !pixels->kept_bits || (pixels->kept_bits[pixel / GROUP] >> (pixel % GROUP) & 1);
}

struct pixel_run pixels_part(const struct pixels *pixels, struct pixel_run groups)
{
    if (!pixels->kept)
        return groups;
    size_t first = pixels->group_starts[groups.first / GROUP];
    size_t end = pixels->group_starts[divide_up(groups.first + groups.count, GROUP)];
    return (struct pixel_run){first, end - first};
}

static bool kernels_read(enum element_type type, enum pixel_format *format)
{
    *format = type == ELEMENT_U16   ? PIXEL_UINT16
              : type == ELEMENT_I16 ? PIXEL_INT16
              : type == ELEMENT_U8  ? PIXEL_UINT8
                                    : PIXEL_FLOAT32;
    return *format != PIXEL_FLOAT32 || type == ELEMENT_F32;
}

size_t pixels_next_block(size_t left)
{
    return left < GROUP ? left : min_size(BLOCK, left / GROUP * GROUP);
}

void pixels_condition_block(const struct pixels *pixels, struct pixel_source source,
                            struct pixel_run run, float *p, struct block_tally *tally)
{
    struct pixel_run part = pixels_part(pixels, run);
    size_t bytes = element_size(source.type);
    struct pixel_block block = {
        .pixels = (const char *)source.frame + run.first * bytes,
        .raw = source.raw ? (char *)source.raw + run.first * bytes : NULL,
        .groups = divide_up(run.count, GROUP),
        .dark = pixels->dark ? pixels->dark + run.first : NULL,
        .weight = pixels->weight ? pixels->weight + run.first : NULL,
        .kept = pixels->kept_bits ? pixels->kept_bits + run.first / GROUP : NULL,
        .pack = pixels->kept,
        .length = part.count,
        .unsaturated = pixels->unsaturated[source.type],
    };
    /* Rare types, and a last group that the frame does not fill, go through a buffer. */
    alignas(CACHE_LINE) float converted[BLOCK];
    if (!kernels_read(source.type, &block.format) || run.count < GROUP) {
        if (block.raw)
            block.pixels = memcpy(block.raw, block.pixels, run.count * bytes);
        block.raw = NULL;
        memset(converted, 0, GROUP * sizeof(float));
        elements_convert(converted, ELEMENT_F32, block.pixels, source.type, run.count);
        block.pixels = converted;
        block.format = PIXEL_FLOAT32;
    }
    pixels->kernels->condition(&block, p + part.first, tally);
}

void pixels_add_block(double sums[GROUP], const float block[GROUP])
{
    for (size_t lane = 0; lane < GROUP; lane++)
        sums[lane] += block[lane];
}

double pixels_total(const double sums[GROUP])
{
    double totals[GROUP];
    memcpy(totals, sums, sizeof totals);
    return flux_total(totals);
}

double pixels_condition(const struct pixels *pixels, struct pixel_source source, float *p)
{
    double sums[GROUP] = {0};
    for (struct pixel_run block = {0, 0}; block.first < pixels->count; block.first += block.count) {
        struct block_tally tally;
        block.count = pixels_next_block(pixels->count - block.first);
        pixels_condition_block(pixels, source, block, p, &tally);
        pixels_add_block(sums, tally.sums);
    }
    return flux_total(sums);
}

double pixels_select(const struct pixels *pixels, const float *image, const float *weight, float *p)
{
    struct pixels selection = *pixels;
    selection.dark = NULL;
    selection.weight = (float *)weight;
    return pixels_condition(&selection, (struct pixel_source){image, ELEMENT_F32, NULL}, p);
}

const float *pixels_spread(const struct pixels *pixels, const float *p, float *image)
{
    if (!pixels->kept)
        return p;
    for (size_t i = 0; i < pixels->length; i++)
        image[pixels->kept[i]] = p[i];
    return image;
}
