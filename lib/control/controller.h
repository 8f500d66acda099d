/*
 * A controller turns the measured modes into a command, and a loop has at most one. The pipeline
 * decides whether the loop is closed, gives the command to the mirrors and reports back what they
 * reached. To add a controller, write its pair of files and give it a line in lib/pipeline/parts.c.
 */
#ifndef LIB_CONTROL_CONTROLLER_H
#define LIB_CONTROL_CONTROLLER_H

#include "lib/control/runaway_guard.h"
#include "lib/part/part.h"

enum on_fault { ON_FAULT_HOLD, ON_FAULT_ZERO, ON_FAULT_AUTO };

/* The pipeline's policy for a closed loop. Every controller's settings begin with this. */
struct loop_policy {
    bool present;
    double saturation_fraction;
    long saturation_frames, max_rejected, blend_frames;
    enum on_fault on_fault;
    bool runaway_guard, counts_offload;
};

extern const char *const on_fault_words[];

/* The rows for that policy, which every controller has in its table of options. */
#define POLICY_KEY(field) #field, offsetof(struct loop_policy, field)
/* clang-format off */
#define POLICY_OPTIONS \
    {POLICY_KEY(saturation_fraction), OPTION_REAL, LIVE, .fallback = 0.5, RANGE(0, 1), \
     .help = "The share of the modes, or of a mirror's actuators, in use that makes a frame " \
             "saturated when it is cut"}, \
    {POLICY_KEY(saturation_frames), OPTION_INTEGER, LIVE, .fallback = 100, RANGE(1, 1e15), \
     .help = "So many saturated frames in a row open the loop"}, \
    {POLICY_KEY(max_rejected), OPTION_INTEGER, LIVE, .fallback = 100, RANGE(1, 1e15), \
     .help = "So many rejected frames in a row open the loop"}, \
    {POLICY_KEY(blend_frames), OPTION_INTEGER, LIVE, .fallback = 500, RANGE(1, 1e7), \
     .help = "On closing, what a mirror holds besides the loop's command fades over so many " \
             "frames"}, \
    {POLICY_KEY(on_fault), OPTION_CHOICE, LIVE, .words = on_fault_words, \
     .fallback = ON_FAULT_AUTO, \
     .help = "What the mirrors do when the loop opens by itself: stay, or ramp to their offsets. " \
             "auto ramps after a runaway or saturation, and otherwise stays"}, \
    {POLICY_KEY(runaway_guard), OPTION_BOOL, LIVE, .fallback = 1, \
     .help = "Opens a loop that runs away or whose camera freezes, and holds the command through " \
             "a wild frame. Switch it off only for experiments"}, \
    {POLICY_KEY(counts_offload), OPTION_BOOL, LIVE, .fallback = 1, \
     .help = "The pseudo-open loop allows for what slow mirrors hold"}
/* clang-format on */

struct controller {
    struct part part;
    struct command_traits traits;
    size_t modes_in_use;
    /* Unless this is NULL, the pipeline puts the modes that slow mirrors hold here before `commit`.
     */
    float *offloaded;
    /* The pipeline's: a controller need not know that it is watched. */
    struct runaway_guard *guard;
    size_t guard_state; /* where the guard's piece begins in the part's state */
};

/*
 * These run on the loop's thread, and none allocates, logs or locks. Vectors are padded. A frame
 * goes `draft` or `ramp`, then any `correct`, then `commit`; a rejected frame ends in `hold`
 * instead, and must leave no other trace. A held frame has only `hold` and then `repeat`. The hooks
 * from `count_limited` on are optional.
 */
struct controller_type {
    struct part_type part;

    /* The command for these modes, or NULL if it overflowed. An open loop keeps its command. */
    const float *(*draft)(struct controller *controller, const float *modes, bool closed);
    /*
     * In place of `draft`: the first of `writes` equal steps to a command of zero. `modes` is NULL
     * for a step between frames.
     */
    const float *(*ramp)(struct controller *controller, const float *modes, uint32_t writes);
    /*
     * Of `count` modes from `first` on, a mirror's gate let only `reached` through. `wild` says
     * that the command was many strokes out.
     */
    void (*correct)(struct controller *controller, size_t first, size_t count, const float *reached,
                    bool wild);
    /* Makes the draft the state, and sets any outputs but the first. */
    void (*commit)(struct controller *controller, bool saturated);
    /* The command that was last committed, as far as it reached the mirrors. */
    const float *(*command)(const struct controller *controller);
    /* Carries on from `command`, which is not padded, except where that is not finite. */
    void (*take_command)(struct controller *controller, const float *command);

    /* How many of the modes in use the controller's own limits cut in the draft. */
    size_t (*count_limited)(const struct controller *controller);
    /* Whether the last draft or ramp gave NULL because a device failed. */
    bool (*lacks_device)(const struct controller *controller);
    /* So many frames were missed or rejected, and the mirrors held their shape through them. */
    void (*hold)(struct controller *controller, uint64_t frames);
    /* Sets any outputs but the first for a held frame, from the state alone. */
    void (*repeat)(struct controller *controller);
    /* What the modes are driven to, unless that is 0. */
    const float *(*setpoint)(const struct controller *controller);
    /* Work that can wait until the frame is done with. It changes nothing that `save` gives. */
    void (*rest)(struct controller *controller);
    /* The gains that it has found by itself, or NULL. Needs the next hook. */
    const float *(*adapted_gains)(const struct controller *controller);
    /*
     * Control thread. Turns a copy of those into values for control.gain with which a loop may
     * start. Returns how many had to be moved towards the gains that the controller started with.
     */
    size_t (*gains_as_setting)(const struct controller *controller, float *gains);
};

static inline const struct controller_type *controller_type(const struct controller *controller)
{
    return (const struct controller_type *)controller->part.type;
}

static inline const float *controller_command(const struct controller *controller)
{
    return controller_type(controller)->command(controller);
}

/* For `create`: declares a command of so many modes. The traits' vectors must last. */
void controller_set_output(struct controller *controller, size_t modes,
                           struct command_traits traits);

/* How many steps within each mode's max_step lead from the present command to zero. */
uint32_t controller_writes_to_zero(const struct controller *controller);

#endif
