#include "cli/steering.h"

static int run(const struct invocation *call, struct error *err)
{
    return steering_run(call, (struct steer_request){STEER_LOAD, .key = call->operands[1]}, err);
}

const struct command cmd_load = {
    .name = "load",
    .summary = "Give a running loop another settings file",
    .details = "As 'aortc reload', but from FILE, which reload reads from then on. All of its "
               "settings and arrays take over between the same two frames. If anything is invalid "
               "or needs a restart, nothing changes." LOOP_OPERAND_HELP,
    .example = "aortc load ao faint-star.cfg",
    .operands = "NAME FILE",
    .min_operands = 2,
    .max_operands = 2,
    .flags = steering_flags,
    STEERING_OPTIONS,
    .run = run,
};
