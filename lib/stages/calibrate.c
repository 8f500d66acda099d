#include "lib/stages/calibrate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* The flux is summed in float32 within a block, 64 terms to a chain, and in float64 across them. */
enum { BLOCK = 64 * GROUP };

struct calibrate {
    const struct elementwise *kernels;
    size_t pixels, count;
    bool pack, normalize, given_flux;
    bool identity; /* x is the frame */
    double flux_floor, min_flux, scale, flux;
    float reference_scale;

    float *dark, *weight;   /* NULL where they would change nothing */
    uint32_t *kept_bits;    /* NULL if no pixel is dropped */
    uint32_t *kept;         /* NULL unless x is packed */
    float *reference;       /* scaled, and laid out as x; or NULL */
    float *spare_reference; /* where a new one is checked */
    float *p, *image;
    float *converted; /* one block */
};

static bool is_kept(const struct calibrate_setup *setup, size_t pixel)
{
    return !setup->mask || setup->mask[pixel] != 0;
}

static int check_finite(const struct calibrate_setup *setup, const char *key, const float *values,
                        struct error *err)
{
    for (size_t i = 0; values && i < setup->pixels; i++)
        if (is_kept(setup, i) && !isfinite(values[i]))
            return fail_input(err, "%s: pixel %zu is not finite (NaN or infinity)", key, i);
    return 0;
}

static int take_mask(struct calibrate *calibrate, const struct calibrate_setup *setup,
                     struct error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < setup->pixels; i++)
        kept += is_kept(setup, i);
    if (kept == 0)
        return fail_input(err, "calibrate.mask keeps no pixel");
    calibrate->pack = setup->pack && kept < setup->pixels;
    calibrate->count = calibrate->pack ? kept : setup->pixels;
    if (kept == setup->pixels)
        return 0;

    calibrate->kept_bits = buffer_alloc(divide_up(setup->pixels, GROUP), sizeof(uint32_t));
    if (calibrate->pack) {
        calibrate->kept = buffer_alloc(kept, sizeof(uint32_t));
        calibrate->image = padded_alloc(setup->pixels);
    }
    if (!calibrate->kept_bits || (calibrate->pack && !(calibrate->kept && calibrate->image)))
        return fail_memory(err);
    for (size_t i = 0, at = 0; i < setup->pixels; i++) {
        if (!is_kept(setup, i))
            continue;
        calibrate->kept_bits[i / GROUP] |= 1U << (i % GROUP);
        if (calibrate->pack)
            calibrate->kept[at++] = (uint32_t)i;
    }
    return 0;
}

/* A mask of zeros and ones needs no multiplication, and so no memory traffic. */
static int take_weight(struct calibrate *calibrate, const struct calibrate_setup *setup,
                       struct error *err)
{
    float *weight = padded_alloc(setup->pixels);
    if (!weight)
        return fail_memory(err);
    bool needed = false;
    for (size_t i = 0; i < setup->pixels; i++) {
        if (!is_kept(setup, i))
            continue;
        weight[i] = (setup->flat ? setup->flat[i] : 1) * (setup->mask ? setup->mask[i] : 1);
        needed |= weight[i] != 1;
    }
    if (needed)
        calibrate->weight = weight;
    else
        free(weight);
    return check_finite(setup, "calibrate.flat times calibrate.mask", calibrate->weight, err);
}

static int take_arrays(struct calibrate *calibrate, const struct calibrate_setup *setup,
                       struct error *err)
{
    if (check_finite(setup, "calibrate.mask", setup->mask, err) < 0 ||
        check_finite(setup, "calibrate.dark", setup->dark, err) < 0 ||
        check_finite(setup, "calibrate.flat", setup->flat, err) < 0 ||
        check_finite(setup, "calibrate.reference", setup->reference, err) < 0 ||
        take_mask(calibrate, setup, err) < 0 || take_weight(calibrate, setup, err) < 0)
        return -1;
    calibrate->p = padded_alloc(setup->pixels);
    calibrate->converted = padded_alloc(BLOCK);
    if (setup->dark)
        calibrate->dark = padded_copy(setup->dark, setup->pixels);
    if (!calibrate->p || !calibrate->converted || (setup->dark && !calibrate->dark))
        return fail_memory(err);
    if (!setup->reference)
        return 0;
    calibrate->reference = padded_alloc(calibrate->count);
    calibrate->spare_reference = padded_alloc(calibrate->count);
    if (!calibrate->reference || !calibrate->spare_reference)
        return fail_memory(err);
    if (!calibrate_set_reference(calibrate, setup->reference))
        return fail_input(err, "calibrate.reference times reference_scale overflows float32");
    return 0;
}

struct calibrate *calibrate_create(const struct calibrate_settings *settings,
                                   const struct calibrate_setup *setup, struct error *err)
{
    if (setup->pixels > UINT32_MAX) {
        error_format(err, ERROR_INPUT, "a frame of %zu pixels is too large", setup->pixels);
        return NULL;
    }
    struct calibrate *calibrate = buffer_alloc(1, sizeof *calibrate);
    if (!calibrate) {
        (void)fail_memory(err);
        return NULL;
    }
    *calibrate = (struct calibrate){
        .kernels = elementwise_for(cpu_isa_best()),
        .pixels = setup->pixels,
        .normalize = settings->normalize,
        .given_flux = settings->flux && !settings->normalize,
        .flux_floor = settings->flux_floor,
        .min_flux = settings->min_flux,
        .scale = settings->scale,
        .flux = NAN,
        .reference_scale = (float)settings->reference_scale,
    };
    if (take_arrays(calibrate, setup, err) < 0) {
        calibrate_free(calibrate);
        return NULL;
    }
    calibrate->identity = !calibrate->dark && !calibrate->weight && !calibrate->kept_bits &&
                          !calibrate->reference && !calibrate->normalize && !settings->flux &&
                          isnan(settings->min_flux) && settings->scale == 1;
    return calibrate;
}

void calibrate_free(struct calibrate *calibrate)
{
    if (!calibrate)
        return;
    free(calibrate->dark);
    free(calibrate->weight);
    free(calibrate->kept_bits);
    free(calibrate->kept);
    free(calibrate->reference);
    free(calibrate->spare_reference);
    free(calibrate->p);
    free(calibrate->image);
    free(calibrate->converted);
    free(calibrate);
}

size_t calibrate_count(const struct calibrate *calibrate)
{
    return calibrate->count;
}

const uint32_t *calibrate_kept(const struct calibrate *calibrate)
{
    return calibrate->kept;
}

double calibrate_reference_sum(const struct calibrate *calibrate)
{
    double sum = 0;
    for (size_t i = 0; calibrate->reference && i < calibrate->count; i++)
        sum += calibrate->reference[i];
    return sum;
}

static bool kernels_read(enum element_type type, enum pixel_format *format)
{
    *format = type == ELEMENT_U16   ? PIXEL_UINT16
              : type == ELEMENT_I16 ? PIXEL_INT16
              : type == ELEMENT_U8  ? PIXEL_UINT8
                                    : PIXEL_FLOAT32;
    return *format != PIXEL_FLOAT32 || type == ELEMENT_F32;
}

/* Fills calibrate->p from an image and returns its sum. The last three may be NULL. */
static double condition(struct calibrate *calibrate, const void *pixels, enum element_type type,
                        char *raw, const float *dark, const float *weight)
{
    double sums[GROUP] = {0};
    size_t bytes = element_size(type), stored = 0;
    for (size_t first = 0, count; first < calibrate->pixels; first += count) {
        size_t left = calibrate->pixels - first;
        count = left < GROUP ? left : min_size(BLOCK, left / GROUP * GROUP);
        struct pixel_block block = {
            .pixels = (const char *)pixels + first * bytes,
            .raw = raw ? raw + first * bytes : NULL,
            .groups = divide_up(count, GROUP),
            .dark = dark ? dark + first : NULL,
            .weight = weight ? weight + first : NULL,
            .kept = calibrate->kept_bits ? calibrate->kept_bits + first / GROUP : NULL,
            .pack = calibrate->pack,
        };
        /* Rare types, and a last group that the frame does not fill, go through a buffer. */
        if (!kernels_read(type, &block.format) || count < GROUP) {
            if (block.raw)
                block.pixels = memcpy(block.raw, block.pixels, count * bytes);
            block.raw = NULL;
            memset(calibrate->converted, 0, GROUP * sizeof(float));
            elements_convert(calibrate->converted, ELEMENT_F32, block.pixels, type, count);
            block.pixels = calibrate->converted;
            block.format = PIXEL_FLOAT32;
        }
        stored += calibrate->kernels->condition(&block, calibrate->p + stored, sums);
    }
    for (size_t half = GROUP / 2; half > 0; half /= 2)
        for (size_t lane = 0; lane < half; lane++)
            sums[lane] += sums[lane + half];
    return sums[0];
}

bool calibrate_set_reference(struct calibrate *calibrate, const float *reference)
{
    if (calibrate->kept_bits) {
        condition(calibrate, reference, ELEMENT_F32, NULL, NULL, NULL);
        reference = calibrate->p;
    }
    float *fresh = calibrate->spare_reference;
    if (!calibrate->kernels->scale(reference, calibrate->reference_scale, NULL, fresh,
                                   calibrate->count, INTO_CACHE))
        return false;
    calibrate->spare_reference = calibrate->reference;
    calibrate->reference = fresh;
    return true;
}

void calibrate_set_flux(struct calibrate *calibrate, float flux)
{
    if (calibrate->given_flux)
        calibrate->flux = flux;
}

enum verdict calibrate_run(struct calibrate *calibrate, const void *pixels, enum element_type type,
                           void *raw, float *x, enum route route)
{
    const struct elementwise *kernels = calibrate->kernels;
    if (calibrate->identity && type == ELEMENT_F32)
        return kernels->copy(pixels, x, raw, calibrate->count, route) ? VERDICT_GOOD
                                                                      : VERDICT_NOT_FINITE;

    double sum = condition(calibrate, pixels, type, raw, calibrate->dark, calibrate->weight);
    if (!calibrate->given_flux)
        calibrate->flux = sum;
    bool divides = calibrate->normalize || calibrate->given_flux;
    if ((divides || !isnan(calibrate->min_flux)) && !isfinite(calibrate->flux))
        return VERDICT_NOT_FINITE;
    if (calibrate->flux < calibrate->min_flux)
        return VERDICT_LOW_FLUX;
    if (divides && calibrate->flux <= 0)
        return VERDICT_NO_LIGHT;

    double divisor = calibrate->normalize ? sum + calibrate->flux_floor
                     : divides            ? calibrate->flux
                                          : 1;
    float factor = (float)(calibrate->scale / divisor);
    return kernels->scale(calibrate->p, factor, calibrate->reference, x, calibrate->count, route)
               ? VERDICT_GOOD
               : VERDICT_NOT_FINITE;
}

double calibrate_flux(const struct calibrate *calibrate)
{
    return calibrate->flux;
}

const float *calibrate_image(struct calibrate *calibrate, const float *x)
{
    if (!calibrate->pack)
        return x;
    for (size_t i = 0; i < calibrate->count; i++)
        calibrate->image[calibrate->kept[i]] = x[i];
    return calibrate->image;
}
