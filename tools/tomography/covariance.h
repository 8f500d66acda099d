/*
 * The two operations that tomography needs beside dense algebra, as one table for the CPU and for a
 * card. Blocks are float64, and lie in the memory of the matching `struct algebra`.
 *
 * The arithmetic of one element is written here, for both.
 */
#ifndef TOOLS_TOMOGRAPHY_COVARIANCE_H
#define TOOLS_TOMOGRAPHY_COVARIANCE_H

#include <stdint.h>
#include <string.h>

#include "tools/inverse/algebra.h"

#ifdef __CUDACC__
#define COVARIANCE_MATH static __host__ __device__ __forceinline__
#else
#define COVARIANCE_MATH static inline
#endif

/*
 * The covariance of the wavefront at two points is tabulated against their squared distance, as a
 * cubic on each sixteenth of an octave. Slopes are second differences of it, so it needs the nine
 * digits that this gives. The leading bits of a double are then the number of its piece.
 */
enum {
    PIECE_BITS = 4,
    LEAST_OCTAVE = -30, /* of m² */
    OCTAVES = 51,
    PIECES = OCTAVES << PIECE_BITS,
    PIECE_TERMS = 4,
};

COVARIANCE_MATH double covariance_at(const double *table, double dx, double dy)
{
    const int shift = 52 - PIECE_BITS;
    double squared = dx * dx + dy * dy + 0x1p-30, start;
    uint64_t bits;
    memcpy(&bits, &squared, sizeof bits);
    uint64_t piece = (bits >> shift) - ((uint64_t)(1023 + LEAST_OCTAVE) << PIECE_BITS);
    bits = bits >> shift << shift;
    memcpy(&start, &bits, sizeof start);
    const double *terms = table + PIECE_TERMS * (piece < PIECES ? piece : PIECES - 1);
    double t = squared - start;
    return terms[0] + t * (terms[1] + t * (terms[2] + t * terms[3]));
}

/* A sparse matrix: output k is Σ weights[t]·input[places[t]], for t in [starts[k], starts[k+1]). */
struct stencil {
    size_t count;
    uint32_t *starts, *places;
    double *weights;
};

COVARIANCE_MATH double stencil_sum(const struct stencil *stencil, size_t k, const double *input,
                                   size_t stride)
{
    double sum = 0;
    for (uint32_t t = stencil->starts[k]; t < stencil->starts[k + 1]; t++)
        sum += stencil->weights[t] * input[stencil->places[t] * stride];
    return sum;
}

/* Where some lines of sight cross the layers. All of it is in host memory. */
struct crossings {
    size_t count;
    double *xy; /* [layer][x or y][line], in metres */
};

struct layer_model {
    size_t count;
    const double *strengths;
    const double *table; /* PIECES × PIECE_TERMS */
};

/* The tools' CUDA module exports one as "aortc_cuda_covariance". */
struct covariance_ops {
    /* Each may return NULL only with an error. The context serves one thread. */
    void *(*open)(struct error *err);
    void (*close)(void *context);
    /* to(i, j) = the covariance along line i of `rows` and line j of `columns`. */
    int (*fill)(void *context, struct block to, const struct layer_model *layers,
                struct crossings rows, struct crossings columns, struct error *err);
    /*
     * Applies the stencil, which is in host memory, to each column of `from` or, with `across`, to
     * each row. With `add` the result is added to `to`.
     */
    int (*combine)(void *context, struct block to, struct block from, const struct stencil *stencil,
                   bool across, bool add, struct error *err);
};

extern const struct covariance_ops cpu_covariance;

/* For r₀ = 1 m at 500 nm, in µm² of wavefront, apart from a constant. The caller frees it. */
double *covariance_table(double outer_scale);

#endif
