/* Refuses a controller that is unstable by its own settings. For control threads. */
#ifndef LIB_CONTROL_STABILITY_CHECK_H
#define LIB_CONTROL_STABILITY_CHECK_H

#include "lib/control/error_filter.h"
#include "lib/io/held_array.h"

/* A controller as its settings describe it. The vectors have an element for each mode. */
struct control_design {
    size_t modes;
    double delay; /* NAN if it is not known */
    const float *gain, *mult, *limit, *sensor_gain;
    const double *mix;
    const struct error_filter *filter;                       /* or NULL */
    const struct held_array *filter_array, *predictor_array; /* either may be NULL */
    size_t predictor_order;
};

/*
 * Modes that are as in `checked`, which may be NULL, are passed over, so a change is refused only
 * for what it changes. `periods` is as in struct part_setup.
 */
int stability_check(const struct control_design *design, const struct control_design *checked,
                    const float *periods, struct error *err);
/* The same for the modes of slow sensors alone, whose periods may have changed. */
int stability_check_slow_modes(const struct control_design *design, const float *periods,
                               struct error *err);
/*
 * Moves each of `gains` that stability_check would refuse towards the design's own gain, until it
 * would not. Returns how many it moved.
 */
size_t stability_restrain(const struct control_design *design, float *gains);

#endif
