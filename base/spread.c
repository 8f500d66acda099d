#include "base/spread.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void spread_sort(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
}

static int descending(const void *a, const void *b)
{
    return ascending(b, a);
}

void spread_sort_descending(double *values, size_t count)
{
    qsort(values, count, sizeof *values, descending);
}

static double per_mille(const double *sorted, size_t count, size_t rank)
{
    return count ? sorted[divide_up(count * rank, 1000) - 1] : NAN;
}

struct spread spread_of(double *values, size_t count)
{
    spread_sort(values, count);
    return (struct spread){per_mille(values, count, 500), per_mille(values, count, 990),
                           per_mille(values, count, 999), per_mille(values, count, 1000)};
}
