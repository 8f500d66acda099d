#include "kernels/matrix.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/spread.h"

size_t segment_columns(size_t columns)
{
    size_t even_share = divide_up(max_size(columns, 1), SEGMENTS_WANTED);
    return min_size(max_size(round_up(even_share, SEGMENT_UNIT), SEGMENT_MIN), SEGMENT_MAX);
}

size_t segment_count(size_t columns)
{
    return divide_up(columns, segment_columns(columns));
}

size_t padded_columns_bound(size_t max_columns)
{
    return round_up(max_columns, SEGMENT_UNIT) + segment_columns(max_columns) - SEGMENT_UNIT;
}

size_t precision_bytes(enum precision precision)
{
    return precision == PRECISION_INT16 ? sizeof(int16_t) : sizeof(float);
}

const char *precision_name(enum precision precision)
{
    return precision == PRECISION_INT16 ? "int16" : "float32";
}

struct matrix_view matrix_in(const float *data, size_t rows, size_t columns, size_t row_stride,
                             size_t column_stride)
{
    return (struct matrix_view){.data = data,
                                .rows = rows,
                                .columns = columns,
                                .row_stride = row_stride,
                                .column_stride = column_stride};
}

struct matrix_view matrix_rows(const struct matrix_view *view, size_t first, size_t count)
{
    struct matrix_view part = *view;
    if (view->source)
        part.source_row += first;
    else
        part.data += first * view->row_stride;
    part.rows = count;
    return part;
}

void matrix_read(const struct matrix_view *view, size_t row, size_t first, size_t count, float *out)
{
    size_t inside =
        row < view->rows && first < view->columns ? min_size(count, view->columns - first) : 0;
    if (inside && view->source) {
        view->source->read(view->source, view->source_row + row, 1, first, inside, out);
    } else if (inside) {
        const float *start = view->data + row * view->row_stride;
        if (view->column_map)
            for (size_t i = 0; i < inside; i++)
                out[i] = start[view->column_map[first + i] * view->column_stride];
        else if (view->column_stride != 1)
            for (size_t i = 0; i < inside; i++)
                out[i] = start[(first + i) * view->column_stride];
        else
            memcpy(out, start + first, inside * sizeof *out);
    }
    memset(out + inside, 0, (count - inside) * sizeof *out);
}

void matrix_read_column(const struct matrix_view *view, size_t column, size_t first, size_t count,
                        float *out)
{
    size_t inside =
        column < view->columns && first < view->rows ? min_size(count, view->rows - first) : 0;
    if (inside && view->source) {
        view->source->read(view->source, view->source_row + first, inside, column, 1, out);
    } else if (inside) {
        size_t supplied = view->column_map ? view->column_map[column] : column;
        const float *start = view->data + supplied * view->column_stride;
        for (size_t i = 0; i < inside; i++)
            out[i] = start[(first + i) * view->row_stride];
    }
    memset(out + inside, 0, (count - inside) * sizeof *out);
}

/* The loops over SEGMENT_UNIT lanes below have a fixed length, so that the compiler vectorises. */

float matrix_row_scale(const struct matrix_view *view, size_t row)
{
    float values[SEGMENT_MAX], lanes[SEGMENT_UNIT] = {0}, largest = 0;
    for (size_t first = 0; first < view->columns; first += SEGMENT_MAX) {
        matrix_read(view, row, first, SEGMENT_MAX, values);
        for (size_t at = 0; at < SEGMENT_MAX; at += SEGMENT_UNIT) {
            for (size_t i = 0; i < SEGMENT_UNIT; i++) {
                float size = fabsf(values[at + i]);
                lanes[i] = size > lanes[i] ? size : lanes[i];
            }
        }
    }
    for (size_t i = 0; i < SEGMENT_UNIT; i++)
        largest = fmaxf(largest, lanes[i]);
    return fmaxf(largest / INT16_MAX, FLT_MIN);
}

static float nearest_integer(float value)
{
    const float shift = 0x1.8p23F; /* leaves no bits below the point */
    return (value + shift) - shift;
}

void matrix_quantise(const float *values, size_t count, float scale, int16_t *out)
{
    float inverse = 1 / scale;
    for (size_t at = 0; at < count; at += SEGMENT_UNIT)
        for (size_t i = 0; i < SEGMENT_UNIT; i++)
            out[at + i] = (int16_t)(int32_t)nearest_integer(values[at + i] * inverse);
}

/*
 * The size to expect of each input: 1, or less for the few columns that are stronger than all the
 * rest, since those would swamp the product otherwise. `norms` has room for the columns twice.
 */
static void expect_inputs(const struct matrix_view *view, double *norms, float *inputs)
{
    float values[SEGMENT_MAX];
    for (size_t row = 0; row < view->rows; row++) {
        /* Each row counts alike, whatever its unit. */
        float inverse = 1 / matrix_row_scale(view, row);
        for (size_t first = 0; first < view->columns; first += SEGMENT_MAX) {
            matrix_read(view, row, first, SEGMENT_MAX, values);
            for (size_t i = 0; i < min_size(SEGMENT_MAX, view->columns - first); i++)
                norms[first + i] += (double)(values[i] * inverse) * (values[i] * inverse);
        }
    }
    double *sorted = norms + view->columns;
    size_t used = 0;
    for (size_t i = 0; i < view->columns; i++)
        if (norms[i] > 0)
            sorted[used++] = norms[i];
    spread_sort_descending(sorted, used);
    double usual = sorted[min_size(max_size(used / 50, 4), used / 4)];
    for (size_t i = 0; i < view->columns; i++)
        inputs[i] = norms[i] > usual ? (float)sqrt(usual / norms[i]) : 1;
}

/*
 * The square of a row's relative error, or NAN for a row of zeros. It sums in units of the scale,
 * where nothing overflows.
 */
static double row_error(const struct matrix_view *view, size_t row, const float *inputs)
{
    float inverse = 1 / matrix_row_scale(view, row), values[SEGMENT_MAX];
    float errors[SEGMENT_UNIT] = {0}, norms[SEGMENT_UNIT] = {0};
    for (size_t first = 0; first < view->columns; first += SEGMENT_MAX) {
        matrix_read(view, row, first, SEGMENT_MAX, values);
        for (size_t at = 0; at < SEGMENT_MAX; at += SEGMENT_UNIT) {
            for (size_t i = 0; i < SEGMENT_UNIT; i++) {
                float exact = values[at + i] * inverse, input = inputs[first + at + i];
                float miss = (nearest_integer(exact) - exact) * input;
                errors[i] += miss * miss;
                norms[i] += exact * input * exact * input;
            }
        }
    }
    double error = 0, norm = 0;
    for (size_t i = 0; i < SEGMENT_UNIT; i++) {
        error += errors[i];
        norm += norms[i];
    }
    return norm > 0 ? error / norm : NAN;
}

double matrix_int16_error(const struct matrix_view *view)
{
    double *norms = calloc(2 * view->columns + 1, sizeof *norms), sum = NAN;
    float *inputs = calloc(view->columns + SEGMENT_MAX, sizeof *inputs);
    size_t rows = 0;
    if (norms && inputs) {
        expect_inputs(view, norms, inputs);
        sum = 0;
        for (size_t row = 0; row < view->rows; row++) {
            double error = row_error(view, row, inputs);
            sum += isnan(error) ? 0 : error;
            rows += !isnan(error);
        }
    }
    free(norms);
    free(inputs);
    return sqrt(sum / (double)max_size(rows, 1));
}
