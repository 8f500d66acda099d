#include <limits.h>

#include "cli/steering.h"

static int run(const struct invocation *call, struct error *err)
{
    if (call->count % 2 == 0)
        return fail_input(err, "'%s' has no value; put quotes around a value with spaces",
                          call->operands[call->count - 1]);
    struct steer_setting settings[STEER_SETTINGS_MAX];
    size_t count = (size_t)call->count / 2;
    for (size_t i = 0; i < count && i < STEER_SETTINGS_MAX; i++)
        settings[i] = (struct steer_setting){call->operands[2 * i + 1], call->operands[2 * i + 2]};
    struct steer_request request;
    if (steer_request_set(&request, settings, count, err) < 0)
        return -1;
    return steering_run(call, request, err);
}

const struct command cmd_set = {
    .name = "set",
    .summary = "Change settings of a running loop",
    .operands = "NAME KEY VALUE [KEY VALUE...]",
    .details =
        "KEY is like control.gain, or control.gain[0:2] for modes 0 and 1. VALUE is written as "
        "in a settings file, but text needs no quotes and paths are relative to the working "
        "directory. 'default' restores the default. Several keys change between the same two "
        "frames, or not at all. The change lasts until a reload or a restart. "
        "'aortc settings' lists the keys." LOOP_OPERAND_HELP,
    .example = "aortc set ao 'control.gain[0:2]' 0.4",
    .min_operands = 3,
    .max_operands = INT_MAX,
    .flags = steering_flags + 1,
    STEERING_OPTIONS,
    .run = run,
};
