/*
 * The neighbour counts behind the Kraskov-Stögbauer-Grassberger estimator, as the CPU and the GPU
 * are both given them.
 *
 * Distances are float64 and in the maximum norm. Of neighbours at equal distance the earlier point
 * is the nearer. The digamma terms are summed as integers, so a sum does not depend on the order of
 * its terms, and every device and thread count gives the same bits.
 */
#ifndef TOOLS_MI_KSG_H
#define TOOLS_MI_KSG_H

#include <stddef.h>
#include <stdint.h>

struct ksg_problem {
    size_t points;
    size_t x_count, y_count; /* components */
    const double *values;    /* [component][point], those of X first */
    const uint32_t *sorted;  /* [component][rank]: the points in ascending order of value */
    int algorithm;           /* 1 or 2 */
    size_t k, window;        /* points > k + 2·window */
    const int64_t *term;     /* [n]: what a count of n neighbours adds, for n < points */

    /* A chunk is one estimate: the original or a surrogate. */
    size_t chunks;
    /* In `chunk`, x[i] goes with y[partner[i]], a permutation. Any thread may call this. */
    void (*pair)(const void *context, size_t chunk, uint32_t *partner);
    /* Called on the caller's thread, with the share of the work that is done. */
    void (*report)(const void *context, double share);
    const void *context;
};

#endif
