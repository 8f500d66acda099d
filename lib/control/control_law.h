/*
 * The modal controller: a filter, a leaky integrator with limits and automatic gains, the
 * pseudo-open loop and the blend with a prediction. A frame's step is a draft until it is
 * committed, so a frame that a later part rejects leaves no trace.
 *
 * Create and free it on a control thread. The rest is real-time safe, for one thread at a time.
 */
#ifndef LIB_CONTROL_CONTROL_LAW_H
#define LIB_CONTROL_CONTROL_LAW_H

#include "lib/control/auto_gain.h"
#include "lib/control/error_filter.h"
#include "lib/control/modal_response.h"
#include "lib/control/predictor.h"

struct control;

/* The vectors have an element for each mode, and are copied. */
struct control_setup {
    size_t modes;
    const float *gain; /* with the loop gain in it */
    const float *mult; /* 1 − leak */
    const float *limit, *max_step, *setpoint;
    double delay; /* in frames; NAN for no pseudo-open loop */
    const double *mix;
    const float *sensor_gain; /* or NULL for 1 */
    /* Any may be NULL. They stay the caller's to free, and serve this controller alone. */
    struct error_filter *filter;
    struct auto_gain *auto_gain;
    struct predictor *predictor;
    struct modal_response *response;
};

struct control *control_create(const struct control_setup *setup, struct error *err);
void control_free(struct control *control);

/* A finite value for each mode. */
void control_set_setpoint(struct control *control, const float *setpoint);

/*
 * Drafts the step for a padded measurement. While the loop is open the command stays as it is.
 * Returns the command, padded, or NULL if anything overflowed or a device failed.
 */
const float *control_draft(struct control *control, const float *y, bool closed);
/*
 * In place of that: the first of `writes` equal steps to zero. `y` is NULL between frames, and then
 * the step takes the last command's place in time.
 */
const float *control_draft_ramp(struct control *control, const float *y, uint32_t writes);
/* Whether the last draft failed for a device. */
bool control_lacks_device(const struct control *control);
/* As `correct` in controller.h, between the draft and the commit. Reports on one mode are averaged.
 */
void control_correct(struct control *control, size_t first, size_t count, const float *reached,
                     bool wild);
/* How many of the modes in use the limit cut in the draft. */
size_t control_saturated(const struct control *control);
/* Whether a limit or a mirror cut the last step. */
bool control_was_cut(const struct control *control);
/* No gain adapts on a frame that is `saturated`. */
void control_commit(struct control *control, bool saturated);
/* For frames that were missed or rejected: the mirror held its shape through them. */
void control_hold(struct control *control, uint64_t frames);
/* Work that does not need the next frame. If it is left out, control_draft does it. */
void control_prepare(struct control *control);
/* Carries on from that command, except where it is not finite. It needs no padding. */
void control_take_command(struct control *control, const float *command);

/* From now on no mode is predicted, and each one's integrator carries on from its command. */
void control_fall_back(struct control *control);
bool control_has_fallen_back(const struct control *control);
/* Takes over that fact from an earlier controller or a saved state, and changes no other state. */
void control_set_fallen_back(struct control *control, bool fallen_back);

/* For each mode: whether it has a gain and a limit other than 0. */
const bool *control_in_use(const struct control *control);
const float *control_max_steps(const struct control *control);
const float *control_setpoint(const struct control *control);

/* Of the last step committed. Padded. The first is what reached the mirror of the second. */
const float *control_command(const struct control *control);
const float *control_asked(const struct control *control);
/* NULL without a delay. */
const float *control_open_loop(const struct control *control);
/* The gains that it was made with. */
const float *control_gains(const struct control *control);

/* Carries on from another controller of as many modes. */
void control_inherit(struct control *control, const struct control *from);

/*
 * The state: the integrator, then past commands, then past pseudo-open-loop vectors, newest first.
 * That of the automatic gains follows, and then the filter's.
 */
size_t control_state_size(const struct control *control);
void control_save(const struct control *control, float *state);
void control_restore(struct control *control, const float *state);

#endif
