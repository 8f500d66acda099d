/*
 * Modal gains that adapt to the loop's own errors (docs/control.md). A gain is too low while its
 * error is still correlated half a ringing period later, and too high while it is anticorrelated.
 * A vibration or a wrong delay misleads that rule, so the gains also watch the error's power.
 *
 * Create and free it on a control thread. The rest is real-time safe, for one thread at a time.
 */
#ifndef LIB_CONTROL_AUTO_GAIN_H
#define LIB_CONTROL_AUTO_GAIN_H

#include <stddef.h>
#include <stdint.h>

#include "lib/control/error_filter.h"

/* In frames. A slower loop would ring for longer than its errors' power is averaged. */
enum { AUTO_GAIN_DELAY_MAX = 20 };

struct auto_gain;

/* The vectors have an element for each mode, and are copied. */
struct auto_gain_setup {
    size_t modes;
    double delay;
    const float *start;
    const float *least, *most; /* bounds on a gain's size; it keeps the sign that it starts with */
    const float *mult, *sensor_gain;
    const struct error_filter *filter; /* or NULL */
};

struct auto_gain *auto_gain_create(const struct auto_gain_setup *setup, struct error *err);
void auto_gain_free(struct auto_gain *self);

/* Padded, and always at the same address. */
const float *auto_gain_values(const struct auto_gain *self);

/* Learns from a frame's errors. An error of 0 tells nothing, and NULL is 0 for every mode. */
void auto_gain_step(struct auto_gain *self, const float *errors);
/* For frames that were missed or rejected. A run of more than half a period clears past errors. */
void auto_gain_hold(struct auto_gain *self, uint64_t frames);

/* A mode keeps the gain that it has found, unless it now has another to start from. */
void auto_gain_inherit(struct auto_gain *self, const struct auto_gain *from);
/*
 * The state: the gains, the errors' power, the weight in that, the frames held in a row, then past
 * errors, newest first.
 */
size_t auto_gain_state_size(const struct auto_gain *self);
/* Both return the element after the last. */
float *auto_gain_save(const struct auto_gain *self, float *state);
const float *auto_gain_restore(struct auto_gain *self, const float *state);

/*
 * The state for watching the power, which 0.2.0 did not record. Zeros switch the watch off, so that
 * the recordings of that release replay exactly. Restore it before the other state.
 */
size_t auto_gain_added_size(const struct auto_gain *self);
void auto_gain_save_added(const struct auto_gain *self, float *state);
void auto_gain_restore_added(struct auto_gain *self, const float *state);

#endif
