/* The stage that turns a Shack-Hartmann image into slopes. spots.h has its arithmetic. */
#ifndef LIB_STAGES_CENTROID_H
#define LIB_STAGES_CENTROID_H

#include "lib/part/masks.h"
#include "lib/settings/per_mode.h"
#include "lib/stages/spots.h"
#include "lib/stages/stage.h"

struct centroid_settings {
    bool present;
    struct window_settings windows;
    char *corners, *valid; /* arrays */
    enum map_order map_order;
    struct per_mode threshold;
    long brightest; /* 0: all */
    enum spot_method method;
    char *weights, *template; /* arrays */
    long max_shift;           /* 0: half a window */
    long min_spots;
    enum slope_order order;
    char *reference; /* array */
    char *output, *flux_output;
};

extern const struct stage_type centroid_stage;

#endif
