#include "lib/pipeline/loop_state.h"

/* A mirror that is no longer ours is not moved, and the operator's `open` stops everything. */
static struct loop_state opened(struct loop_state state, enum open_reason reason,
                                const struct loop_policy *policy)
{
    bool stops =
        reason == OPEN_BY_COMMAND || reason == OPEN_OUTPUT_LOST || reason == OPEN_MIRROR_WRITTEN;
    bool was_closed = state.open == OPEN_NOT;
    bool ramps = policy->on_fault == ON_FAULT_AUTO ? open_reason_blames_command(reason)
                                                   : policy->on_fault == ON_FAULT_ZERO;
    return (struct loop_state){.open = was_closed ? reason : state.open,
                               .zeroing = !stops && (state.zeroing || (was_closed && ramps))};
}

struct loop_state loop_state_after_runaway(struct loop_state state, enum runaway cause,
                                           const struct loop_policy *policy)
{
    return opened(state, open_reason_of_runaway(cause), policy);
}

static bool reached(uint32_t run, long limit)
{
    return run >= limit;
}

struct loop_state loop_state_next(struct loop_state state, enum loop_event event,
                                  const struct loop_policy *policy)
{
    bool closed = state.open == OPEN_NOT;
    switch (event) {
    case EVENT_CLOSE:
        state.open = OPEN_NOT;
        return state;
    case EVENT_ZERO:
    case EVENT_ZERO_REACHED:
        state.zeroing = event == EVENT_ZERO;
        return state;
    case EVENT_GOOD_FRAME:
        state.rejected_run = state.saturated_run = 0;
        return state;
    case EVENT_SATURATED_FRAME:
        state.rejected_run = 0;
        return closed && reached(++state.saturated_run, policy->saturation_frames)
                   ? opened(state, OPEN_SATURATION, policy)
                   : state;
    case EVENT_REJECTED_FRAME:
        return closed && reached(++state.rejected_run, policy->max_rejected)
                   ? opened(state, OPEN_REJECTED_FRAMES, policy)
                   : state;
    case EVENT_OPEN:
        return opened(state, OPEN_BY_COMMAND, policy);
    case EVENT_LOW_FLUX:
        return opened(state, OPEN_LOW_FLUX, policy);
    case EVENT_INPUT_LOST:
        return opened(state, OPEN_INPUT_LOST, policy);
    case EVENT_INPUT_MISFIT:
        return opened(state, OPEN_INPUT_MISFIT, policy);
    case EVENT_INPUT_FROZEN:
        return opened(state, OPEN_INPUT_FROZEN, policy);
    case EVENT_NO_SETS:
        return opened(state, OPEN_NO_SETS, policy);
    case EVENT_OUTPUT_LOST:
        return opened(state, OPEN_OUTPUT_LOST, policy);
    case EVENT_MIRROR_WRITTEN:
        return opened(state, OPEN_MIRROR_WRITTEN, policy);
    case EVENT_DEVICE_LOST:
        return opened(state, OPEN_DEVICE_LOST, policy);
    }
    return state;
}

const char *open_reason_text(enum open_reason reason)
{
    switch (reason) {
    case OPEN_NOT:
        return "";
    case OPEN_SINCE_START:
        return "not closed since the start";
    case OPEN_BY_COMMAND:
        return "opened by command";
    case OPEN_LOW_FLUX:
        return "low flux: a frame was below calibrate.min_flux";
    case OPEN_INPUT_LOST:
        return "lost input: no frame came within input.timeout";
    case OPEN_INPUT_MISFIT:
        return "the input stream was re-created with a shape that does not fit";
    case OPEN_REJECTED_FRAMES:
        return "control.max_rejected frames in a row were rejected";
    case OPEN_OUTPUT_LOST:
        return "the mirror's stream is no longer the one that was closed on";
    case OPEN_MIRROR_WRITTEN:
        return "another program wrote the mirror's stream";
    case OPEN_INPUT_FROZEN:
        return "frozen camera: input.max_repeats frames in a row were identical";
    case OPEN_NO_SETS:
        return "sensors out of step: their frames formed no set within input.timeout; check "
               "input.sync and input.window";
    case OPEN_DEVICE_LOST:
        return "lost device: its rows were not moved within input.timeout";
    case OPEN_SATURATION:
        return "lasting saturation: control.saturation_fraction of the modes or actuators in use "
               "were at their limit for control.saturation_frames frames";
    case OPEN_RUNAWAY_WORSE:
        return "runaway: the mirror is at its limits and makes the error worse; check the matrix's "
               "sign, the mirror's alignment and the gain";
    case OPEN_RUNAWAY_RINGING:
        return "runaway: the mirror is ringing between its limits; lower the gain";
    case OPEN_RUNAWAY_BLIND:
        return "runaway: the mirror is at its limits and the sensor does not respond to it; check "
               "the matrix's sign, the mirror's alignment and its driver";
    case OPEN_RUNAWAY_GROWTH:
        return "runaway: the error grows exponentially; check the matrix's sign and the gain";
    case OPEN_RUNAWAY_FROZEN:
        return "frozen camera: the modes stayed identical while the command ran away";
    }
    return "";
}

const char *verdict_text(enum verdict verdict)
{
    switch (verdict) {
    case VERDICT_GOOD:
        return "";
    case VERDICT_NOT_FINITE:
        return "a pixel or a result was not finite";
    case VERDICT_NO_LIGHT:
        return "it had no light";
    case VERDICT_LOW_FLUX:
    case VERDICT_FAINT:
        return "its flux was below calibrate.min_flux";
    case VERDICT_NO_DEVICE:
        return "a device did not deliver its rows";
    case VERDICT_DARK:
        return "it was dark, by calibrate.min_flux_share or centroid.min_spots";
    case VERDICT_WILD:
        return "its modes jumped over ten times as far as usual";
    case VERDICT_STALE:
        return "a sensor with sync = \"latest\" has stopped";
    case VERDICT_SATURATED:
        return "it was saturated: over a quarter of its pixels reached calibrate.saturation";
    }
    return "";
}
