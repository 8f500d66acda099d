/*
 * A loop's state as a recording stores it: all that the next frame depends on, apart from the
 * generation and its samples. It has the open_reason, the runs of rejected and of saturated frames,
 * the controller's state, the other parts' in order, and whether the mirrors are going to zero.
 */
#ifndef LIB_PIPELINE_SAVED_STATE_H
#define LIB_PIPELINE_SAVED_STATE_H

#include "lib/pipeline/generation.h"

/* In floats. */
size_t saved_state_size(const struct generation *generation);
void saved_state_write(const struct generation *generation, struct loop_state loop, float *state);
/* Restores the parts, and returns the rest. */
struct loop_state saved_state_read(const struct generation *generation, const float *state);
bool saved_state_is_zeroing(const float *state, size_t size);

struct state_piece {
    char name[2 * SETTINGS_KEY_SIZE]; /* such as "loop", "control" or "control/guard" */
    size_t offset, size;              /* in floats */
    bool added;                       /* by part_add_state, so release 0.2.0 did not have it */
};

/* Visits the pieces in order: for (struct state_piece piece = {0}; saved_state_next(…, &piece);) */
bool saved_state_next(const struct generation *generation, struct state_piece *piece);

#endif
