/*
 * Adds a random ± step to each mode of the law's command. The law never learns of the steps, so to
 * the loop they are one more disturbance. The signs follow from the count of dithered frames.
 *
 * Only create and free are unfit for real time. Vectors are padded, except where noted.
 */
#ifndef LIB_CONTROL_COMMAND_DITHER_H
#define LIB_CONTROL_COMMAND_DITHER_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct command_dither;

/* The vectors are copied, and need no padding. The sum keeps to `limit` and `max_step`. */
struct command_dither *command_dither_create(size_t modes, const float *sizes, const float *limit,
                                             const float *max_step, struct error *err);
/* Takes NULL. */
void command_dither_free(struct command_dither *dither);

/* Draws the next signs. If it is left out, the draft does it. */
void command_dither_prepare(struct command_dither *dither);
/* The sum for the mirrors, or NULL if it overflowed. `before` is what they were last sent. */
const float *command_dither_draft(struct command_dither *dither, const float *command,
                                  const float *before);
/* `count` modes from `first` on of what reached a mirror, without the draft's dither. */
const float *command_dither_remove(struct command_dither *dither, size_t first, size_t count,
                                   const float *reached);
/* `command` is what the law has committed. */
void command_dither_commit(struct command_dither *dither, const float *command);

/* The sum that the mirrors hold, or NULL if they hold no dither. */
const float *command_dither_sent(const struct command_dither *dither);
/* The law has taken that sum for its own command. */
void command_dither_forget(struct command_dither *dither);

void command_dither_inherit(struct command_dither *dither, const struct command_dither *from);
size_t command_dither_state_size(size_t modes);
void command_dither_save(const struct command_dither *dither, float *state);
void command_dither_restore(struct command_dither *dither, const float *state);

#endif
