/* y = (W·x + offset)/ν, where ν is each row's squared norm or 1. */
#ifndef LIB_STAGES_RECONSTRUCT_H
#define LIB_STAGES_RECONSTRUCT_H

#include "lib/part/multiply.h"
#include "lib/stages/stage.h"

enum matrix_follow { MATRIX_FOLLOW_AUTO, MATRIX_FOLLOW_ALWAYS, MATRIX_FOLLOW_NEVER };

struct reconstruct_settings {
    struct multiply_settings multiply;
    enum matrix_follow follow;
    bool normalize_modes;
    char *output;
};

extern const struct stage_type reconstruct_stage;

#endif
