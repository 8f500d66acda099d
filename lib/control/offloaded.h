/*
 * The pseudo-open loop of a loop with slow mirrors. The law knows only its own commands, so its
 * disturbance includes what those mirrors hold. That suits the predictor, since the fast mirrors
 * have to cancel the sum, but the output is to be the disturbance alone.
 *
 * Only create and free are unfit for real time.
 */
#ifndef LIB_CONTROL_OFFLOADED_H
#define LIB_CONTROL_OFFLOADED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct offloaded;

/* `response` is control.modal_response, which must last, or NULL. */
struct offloaded *offloaded_create(size_t modes, double delay, const float *response,
                                   struct error *err);
/* Takes NULL. */
void offloaded_free(struct offloaded *self);

/* The slow mirrors now hold these modes: after a frame, or else after a move between frames. */
void offloaded_note(struct offloaded *self, const float *modes, bool after_frame);
/* So many frames went by without a command. */
void offloaded_hold(struct offloaded *self, uint64_t frames);
/* The law's `open_loop`, less what the last frame saw of the slow mirrors. */
const float *offloaded_remove(struct offloaded *self, const float *open_loop);

void offloaded_inherit(struct offloaded *self, const struct offloaded *old);
size_t offloaded_state_size(const struct offloaded *self);
void offloaded_save(const struct offloaded *self, float *state);
void offloaded_restore(struct offloaded *self, const float *state);

#endif
