/* Sorted values, and their percentiles. */
#ifndef BASE_SPREAD_H
#define BASE_SPREAD_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct spread {
    double p50, p99, p999, max;
};

void spread_sort(double *values, size_t count);
void spread_sort_descending(double *values, size_t count);

/* Sorts `values`. Each percentile is the least value that so many do not exceed; NaN for none. */
struct spread spread_of(double *values, size_t count);

#ifdef __cplusplus
}
#endif

#endif
