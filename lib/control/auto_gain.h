/*
 * Modal gains that adapt to the loop's own errors (docs/control.md). A gain is too low while its
 * error is still correlated half a ringing period later, and too high while it is anticorrelated.
 *
 * Create and free it on a control thread. The rest is real-time safe, for one thread at a time.
 */
#ifndef LIB_CONTROL_AUTO_GAIN_H
#define LIB_CONTROL_AUTO_GAIN_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* In frames. A slower loop would ring for longer than its errors' power is averaged. */
enum { AUTO_GAIN_DELAY_MAX = 20 };

struct auto_gain;

/* The vectors are copied. The bounds are on a gain's size: it keeps the sign that it starts with.
 */
struct auto_gain *auto_gain_create(size_t modes, const float *start, const float *least,
                                   const float *most, double delay, struct error *err);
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

#endif
