/* Whether a measured response can be trusted, found by playing some of its patterns again. */
#ifndef TOOLS_MEASURE_QUALITY_H
#define TOOLS_MEASURE_QUALITY_H

#include "tools/measure/patterns.h"
#include "tools/measure/push_pull.h"

struct quality {
    double signal_to_noise; /* rms over rms, of the whole response; infinite without noise */
    double settled;         /* the share of a poke that its frames showed; NaN if unknown */
    double settled_error;   /* its standard error */

    double error_share; /* as in tools/inverse/response_error.h */

    double noise;    /* the squared error of one pattern's frame, summed over the pixels */
    bool repeatable; /* a second play matched the first better than chance would */
};

/*
 * `frames` has the frame measured for each pattern. `window` is how many frames longer a poke is
 * held, to see where it ends. Fills in all but `signal_to_noise` and `error_share`.
 */
int quality_measure(struct rig *rig, const struct patterns *patterns, const struct poking *poking,
                    size_t window, const float *frames, struct quality *quality, struct error *err);

/*
 * Finds `signal_to_noise` from the response's sum of squares, before any scaling of its slices.
 * Then fails for a response that is useless, and warns of one that is poor, with the cure.
 */
int quality_judge(struct quality *quality, const struct patterns *patterns, double squares,
                  struct error *err);

#endif
