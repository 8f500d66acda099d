/*
 * What is added to a mirror's map besides the modes: an offset or the sum of the channels, whose
 * changes are ramped, and the difference that fades after closing. The controller takes none of it
 * for a cut.
 *
 * Only init and release are unfit for real time. Vectors are padded.
 */
#ifndef LIB_MIRROR_ADDEND_H
#define LIB_MIRROR_ADDEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Outside addend.c, read only `goal`, `shift` and `next`. */
struct addend {
    size_t count;
    float step; /* the most that it changes in one write, or INFINITY */
    float *goal;
    const float *next; /* for the next write */

    float *shift, *next_shift; /* on its way to the goal */
    float *fading;
    float *sum;
    uint32_t frames; /* until `fading` is gone */
    bool has_shift;  /* false before the first write */
    bool settled;    /* a write changes nothing here */
};

int addend_init(struct addend *addend, size_t count, float step, struct error *err);
void addend_release(struct addend *addend);

/* NULL leaves it as it is, which at first is zero. */
void addend_set_goal(struct addend *addend, const float *goal);
/* After a write that used `next`. */
void addend_advance(struct addend *addend);
/* Goes to the goal at once, and drops what was fading. */
void addend_settle(struct addend *addend);
/* The same, but from − to fades over at least so many frames. */
void addend_fade(struct addend *addend, const float *from, const float *to, uint32_t frames);

void addend_inherit(struct addend *addend, const struct addend *old);
size_t addend_state_size(const struct addend *addend);
void addend_save(const struct addend *addend, float *state);
void addend_restore(struct addend *addend, const float *state);

#endif
