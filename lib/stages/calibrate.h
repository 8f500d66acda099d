/* The stage that takes a camera's pixels. calibration.h has its arithmetic. */
#ifndef LIB_STAGES_CALIBRATE_H
#define LIB_STAGES_CALIBRATE_H

#include "lib/stages/calibration.h"
#include "lib/stages/stage.h"

extern const struct stage_type calibrate_stage;

#endif
