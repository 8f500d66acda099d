/* The stage that takes a camera's pixels. calibration.h has its arithmetic. */
#ifndef LIB_STAGES_CALIBRATE_H
#define LIB_STAGES_CALIBRATE_H

#include "lib/stages/stage.h"

struct calibrate_settings {
    bool present;
    char *dark, *flat, *mask, *flux, *reference, *reference_offset; /* arrays */
    bool normalize, normalize_reference;
    double flux_floor, min_flux, min_flux_share, scale, reference_scale;
    double saturation; /* 0 for an integer type's largest value */
    long min_flux_frames;
    char *output, *corrected_output, *normalized_output, *reference_output;
};

extern const struct stage_type calibrate_stage;

#endif
