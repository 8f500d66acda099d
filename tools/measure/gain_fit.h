/*
 * The sensor's gain for a few modes at once, from sine waves on the mirror of a closed loop.
 *
 * The sensor gives y = gain·(disturbance + m), where m is what the mirror was sent a delay earlier.
 * The loop makes m follow the disturbance, so y cannot simply be regressed on it. But the dither is
 * independent of the disturbance, and so gain = Σ z·y / Σ z·m, with z the dither's complex wave.
 * That holds whatever the controller and the gate make of the dither, and whichever frames are left
 * out. Both y and m are differenced first, since most of their power is far below the dither's
 * band.
 */
#ifndef TOOLS_MEASURE_GAIN_FIT_H
#define TOOLS_MEASURE_GAIN_FIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { GAIN_FIT_MOST_MODES = 16 };

struct gain_fit;

/* Half the period, in frames, at which a loop of that delay rings. */
size_t gain_fit_lag(double delay);

/* `delay` is a first guess, to within 3 frames. The fit has room for about `most_frames` frames. */
struct gain_fit *gain_fit_create(size_t modes, double delay, size_t most_frames, struct error *err);
void gain_fit_free(struct gain_fit *fit);

/* The dither, between −1 and 1, for a mode and a frame. Frames count from the dither's start. */
double gain_fit_dither(const struct gain_fit *fit, size_t mode, uint64_t frame);

/*
 * Takes a frame's measured modes, and the modes of the map that was made from that frame. Only runs
 * of consecutive frames count, so this returns false while the present run is too short.
 */
bool gain_fit_add(struct gain_fit *fit, uint64_t frame, const double *measured, const double *sent);

struct gain_estimate {
    double delay;                                                   /* the delay that fits best */
    double gains[GAIN_FIT_MOST_MODES], errors[GAIN_FIT_MOST_MODES]; /* NaN if nothing was sent */
    double sent[GAIN_FIT_MOST_MODES]; /* the amplitude at which the mirror followed the dither */
    /*
     * The amplitude `sent`, divided by its standard error. If this is small, both sums hold only
     * the loop's answer to the disturbance. Their ratio then describes the controller and not the
     * sensor, however small its error seems.
     */
    double strengths[GAIN_FIT_MOST_MODES];
};

/* Returns false unless enough frames have come since the last call for a new estimate. */
bool gain_fit_solve(struct gain_fit *fit, struct gain_estimate *estimate);
/* Whether the fit has no room for more frames. */
bool gain_fit_is_full(const struct gain_fit *fit);

#endif
