/* What an estimate of mutual information is made from: a series, and options. */
#ifndef TOOLS_MI_REQUEST_H
#define TOOLS_MI_REQUEST_H

#include <stdbool.h>
#include <stdint.h>

#include "lib/device/device_id.h"

enum { MI_LENGTH_MAX = 1 << 30 };

struct mi_series {
    size_t length;
    size_t x_count, y_count; /* variables */
    double *values;          /* [variable][sample], those of X first; finite */
    int64_t *times;          /* ascending, in the unit of the lag; NULL for 0, 1, 2... */
};

enum mi_surrogate { MI_SHIFT, MI_PERMUTE };

struct mi_options {
    int algorithm; /* 1 or 2 */
    size_t k;
    size_t window; /* samples this close in time are not neighbours */
    bool normalize;
    double noise; /* standard deviation of what is added to break ties */
    uint64_t seed;

    size_t surrogates;
    enum mi_surrogate surrogate;
    size_t min_shift;      /* of a random shift, either way round; 0 for a tenth of the samples */
    size_t shift_interval; /* if not 0, surrogate s shifts by s times this instead */

    struct device_id device;
    size_t threads;   /* on the CPU; 0 for all that we may use */
    size_t gpu_bytes; /* the most to allocate; 0 for what is free */
};

#endif
