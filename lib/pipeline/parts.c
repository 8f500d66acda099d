/* Every kind of part, in the order that a frame passes through them. */
#include "lib/control/controller.h"
#include "lib/settings/settings.h"
#include "lib/stages/stage.h"

/* clang-format off */
#define EACH_KIND(STAGE, CONTROLLER) \
    STAGE(calibrate)                 \
    STAGE(centroid)                  \
    STAGE(reconstruct)               \
    CONTROLLER(integrator)
/* clang-format on */

#define DECLARE_STAGE(name) extern const struct stage_type name##_stage;
#define DECLARE_CONTROLLER(name) extern const struct controller_type name##_controller;
#define STAGE_GROUP(name) &name##_stage.part.group,
#define CONTROLLER_GROUP(name) &name##_controller.part.group,

EACH_KIND(DECLARE_STAGE, DECLARE_CONTROLLER)
extern const struct part_type mirror_type;

const struct option_group *const part_groups[] = {
    EACH_KIND(STAGE_GROUP, CONTROLLER_GROUP)(&mirror_type.group), NULL};
