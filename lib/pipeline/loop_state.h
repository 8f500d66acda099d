/* Whether the loop is closed, as a pure function of what has happened to it. */
#ifndef LIB_PIPELINE_LOOP_STATE_H
#define LIB_PIPELINE_LOOP_STATE_H

#include <stdbool.h>
#include <stdint.h>

#include "lib/control/controller.h"

/* Telemetry stores these values: only append to them. */
enum open_reason {
    OPEN_NOT, /* the loop is closed */
    OPEN_SINCE_START,
    OPEN_BY_COMMAND,
    /* The rest are faults. */
    OPEN_LOW_FLUX,
    OPEN_INPUT_LOST,
    OPEN_INPUT_MISFIT,
    OPEN_REJECTED_FRAMES,
    OPEN_SATURATION,
    OPEN_OUTPUT_LOST,
    OPEN_DEVICE_LOST,
    OPEN_MIRROR_WRITTEN,
    OPEN_INPUT_FROZEN,
    OPEN_NO_SETS,
};

enum loop_event {
    EVENT_CLOSE,
    EVENT_OPEN,
    EVENT_GOOD_FRAME,
    EVENT_SATURATED_FRAME,
    EVENT_REJECTED_FRAME,
    EVENT_LOW_FLUX,
    EVENT_INPUT_LOST,
    EVENT_INPUT_MISFIT,
    EVENT_OUTPUT_LOST,
    EVENT_DEVICE_LOST,
    EVENT_MIRROR_WRITTEN,
    EVENT_INPUT_FROZEN,
    EVENT_NO_SETS,
    EVENT_ZERO,
    EVENT_ZERO_REACHED,
};

struct loop_state {
    enum open_reason open;
    uint32_t rejected_run, saturated_run; /* frames in a row, while closed */
    bool zeroing;                         /* the mirrors are on a ramp to zero, open or closed */
};

struct loop_state loop_state_next(struct loop_state state, enum loop_event event,
                                  const struct loop_policy *policy);

static inline bool open_reason_is_fault(enum open_reason reason)
{
    return reason >= OPEN_LOW_FLUX;
}

/* Such as "low flux: ...". Empty for OPEN_NOT. */
const char *open_reason_text(enum open_reason reason);

#endif
