/* Mutual information by the estimators of Kraskov, Stögbauer and Grassberger. */
#ifndef TOOLS_MI_MI_H
#define TOOLS_MI_MI_H

#include "tools/mi/request.h"

struct mi_result {
    size_t lag, points;
    double nats;
    /* With surrogates. */
    double surrogate_mean, surrogate_deviation; /* the deviation needs two; NaN otherwise */
    size_t at_least;                            /* surrogates that reach the estimate */
    double p;                                   /* (at_least + 1) / (surrogates + 1) */

    size_t batches; /* on a GPU */
    double seconds; /* of computation, without the GPU's start */
};

/* Estimates `count` lags from `first_lag` on. Lag d pairs x(t) with y(t + d). Shows progress. */
int mi_scan(const struct mi_series *series, const struct mi_options *options, size_t first_lag,
            size_t count, struct mi_result *results, struct error *err);

#endif
