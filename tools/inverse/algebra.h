/*
 * The linear algebra that inverses are made of, as one table for LAPACK and for cuSOLVER.
 * Matrices are column-major, of the precision given to `open`, and lie in memory from `allocate`.
 * A context belongs to one thread, never a real-time one.
 */
#ifndef TOOLS_INVERSE_ALGEBRA_H
#define TOOLS_INVERSE_ALGEBRA_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct block {
    void *data;
    size_t rows, columns;
    size_t stride; /* elements from one column to the next */
};

enum transposition { TRANSPOSE_NONE = 0, TRANSPOSE_LEFT = 1, TRANSPOSE_RIGHT = 2 };

/* By eigen or gram_eigen, or by qr and then svd or polar. */
enum decomposition { DECOMPOSE_EIGEN, DECOMPOSE_SVD, DECOMPOSE_POLAR };

/* Square blocks of one size, and as many host values of the context's precision. */
struct singular_triplets {
    struct block left, right, scratch;
    void *values;
    double shift; /* how far the method may have moved the values to converge */
};

/* The tools' CUDA module exports one as "aortc_cuda_algebra". */
struct algebra {
    void *(*open)(int card, bool single, struct error *err);
    void (*close)(void *context);

    /* Host memory that the device copies quickly if `host`, else the device's own. */
    void *(*allocate)(size_t bytes, bool host, struct error *err);
    void (*release)(void *memory, bool host);
    /* Either side may be host memory. Returns when the copy is whole. */
    int (*copy)(void *context, struct block to, struct block from, struct error *err);

    /* product = left·right + keep·product, with the factors transposed as `how` says. */
    int (*multiply)(void *context, struct block product, struct block left, struct block right,
                    unsigned how, double keep, struct error *err);
    /* to = from·diag(weights). The weights are on the host; `to` may be `from`. */
    int (*scale_columns)(void *context, struct block to, struct block from, const void *weights,
                         struct error *err);
    /*
     * Replaces `right` by matrix⁻¹·right, and the lower triangle of the symmetric `matrix`, which
     * is all that is read, by its Cholesky factor. Refuses a matrix that is not positive definite.
     */
    int (*solve)(void *context, struct block matrix, struct block right, struct error *err);

    /*
     * Refuses a tall matrix that the library cannot decompose in that way. Call it before the five
     * functions below, and before the matrix is copied.
     */
    int (*check_size)(void *context, enum decomposition how, size_t rows, size_t columns,
                      struct error *err);
    /*
     * Replaces a symmetric matrix, of which the lower triangle is read, by its eigenvectors. The
     * eigenvalues go to the host, the smallest first.
     */
    int (*eigen)(void *context, struct block matrix, void *values, struct error *err);
    /* The eigenvectors of aᵀa, strongest first, and on the host its eigenvalues, negated. */
    int (*gram_eigen)(void *context, struct block a, struct block vectors, void *values,
                      struct error *err);
    /* Turns the tall `a` into Q and fills `r`. */
    int (*qr)(void *context, struct block a, struct block r, struct error *err);
    /* Decomposes the matrix in `right` into left·diag(values)·rightᵀ, strongest first. */
    int (*svd)(void *context, struct singular_triplets *triplets, struct error *err);
    /* The same by way of the polar decomposition. NULL where the library lacks it. */
    int (*polar)(void *context, struct singular_triplets *triplets, struct error *err);
};

#define NOT_POSITIVE_DEFINITE "a covariance is singular in this precision; assume more noise"

static inline struct block diagonal_of(struct block square)
{
    struct block diagonal = {square.data, 1, square.columns, square.stride + 1};
    return diagonal;
}

static inline size_t real_size(bool single)
{
    return single ? sizeof(float) : sizeof(double);
}

static inline double real_get(const void *values, bool single, size_t at)
{
    return single ? ((const float *)values)[at] : ((const double *)values)[at];
}

static inline void real_set(void *values, bool single, size_t at, double value)
{
    if (single)
        ((float *)values)[at] = (float)value;
    else
        ((double *)values)[at] = value;
}

#endif
