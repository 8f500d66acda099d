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
    /* These follow the order of enum runaway. */
    OPEN_RUNAWAY_WORSE,
    OPEN_RUNAWAY_RINGING,
    OPEN_RUNAWAY_BLIND,
    OPEN_RUNAWAY_GROWTH,
    OPEN_RUNAWAY_FROZEN,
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

/* For a closed loop in which the guard has found `cause`. */
struct loop_state loop_state_after_runaway(struct loop_state state, enum runaway cause,
                                           const struct loop_policy *policy);

static inline enum open_reason open_reason_of_runaway(enum runaway cause)
{
    return (enum open_reason)(OPEN_RUNAWAY_WORSE + (cause - RUNAWAY_WORSE));
}

/* Whether the command is itself the fault, so that the mirror's last shape is not worth keeping. */
static inline bool open_reason_blames_command(enum open_reason reason)
{
    return reason == OPEN_SATURATION ||
           (reason >= OPEN_RUNAWAY_WORSE && reason <= OPEN_RUNAWAY_FROZEN);
}

static inline bool open_reason_is_fault(enum open_reason reason)
{
    return reason >= OPEN_LOW_FLUX;
}

/* Such as "low flux: ...". Empty for OPEN_NOT. */
const char *open_reason_text(enum open_reason reason);
/* Why a frame was rejected or held, such as "it had no light". */
const char *verdict_text(enum verdict verdict);

#endif
