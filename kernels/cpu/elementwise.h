/*
 * The stages' element-by-element arithmetic. Every instruction set gives the same bits, since all
 * are compiled from elementwise_body.h. All of it is safe on a real-time thread.
 */
#ifndef KERNELS_CPU_ELEMENTWISE_H
#define KERNELS_CPU_ELEMENTWISE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/cpu/isa.h"

/* Kernels work on whole groups. A padded vector has room for whole groups and one more. */
enum { GROUP = 32 };

/* A zeroed, padded vector, or NULL. Release it with free(). */
float *padded_alloc(size_t count);
/* The same, holding a copy of `values`, or zeros if that is NULL. */
float *padded_copy(const float *values, size_t count);
/* The elements from one vector to the next where several lie in one allocation. */
size_t padded_stride(size_t count);

enum pixel_format { PIXEL_FLOAT32, PIXEL_UINT16, PIXEL_INT16, PIXEL_UINT8 };

/* p = (pixel − dark)·weight, and 0 where a pixel is dropped, whatever it holds. */
struct pixel_block {
    const void *pixels;
    void *raw; /* gets the very pixels that p was computed from, unless it is NULL */
    enum pixel_format format;
    size_t groups;
    const float *dark, *weight; /* either may be NULL */
    const uint32_t *kept;       /* a bit for each pixel, or NULL to keep all */
    bool pack;                  /* leave the dropped pixels out of p */
};

/* wanted = a·state + b·(target − input), brought within max_step of `previous`. */
struct command_law {
    const float *a, *b, *target;
    const float *max_step; /* or NULL */
    const float *limit;
};

/*
 * GROUP subapertures side by side: pixel i of subaperture s is pixels[i·GROUP + s]. A pixel counts
 * if it is among the brightest, of which the earlier wins a tie, and is above the threshold.
 */
struct spot_group {
    const float *pixels;
    size_t width, height, brightest;
    float threshold;
};

/*
 * A card reads what lies in a core's cache at a fraction of the bus's speed, and takes the lines
 * from under the core's stores. So what it is to read goes past the cache, to an address on a cache
 * line.
 */
enum route { INTO_CACHE, PAST_CACHE };

/* Those that return bool say whether all they computed was finite, before any clipping. */
struct elementwise {
    /* These three store each of exactly `count` elements once. `raw` is as in a pixel_block. */
    bool (*copy)(const float *source, float *x, float *raw, size_t count, enum route route);
    /* x = p·factor − reference, where `reference` may be NULL. */
    bool (*scale)(const float *p, float factor, const float *reference, float *x, size_t count,
                  enum route route);
    void (*fill_past_cache)(uint32_t bits, float *x, size_t count);

    /* Returns how many it stored in the padded p. Pixel i is added to sums[i mod GROUP]. */
    size_t (*condition)(const struct pixel_block *block, float *p, double sums[GROUP]);

    /* How many of exactly `count` are at or beyond a bound. */
    size_t (*count_outside)(const float *values, float low, float high, size_t count);

    /* The rest take padded vectors. */

    /* y ← (y + offset)·factor, where either may be NULL. */
    bool (*shift)(float *y, const float *offset, const float *factor, size_t count);
    /* d = clip(sum + offset, low, high). */
    bool (*clip)(const float *sum, const float *offset, float low, float high, float *d,
                 size_t count);
    /* Stores `wanted`, and command = clip(wanted, ±limit). */
    bool (*command)(const struct command_law *law, const float *state, const float *input,
                    const float *previous, float *wanted, float *command, size_t count);
    /* out = y − ((1 − fraction)·newer + fraction·older). */
    bool (*subtract_between)(const float *y, const float *newer, const float *older, float fraction,
                             float *out, size_t count);
    /* out = base + a·b. `out` may be `base`. */
    void (*multiply_add)(const float *base, const float *a, const float *b, float *out,
                         size_t count);
    /* mean ← mean + weight·(y² − mean), where y² is capped so that it stays finite. */
    void (*track_squares)(const float *y, float weight, float *mean, size_t count);
    /*
     * Down each of `count` columns: the sum of the pixels above the threshold, and their moment
     * about the middle row.
     */
    void (*column_moments)(const float *pixels, size_t stride, size_t rows, float threshold,
                           float *sums, float *moments, size_t count);
    /* Writes GROUP of each result. `ranking` is scratch for brightest·GROUP elements. */
    void (*brightest_moments)(const struct spot_group *group, float *ranking, float *sums,
                              float *x_moments, float *y_moments);
};

/* The processor must have `isa`. */
const struct elementwise *elementwise_for(enum cpu_isa isa);

extern const struct elementwise elementwise_plain, elementwise_avx2, elementwise_avx512;

#endif
