/* y = (W·x + offset)/ν, where ν is each row's squared norm or 1. */
#ifndef LIB_STAGES_RECONSTRUCT_H
#define LIB_STAGES_RECONSTRUCT_H

#include "lib/part/multiply.h"
#include "lib/stages/stage.h"

struct reconstruct_settings {
    struct multiply_settings multiply;
    bool normalize_modes;
    char *output;
};

extern const struct stage_type reconstruct_stage;

#endif
