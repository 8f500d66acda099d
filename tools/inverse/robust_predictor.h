/* Gives each mode of a recorded series the predictor that the tuner would design for it. */
#ifndef TOOLS_INVERSE_ROBUST_PREDICTOR_H
#define TOOLS_INVERSE_ROBUST_PREDICTOR_H

#include "tools/inverse/lag_regression.h"
#include "tools/tune/design.h"

/*
 * `vectors` has `modes` values for each time. `taps` gets DESIGN_TAPS for each mode, which are
 * stable over the range, or zeros for a mode that is zero throughout.
 */
int robust_predictor_fit(const float *vectors, size_t modes, const struct time_runs *runs,
                         double delay, struct gain_range range, float *taps, struct error *err);

#endif
