/*
 * The mean of the commands since a slow mirror's last move. A command counts as the controller kept
 * it, after the other mirrors' cuts, and that is known only on the next frame. So the sum lacks the
 * last command that was counted, and callers pass it as `kept`.
 *
 * Only init and release are unfit for real time.
 */
#ifndef LIB_MIRROR_OFFLOAD_H
#define LIB_MIRROR_OFFLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* All zeros is that of a mirror which is not slow. */
struct offload {
    size_t modes;
    uint32_t period, counted; /* in frames */
    float *sum;
};

int offload_init(struct offload *offload, size_t modes, uint32_t period, struct error *err);
void offload_release(struct offload *offload);

/* Whether the next frame completes the period, or has a move to make up for. */
bool offload_is_due(const struct offload *offload);
/* Whether the period is complete without the next frame. */
bool offload_is_late(const struct offload *offload);
/* Gives `gain` times the mean. The present `command` is part of it unless the move is late. */
void offload_mean(const struct offload *offload, double gain, const float *kept,
                  const float *command, float *out);
/* After a frame on which the mirror did not move. */
void offload_count(struct offload *offload, const float *kept);
void offload_forget(struct offload *offload);

/* `old` has as many modes. */
void offload_inherit(struct offload *offload, const struct offload *old);
size_t offload_state_size(const struct offload *offload);
void offload_save(const struct offload *offload, float *state);
void offload_restore(struct offload *offload, const float *state);

#endif
