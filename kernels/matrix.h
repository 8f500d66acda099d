/*
 * A matrix as the caller holds it, and the one order in which every engine but cuBLAS sums a row.
 */
#ifndef KERNELS_MATRIX_H
#define KERNELS_MATRIX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum precision { PRECISION_FLOAT32, PRECISION_INT16 };

/* Supplies a matrix that is not in this host's memory. */
struct matrix_source {
    /* Copies a rectangle that lies inside the matrix, row after row. */
    void (*read)(struct matrix_source *source, size_t row, size_t rows, size_t column,
                 size_t columns, float *out);
};

/* W[r, c] is data[r * row_stride + (column_map ? column_map[c] : c) * column_stride]. */
struct matrix_view {
    const float *data;
    size_t rows, columns;
    size_t row_stride, column_stride;
    const uint32_t *column_map; /* the supplied column behind each kept one, or NULL */
    /*
     * For frames that come in slices, a rank for each column: lower ranks are expected sooner, and
     * equal ones together. NULL if nothing is known. It decides speed alone, and never a result.
     */
    const uint16_t *arrival;
    /* In place of `data`, or NULL. So a backend gets its elements through matrix_read alone. */
    struct matrix_source *source;
    size_t source_row; /* the source's number for row 0 */
};

/*
 * The order of summation, which depends on the number of columns alone:
 *
 * 1. The row is cut into segments of segment_columns(columns), the last padded with zeros.
 * 2. Each segment is one chain of fmaf, from +0, left to right.
 * 3. Segment s is added to partial sum s mod SUM_LANES, each from +0, in order of s.
 * 4. The partial sums are added from +0, in order.
 * 5. For int16, the result is multiplied by the row's scale.
 *
 * Denormals count as zero throughout. The numbers suit a large card, where each multiprocessor
 * takes a segment of at least one 128-byte line of x. They are fixed: recorded outputs depend on
 * them.
 */
enum {
    SEGMENT_UNIT = 16,
    SEGMENT_MIN = 32,
    SEGMENT_MAX = 512,
    SEGMENTS_WANTED = 132,
    SUM_LANES = 16
};

size_t segment_columns(size_t columns);
size_t segment_count(size_t columns);
/* The longest that a row of `max_columns` or fewer gets when padded to whole segments. */
size_t padded_columns_bound(size_t max_columns);

size_t precision_bytes(enum precision precision);
const char *precision_name(enum precision precision);

/* All the columns of `data`. */
struct matrix_view matrix_in(const float *data, size_t rows, size_t columns, size_t row_stride,
                             size_t column_stride);
/* Rows [first, first + count) of `view`. */
struct matrix_view matrix_rows(const struct matrix_view *view, size_t first, size_t count);

/* Copies `count` elements of a row, from column `first` on. What lies outside the matrix is 0. */
void matrix_read(const struct matrix_view *view, size_t row, size_t first, size_t count,
                 float *out);

/* The same for a column, from row `first` on. */
void matrix_read_column(const struct matrix_view *view, size_t column, size_t first, size_t count,
                        float *out);

/* For int16, W[r, c] is stored as round(W[r, c] / scale) with this scale for row r. */
float matrix_row_scale(const struct matrix_view *view, size_t row);
/* `count` is a multiple of SEGMENT_UNIT. */
void matrix_quantise(const float *values, size_t count, float scale, int16_t *out);

/*
 * The relative error that int16 gives an output, as the rms over the rows, or NAN without memory.
 * The inputs are taken to be independent and alike in size, but smaller for the strongest 2% of the
 * columns: such a column usually belongs to a dead pixel, or to a sensor with a larger unit.
 */
double matrix_int16_error(const struct matrix_view *view);

#ifdef __cplusplus
}
#endif

#endif
