#include "lib/control/controller.h"

#include <math.h>

const char *const on_fault_words[] = {"hold", "zero", "auto", NULL};

void controller_set_output(struct controller *controller, size_t modes,
                           struct command_traits traits)
{
    part_set_output(&controller->part, shape_2d(modes, 1));
    controller->traits = traits;
    controller->part.form.command = &controller->traits;
    for (size_t i = 0; i < modes; i++)
        controller->modes_in_use += traits.in_use[i];
}

uint32_t controller_writes_to_zero(const struct controller *controller)
{
    const float *command = controller_command(controller), *steps = controller->traits.max_step;
    double most = 0;
    for (size_t i = 0; i < controller->part.form.count; i++)
        if (steps[i] > 0)
            most = fmax(most, fabs((double)command[i]) / steps[i]);
    return writes_needed(most, 1);
}
