/*
 * Arrays of float32 or float64 seen as column-major matrices: [M, N] or [wx, wy, N] has M or wx·wy
 * rows, and a column for each of its N slices.
 */
#ifndef TOOLS_INVERSE_DENSE_H
#define TOOLS_INVERSE_DENSE_H

#include "lib/io/array.h"
#include "tools/inverse/algebra.h"

static inline size_t dense_columns(const struct array *array)
{
    return array->shape.axes == 1 ? 1 : array->shape.size[array->shape.axes - 1];
}

static inline size_t dense_rows(const struct array *array)
{
    return array->count / dense_columns(array);
}

static inline bool dense_is_single(const struct array *array)
{
    return array->type == ELEMENT_F32;
}

static inline struct block dense_block(const struct array *array)
{
    return (struct block){array->data, dense_rows(array), dense_columns(array), dense_rows(array)};
}

/* The floating type that holds every value of `source`. */
enum element_type dense_type(enum element_type source);

/* The shape of `columns` slices like those of `array`. */
struct shape dense_shape_like(const struct array *array, size_t columns);

/* Loads as `type`, or with ELEMENT_NONE as the source's dense_type(). */
int dense_load(struct array *array, const char *location, enum element_type type,
               struct error *err);
/* The same, but refuses NaN and infinity. */
int dense_load_finite(struct array *array, const char *location, enum element_type type,
                      struct error *err);
/* The same, with an index map turned into 0 and 1. */
int dense_load_mask_as(struct array *mask, const char *location, enum element_type type,
                       struct error *err);
/* Loads `mask` in that way and points `*use` at it. If `location` is NULL, `*use` becomes NULL. */
int dense_load_mask(struct array *mask, const char *location, const struct array **use,
                    struct error *err);

/* For a flag that takes a number or an array: whether `text` is a number. */
bool dense_is_number(const char *text, double *number);

/* Fails if the slices of two matrices, whose rows are paired, are images with swapped axes. */
int dense_check_axes(const struct array *a, const char *a_source, const struct array *b,
                     const char *b_source, struct error *err);

/* Saves as `type`, and refuses values that are not finite in it. */
int dense_save(const struct array *array, const char *location, enum element_type type,
               const struct fits_keyword *keywords, size_t keyword_count, struct error *err);

static inline double *dense_column(struct block block, size_t index)
{
    return (double *)block.data + index * block.stride;
}

/* Host arithmetic on float64 blocks. `how` is as for struct algebra. */
void dense_multiply(struct block product, struct block left, struct block right, unsigned how);
double dense_norm(struct block block);

#endif
