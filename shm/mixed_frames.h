/*
 * For a reader of whole frames: tells when a stream holds rows of two frames, because a camera that
 * publishes slices has begun the next frame. The caller passes the counters in.
 *
 * Nothing in the header says that a camera publishes slices, and other writers move cnt1 too. So
 * the writer's habit is learnt. A camera of slices ends every frame at the same, highest, cnt1, and
 * moves cnt1 several times under one cnt0. Other writers move cnt1 at most once for each frame.
 */
#ifndef SHM_MIXED_FRAMES_H
#define SHM_MIXED_FRAMES_H

#include "shm/counters.h"

struct mixed_frames {
    struct counters seen, taken; /* at the last look, and at the last frame that was whole */
    unsigned moves;              /* how often cnt1 has moved under this cnt0 */
    unsigned in_step;            /* frames in a row with which cnt1 rose as cnt0 did */
    uint64_t top;                /* cnt1 of a whole frame is at least this */
    uint64_t recent_top;         /* `top` as only the recently refused frames suggest it */
    unsigned refused, patience;  /* after `patience` refusals in a row, `top` is learnt anew */
};

void mixed_frames_start(struct mixed_frames *mixed, struct counters now);

/* Call this whenever the counters are read and the write flag is down. */
void mixed_frames_note(struct mixed_frames *mixed, struct counters now);

/* Takes the present frame for whole, unless slices have been seen to arrive. */
void mixed_frames_trust(struct mixed_frames *mixed, struct counters now);

/* Whether the frame last noted is whole. Call this once for each new cnt0. */
bool mixed_frames_is_whole(struct mixed_frames *mixed);

/* Whether the frame last found whole is still whole, now that cnt1 is `index`. */
bool mixed_frames_stayed_whole(const struct mixed_frames *mixed, uint64_t index);

#endif
