/*
 * For a reader of whole frames: tells when a stream holds rows of two frames, because a camera that
 * publishes slices has begun the next frame. The caller passes the counters in.
 *
 * Nothing in the header says that a camera publishes slices, and other writers move cnt1 too. So
 * the writer's habit is learnt. A camera of slices ends every frame at the same, highest, cnt1, and
 * moves cnt1 several times under one cnt0. Other writers move cnt1 at most once for each frame.
 *
 * A reader that is always late sees the same low cnt1 with every frame, as it would if another
 * writer had taken over. So a lower end of the frames is believed only on further evidence.
 */
#ifndef SHM_MIXED_FRAMES_H
#define SHM_MIXED_FRAMES_H

#include "shm/counters.h"

struct mixed_frames {
    struct counters seen, judged; /* at the last look, and at the last frame that was judged */
    uint64_t top;                 /* cnt1 of a whole frame is at least this */
    bool sliced;                  /* slices have been seen to arrive */

    unsigned moves;      /* how often cnt1 has moved under this cnt0 */
    bool fell;           /* from `top`, in its last move under this cnt0 */
    bool stepped;        /* cnt0 and cnt1 each rose by 1 between the last two looks */
    unsigned in_step;    /* frames in a row with which cnt1 went round as cnt0 rose */
    unsigned refused;    /* frames in a row */
    unsigned still;      /* those of them since cnt1 last moved under one cnt0 */
    uint64_t recent_top; /* `top` as only the looks since the first of them suggest it */
    int64_t written_ns;  /* as given with the last frame */
};

void mixed_frames_start(struct mixed_frames *mixed, struct counters now);

/* Call this whenever the counters are read, whatever the write flag says. */
void mixed_frames_note(struct mixed_frames *mixed, struct counters now);

/* Takes the present frame for whole, unless slices have been seen to arrive. */
void mixed_frames_trust(struct mixed_frames *mixed, struct counters now);

/*
 * Whether the frame last noted is whole. Call this once for each new cnt0. `written_ns` is the
 * header's writetime, or 0 if the header shows a later access.
 */
bool mixed_frames_is_whole(struct mixed_frames *mixed, int64_t written_ns);

/* Whether the frame last found whole is still whole, now that cnt1 is `index`. */
bool mixed_frames_stayed_whole(const struct mixed_frames *mixed, uint64_t index);

#endif
