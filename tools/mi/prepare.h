/* Turns a series into the points of one estimate: lagged, normalised, dithered and sorted. */
#ifndef TOOLS_MI_PREPARE_H
#define TOOLS_MI_PREPARE_H

#include "tools/mi/request.h"

/* As in struct ksg_problem. */
struct mi_points {
    size_t count;
    double *values;
    uint32_t *sorted;
};

/* Fails if the lag leaves too few samples. Release `points` after a failure too. */
int mi_prepare(const struct mi_series *series, const struct mi_options *options, size_t lag,
               struct mi_points *points, struct error *err);
void mi_points_release(struct mi_points *points);

#endif
