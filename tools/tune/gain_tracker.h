/*
 * Follows each mode's sensor gain with a Kalman filter on its logarithm. A faint dither says little
 * about one mode, so modes of about the same number share their evidence, and a mode parts from
 * them only where its own evidence is clear.
 */
#ifndef TOOLS_TUNE_GAIN_TRACKER_H
#define TOOLS_TUNE_GAIN_TRACKER_H

#include <stdbool.h>
#include <stddef.h>

struct tracked_gain {
    double value;
    bool known; /* a measurement has agreed with the value since it was last in doubt */

    /*
     * The caller's evidence from the last frames: true/assumed − 1 is score/information, with a
     * variance of 1/information. Both are 0 for none.
     */
    double score, information;

    double least, most, variance;
    double common;   /* the logarithm of all changes made on shared evidence, on which neighbours
                        agree */
    double surprise; /* a running sum of errors, in standard deviations */
    double own_score, own_information; /* running sums of what the neighbours do not explain */
};

struct tracked_gain gain_tracker_start(double value);
/* The gain may have jumped. */
void gain_tracker_doubt(struct tracked_gain *gain);
void gain_tracker_update(struct tracked_gain *gains, size_t modes);

#endif
