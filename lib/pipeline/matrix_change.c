#include "lib/pipeline/matrix_change.h"

#include <math.h>
#include <stdlib.h>

/* The cosine below which two rows oppose each other. Unrelated rows have one near 0. */
static const double OPPOSED = -0.5;
/* A row with less than this share of the mean row's squares is rounding, and has no sign. */
static const double NEGLIGIBLE = 1e-10;

struct row_sums {
    double before, after, product;
};

/* In the order of memory, if both have one layout. */
static void add_up(const struct matrix_view *before, const struct matrix_view *after,
                   struct row_sums *rows)
{
    bool by_rows = after->column_stride == 1;
    size_t outer = by_rows ? after->rows : after->columns,
           inner = by_rows ? after->columns : after->rows;
    for (size_t i = 0; i < outer; i++) {
        for (size_t j = 0; j < inner; j++) {
            size_t row = by_rows ? i : j, column = by_rows ? j : i;
            double a = before->data[row * before->row_stride + column * before->column_stride];
            double b = after->data[row * after->row_stride + column * after->column_stride];
            if (!isfinite(a * b)) /* in the column of a dropped pixel */
                continue;
            rows[row].before += a * a;
            rows[row].after += b * b;
            rows[row].product += a * b;
        }
    }
}

static int judge(const struct row_sums *rows, size_t count, const bool *in_use, const char *key,
                 struct error *err)
{
    double before = 0, after = 0;
    for (size_t i = 0; i < count; i++) {
        before += rows[i].before / (double)count;
        after += rows[i].after / (double)count;
    }
    if (after == 0)
        return fail_input(
            err,
            "%s is all zeros, which would blind the closed loop; fill it, or open the loop first",
            key);
    for (size_t i = 0; i < count; i++)
        if (in_use[i] && rows[i].before > NEGLIGIBLE * before &&
            rows[i].after > NEGLIGIBLE * after &&
            rows[i].product < OPPOSED * sqrt(rows[i].before * rows[i].after))
            return fail_input(err,
                              "%s: the row of mode %zu opposes the row in force, which would "
                              "reverse the feedback; check its sign, or open the loop first",
                              key, i);
    return 0;
}

int matrix_change_vet(const struct generation *now, const struct generation *next,
                      const struct named_array **culprit, struct error *err)
{
    *culprit = NULL;
    if (!next->controller || !next->first_multiply || !now->first_multiply)
        return 0;
    const struct weights *old = now->first_multiply->weights,
                         *fresh = next->first_multiply->weights;
    if ((old->array == fresh->array && old->reading.layout == fresh->reading.layout) ||
        fresh->view.rows != next->modes)
        return 0;
    struct matrix_view before = layout_view(&old->reading, old->array->array.f32);
    struct matrix_view after = layout_view(&fresh->reading, fresh->array->array.f32);
    struct row_sums *rows = calloc(after.rows, sizeof *rows);
    if (!rows)
        return fail_memory(err);
    /* The rows for another set of subapertures cannot be compared with those in force. */
    add_up(before.rows == after.rows && before.columns == after.columns ? &before : &after, &after,
           rows);
    const struct named_array *matrix = next->arrays->items;
    while (matrix->held != fresh->array)
        matrix++;
    int result = judge(rows, after.rows, next->controller->traits.in_use, matrix->key, err);
    free(rows);
    *culprit = result < 0 ? matrix : NULL;
    return result;
}
