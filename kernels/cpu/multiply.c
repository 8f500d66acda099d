#include "kernels/cpu/multiply.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/multiply_kernel.h"

struct cpu_matrix {
    panel_kernel *kernel;
    char *strips;
    float *scales; /* for int16 */
    size_t rows, columns, strip_bytes;
    bool prefetch, backwards;
};

static panel_kernel *const kernels[CPU_ISA_COUNT][2] = {
#if defined(__x86_64__)
    [CPU_ISA_AVX512] = {multiply_float32_avx512, multiply_int16_avx512},
    [CPU_ISA_AVX2] = {multiply_float32_avx2, multiply_int16_avx2},
#endif
    [CPU_ISA_PLAIN] = {multiply_float32_plain, multiply_int16_plain},
};

/* An odd number of cache lines, so that the strips of a panel fall into different cache sets. */
static size_t strip_bytes(size_t columns, enum precision precision)
{
    size_t lines = divide_up(columns * STRIP_ROWS * precision_bytes(precision), CACHE_LINE);
    return (lines | 1) * CACHE_LINE;
}

size_t cpu_matrix_bytes(size_t rows, size_t columns, enum precision precision)
{
    return divide_up(rows, STRIP_ROWS) * strip_bytes(columns, precision);
}

static void pack_row(struct cpu_matrix *matrix, const struct matrix_view *view, size_t row,
                     size_t first)
{
    float values[SEGMENT_MAX];
    size_t count = min_size(SEGMENT_MAX, view->columns - first);
    void *strip = matrix->strips + row / STRIP_ROWS * matrix->strip_bytes;
    size_t start = first * STRIP_ROWS + row % STRIP_ROWS;
    matrix_read(view, row, first, SEGMENT_MAX, values);
    if (!matrix->scales) {
        for (size_t i = 0; i < count; i++)
            ((float *)strip)[start + i * STRIP_ROWS] = values[i];
        return;
    }
    int16_t quantised[SEGMENT_MAX];
    matrix_quantise(values, SEGMENT_MAX, matrix->scales[row], quantised);
    for (size_t i = 0; i < count; i++)
        ((int16_t *)strip)[start + i * STRIP_ROWS] = quantised[i];
}

static void pack_strip(struct cpu_matrix *matrix, const struct matrix_view *view, size_t top)
{
    size_t bottom = min_size(top + STRIP_ROWS, view->rows);
    for (size_t row = top; matrix->scales && row < bottom; row++)
        matrix->scales[row] = matrix_row_scale(view, row);
    for (size_t first = 0; first < view->columns; first += SEGMENT_MAX)
        for (size_t row = top; row < bottom; row++)
            pack_row(matrix, view, row, first);
}

struct cpu_matrix *cpu_matrix_pack(const struct matrix_view *view, enum precision precision)
{
    struct cpu_matrix *matrix = buffer_alloc(1, sizeof *matrix);
    if (!matrix)
        return NULL;
    size_t bytes = cpu_matrix_bytes(view->rows, view->columns, precision);
    *matrix = (struct cpu_matrix){
        .kernel = kernels[cpu_isa_best()][precision],
        .strips = buffer_alloc(bytes + PREFETCH_BYTES, 1),
        .scales = precision == PRECISION_INT16 ? buffer_alloc(view->rows, sizeof(float)) : NULL,
        .rows = view->rows,
        .columns = view->columns,
        .strip_bytes = strip_bytes(view->columns, precision),
        .prefetch = bytes > cpu_l2_bytes() && cpu_gains_from_prefetch(),
    };
    if (!matrix->strips || (precision == PRECISION_INT16 && !matrix->scales)) {
        cpu_matrix_free(matrix);
        return NULL;
    }
    for (size_t top = 0; top < view->rows; top += STRIP_ROWS)
        pack_strip(matrix, view, top);
    return matrix;
}

void cpu_matrix_free(struct cpu_matrix *matrix)
{
    if (!matrix)
        return;
    free(matrix->strips);
    free(matrix->scales);
    free(matrix);
}

/*
 * Strips are spread evenly over the panels, since a panel of one strip takes as long as one of two.
 */
static void multiply_part(const struct cpu_matrix *matrix, size_t part, size_t parts,
                          const float *x, float *y)
{
    size_t strips = divide_up(matrix->rows, STRIP_ROWS), spare = parts * PANEL_STRIPS - strips;
    size_t first = part * PANEL_STRIPS - part * spare / parts;
    size_t end = (part + 1) * PANEL_STRIPS - (part + 1) * spare / parts;
    struct panel panel = {matrix->strips + first * matrix->strip_bytes,
                          matrix->strip_bytes,
                          end - first,
                          matrix->columns,
                          segment_columns(matrix->columns),
                          matrix->prefetch};
    float sums[PANEL_ROWS];
    matrix->kernel(&panel, x, sums);
    size_t top = first * STRIP_ROWS, rows = min_size(end * STRIP_ROWS, matrix->rows) - top;
    if (matrix->scales)
        for (size_t r = 0; r < rows; r++)
            sums[r] *= matrix->scales[top + r];
    memcpy(y + top, sums, rows * sizeof *y);
}

void cpu_matrix_multiply(struct cpu_matrix *matrix, const float *x, float *y)
{
    size_t parts = divide_up(matrix->rows, PANEL_ROWS);
    for (size_t i = 0; i < parts; i++)
        multiply_part(matrix, matrix->backwards ? parts - 1 - i : i, parts, x, y);
    /* The next frame starts with the panels that this one left in the cache. */
    matrix->backwards = !matrix->backwards;
}
