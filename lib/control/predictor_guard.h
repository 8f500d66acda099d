/*
 * Finds a predictor that has begun to ring, long before the mirror reaches its limits. It compares
 * each mode's steps from frame to frame with their usual size, since turbulence moves slowly and an
 * unstable predictor does not.
 *
 * Only create and free are unfit for real time. Vectors are padded.
 */
#ifndef LIB_CONTROL_PREDICTOR_GUARD_H
#define LIB_CONTROL_PREDICTOR_GUARD_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct predictor_guard;

/* Only the modes `in_use` count. The guard keeps no pointer to that array. */
struct predictor_guard *predictor_guard_create(size_t modes, const bool *in_use, struct error *err);
/* Takes NULL. */
void predictor_guard_free(struct predictor_guard *guard);

/* After each good frame, with or without a predictor: whether a closed loop's steps have jumped. */
bool predictor_guard_take(struct predictor_guard *guard, const float *modes, bool closed);
/* Frames were missed, held or rejected, so the next one makes no step. */
void predictor_guard_skip(struct predictor_guard *guard);

void predictor_guard_inherit(struct predictor_guard *guard, const struct predictor_guard *from);
size_t predictor_guard_state_size(size_t modes);
void predictor_guard_save(const struct predictor_guard *guard, float *state);
void predictor_guard_restore(struct predictor_guard *guard, const float *state);

#endif
