#include "shm/mixed_frames.h"

/* The more the writer looks like a camera of slices, the longer a low cnt1 is refused. */
enum {
    PATIENCE_COUNTING = 0, /* cnt1 counts frames, and may wrap */
    PATIENCE_UNKNOWN = 1,
    PATIENCE_CONSTANT = 4, /* frames have ended at one cnt1 */
    PATIENCE_SLICED = 16,  /* slices have been seen to arrive */
};

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

void mixed_frames_start(struct mixed_frames *mixed, struct counters now)
{
    *mixed = (struct mixed_frames){
        .seen = now, .taken = now, .top = now.index, .patience = PATIENCE_UNKNOWN};
}

void mixed_frames_note(struct mixed_frames *mixed, struct counters now)
{
    if (now.count == mixed->seen.count && now.index == mixed->seen.index)
        return;
    if (count_went_back(mixed->seen.count, now.count))
        mixed_frames_start(mixed, now);
    mixed->moves =
        now.count == mixed->seen.count ? mixed->moves + (now.index != mixed->seen.index) : 0;
    mixed->seen = now;
    /*
     * If cnt1 moves twice under one cnt0, slices are arriving. The last slice comes with a new
     * cnt0, so a whole frame's cnt1 is higher than the present one.
     */
    bool slice = mixed->moves >= 2;
    if (slice)
        mixed->patience = PATIENCE_SLICED;
    mixed->top = larger(mixed->top, now.index + slice);
    mixed->recent_top = larger(mixed->recent_top, now.index + slice);
}

void mixed_frames_trust(struct mixed_frames *mixed, struct counters now)
{
    if (mixed->patience != PATIENCE_SLICED)
        mixed_frames_start(mixed, now);
}

bool mixed_frames_is_whole(struct mixed_frames *mixed)
{
    struct counters now = mixed->seen;
    if (now.index < mixed->top && mixed->patience > 0) {
        if (mixed->refused++ == 0)
            mixed->recent_top = now.index;
        if (mixed->refused >= mixed->patience) {
            mixed->top = mixed->recent_top;
            mixed->refused = 0;
        }
        return false;
    }
    bool in_step = now.index - mixed->taken.index == now.count - mixed->taken.count;
    mixed->in_step = in_step && now.count != mixed->taken.count ? mixed->in_step + 1 : 0;
    if (mixed->in_step >= 2)
        mixed->patience = PATIENCE_COUNTING;
    else if (now.index == mixed->taken.index && mixed->patience < PATIENCE_CONSTANT)
        mixed->patience = PATIENCE_CONSTANT;
    mixed->taken = now;
    mixed->top = now.index;
    mixed->refused = 0;
    return true;
}

bool mixed_frames_stayed_whole(const struct mixed_frames *mixed, uint64_t index)
{
    /*
     * If cnt1 changed during the read, the camera has begun the next frame. But pyMilk adds 1 to
     * cnt1 just after every whole frame, and that change is allowed.
     */
    return index == mixed->taken.index ||
           (index == mixed->taken.index + 1 && mixed->patience != PATIENCE_SLICED);
}
