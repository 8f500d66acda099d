#include "lib/device/weights.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"

static bool fits(const struct weights_setup *setup, enum layout layout, struct reading *reading)
{
    struct shape shape = setup->array->array.shape;
    return layout_fits(shape, layout, setup->inputs, reading) ||
           (setup->kept && layout_fits(shape, layout, setup->kept_count, reading));
}

static int find_reading(const struct weights_setup *setup, struct reading *reading,
                        struct error *err)
{
    enum layout first = setup->layout == LAYOUT_AUTO ? setup->preferred : setup->layout;
    enum layout other = layout_other(first);
    if (fits(setup, first, reading))
        return 0;
    bool other_fits = fits(setup, other, reading);
    if (other_fits && setup->layout == LAYOUT_AUTO)
        return 0;

    char kept[64] = "", cure[64] = "";
    if (setup->kept)
        snprintf(kept, sizeof kept, " (or the %zu that the mask keeps)", setup->kept_count);
    if (other_fits)
        snprintf(cure, sizeof cure, "; it would with layout = \"%s\"", layout_name(other));
    return fail_input(err, "%s: %s has shape %s, which does not fit %zu inputs%s%s", setup->key,
                      setup->array->location, shape_text(setup->array->array.shape).text,
                      setup->inputs, kept, cure);
}

/* Either may be NULL. */
static bool same_bytes(const void *a, const void *b, size_t bytes)
{
    return a && b ? memcmp(a, b, bytes) == 0 : !a && !b;
}

static bool is_same(const struct weights *weights, const struct held_array *array,
                    const struct reading *reading, const struct matrix_view *view)
{
    return weights && weights->array == array && weights->reading.layout == reading->layout &&
           weights->view.columns == view->columns &&
           shape_equal(weights->reading.inputs, reading->inputs) &&
           same_bytes(weights->column_map, view->column_map, view->columns * sizeof(uint32_t)) &&
           same_bytes(weights->arrival, view->arrival, view->columns * sizeof(uint16_t));
}

/* NULL for NULL, and when memory is short. */
static void *duplicate(const void *data, size_t bytes)
{
    void *copy = data ? malloc(bytes) : NULL;
    return copy ? memcpy(copy, data, bytes) : NULL;
}

static struct weights *share_or_make(struct held_array *array, struct reading reading,
                                     struct matrix_view view, struct weights *previous,
                                     struct error *err)
{
    if (is_same(previous, array, &reading, &view)) {
        previous->references++;
        return previous;
    }

    struct weights *weights = malloc(sizeof *weights);
    uint32_t *map = duplicate(view.column_map, view.columns * sizeof *map);
    uint16_t *arrival = duplicate(view.arrival, view.columns * sizeof *arrival);
    if (!weights || (view.column_map && !map) || (view.arrival && !arrival)) {
        free(weights);
        free(map);
        free(arrival);
        (void)fail_memory(err);
        return NULL;
    }
    view.column_map = map;
    view.arrival = arrival;
    *weights = (struct weights){.references = 1,
                                .array = held_array_share(array),
                                .reading = reading,
                                .view = view,
                                .column_map = map,
                                .arrival = arrival};
    return weights;
}

struct weights *weights_create(const struct weights_setup *setup, struct weights *previous,
                               struct error *err)
{
    struct reading reading;
    if (find_reading(setup, &reading, err) < 0)
        return NULL;
    struct matrix_view view = layout_view(&reading, setup->array->array.f32);
    view.column_map =
        setup->kept && view.columns == setup->inputs ? setup->kept : setup->packed_columns;
    view.arrival = setup->arrival;
    if (view.column_map)
        view.columns = setup->kept_count;
    return share_or_make(setup->array, reading, view, previous, err);
}

struct weights *weights_create_from(struct held_array *array, const struct matrix_view *view,
                                    struct weights *previous, struct error *err)
{
    struct reading reading = {LAYOUT_SLICE_PER_OUTPUT, shape_2d(view->columns, 1),
                              shape_2d(view->rows, 1)};
    return share_or_make(array, reading, *view, previous, err);
}

void weights_release(struct weights *weights)
{
    if (!weights || --weights->references > 0)
        return;
    if (weights->loaded)
        split_unload(weights->loaded);
    held_array_release(weights->array);
    free(weights->column_map);
    free(weights->arrival);
    free(weights->inverse_norms);
    free(weights);
}

/* In the order of memory, whichever the layout. */
static void sum_squares(const struct weights *weights, double *norms)
{
    struct matrix_view all = layout_view(&weights->reading, weights->view.data);
    const float *value = all.data;
    if (weights->reading.layout == LAYOUT_SLICE_PER_INPUT) {
        for (size_t column = 0; column < all.columns; column++)
            for (size_t row = 0; row < all.rows; row++, value++)
                norms[row] += (double)*value * *value;
        return;
    }
    for (size_t row = 0; row < all.rows; row++) {
        double sum = 0;
        for (size_t column = 0; column < all.columns; column++, value++)
            sum += (double)*value * *value;
        norms[row] = sum;
    }
}

static int invert(const double *norms, size_t rows, float *inverses, struct error *err)
{
    for (size_t row = 0; row < rows; row++) {
        if (norms[row] == 0)
            continue;
        double inverse = 1 / norms[row];
        if (inverse > FLT_MAX || inverse < FLT_MIN)
            return fail_input(err,
                              "reconstruct.normalize_modes: row %zu has a squared norm of %g, "
                              "which float32 cannot divide by; rescale the matrix",
                              row, norms[row]);
        inverses[row] = (float)inverse;
    }
    return 0;
}

const float *weights_inverse_norms(struct weights *weights, struct error *err)
{
    if (weights->inverse_norms)
        return weights->inverse_norms;
    size_t rows = weights->view.rows;
    double *norms = calloc(rows, sizeof *norms);
    float *inverses = padded_alloc(rows);
    if (norms && inverses)
        sum_squares(weights, norms);
    if ((norms && inverses ? invert(norms, rows, inverses, err) : fail_memory(err)) == 0)
        weights->inverse_norms = inverses;
    else
        free(inverses);
    free(norms);
    return weights->inverse_norms;
}

int weights_load(struct weights *weights, struct split *split, struct error *err)
{
    if (!weights->loaded)
        weights->loaded = split_load(split, &weights->view, err);
    return weights->loaded ? 0 : -1;
}

void weights_forget_devices(struct weights *weights)
{
    weights->loaded = NULL;
}
