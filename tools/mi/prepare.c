#include "tools/mi/prepare.h"

#include <math.h>
#include <stdlib.h>

#include "lib/util/random.h"

static int64_t time_of(const struct mi_series *series, size_t index)
{
    return series->times ? series->times[index] : (int64_t)index;
}

/* Counts the pairs that are `lag` apart. With `values`, which has rows of `stride`, copies them. */
static size_t take_pairs(const struct mi_series *series, size_t lag, double *values, size_t stride)
{
    size_t pairs = 0, later = 0, variables = series->x_count + series->y_count;
    for (size_t early = 0; early < series->length; early++) {
        int64_t wanted = time_of(series, early) + (int64_t)lag;
        while (later < series->length && time_of(series, later) < wanted)
            later++;
        if (later == series->length || time_of(series, later) != wanted)
            continue;
        for (size_t v = 0; values && v < variables; v++)
            values[v * stride + pairs] =
                series->values[v * series->length + (v < series->x_count ? early : later)];
        pairs++;
    }
    return pairs;
}

/*
 * Sums in long double, where the squares cannot overflow. Values are taken relative to row[0], so
 * that a constant row gives exactly 0.
 */
static void normalize(double *row, size_t count)
{
    long double sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        sum += (long double)row[i] - row[0];
    long double mean = row[0] + sum / count;
    for (size_t i = 0; i < count; i++)
        squares += (row[i] - mean) * (row[i] - mean);
    long double deviation = squares > 0 ? sqrtl(squares / (count - 1)) : 1;
    for (size_t i = 0; i < count; i++)
        row[i] = (double)((row[i] - mean) / deviation);
}

static int compare_points(const void *a, const void *b, void *values)
{
    const double *row = values;
    double left = row[*(const uint32_t *)a], right = row[*(const uint32_t *)b];
    return (left > right) - (left < right);
}

int mi_prepare(const struct mi_series *series, const struct mi_options *options, size_t lag,
               struct mi_points *points, struct error *err)
{
    size_t count = take_pairs(series, lag, NULL, 0), variables = series->x_count + series->y_count;
    *points = (struct mi_points){.count = count};
    if (count == 0 || count <= options->k + 2 * options->window)
        return fail_input(err,
                          "lag %zu leaves %zu pairs of samples, and k = %zu with a window of %zu "
                          "needs more than %zu",
                          lag, count, options->k, options->window,
                          options->k + 2 * options->window);
    points->values = calloc(variables * count, sizeof(double));
    points->sorted = calloc(variables * count, sizeof(uint32_t));
    if (!points->values || !points->sorted)
        return fail_memory(err);
    take_pairs(series, lag, points->values, count);
    struct random random = {options->seed};
    for (size_t v = 0; v < variables; v++) {
        double *row = points->values + v * count;
        uint32_t *sorted = points->sorted + v * count;
        if (options->normalize)
            normalize(row, count);
        for (size_t i = 0; i < count; i++) {
            row[i] += options->noise > 0 ? options->noise * random_normal(&random) : 0;
            sorted[i] = (uint32_t)i;
        }
        qsort_r(sorted, count, sizeof *sorted, compare_points, row);
    }
    return 0;
}

void mi_points_release(struct mi_points *points)
{
    free(points->values);
    free(points->sorted);
}
