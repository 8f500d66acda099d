#include "shm/mixed_frames.h"

#include "shm/slice_map.h"

/* How many frames in a row it takes to believe that a cnt1 below the top is a whole frame's. */
enum {
    RUN_IN_STEP = 4,         /* cnt1 went round with cnt0 */
    RUN_IN_STEP_SLICED = 32, /* the same, where a reader that falls ever later could explain it */
    RUN_STAMPED = 2,         /* cnt1 never moved in between, and each frame had a new writetime */
    RUN_SLICED = 16,         /* the same after slices, or the frames were seen to end there */
    RUN_STILL = 256,         /* cnt1 never moved in between */
};

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

void mixed_frames_start(struct mixed_frames *mixed, struct counters now)
{
    *mixed = (struct mixed_frames){.seen = now, .judged = now, .top = now.index};
}

void mixed_frames_note(struct mixed_frames *mixed, struct counters now)
{
    struct counters before = mixed->seen;
    if (now.count == before.count && now.index == before.index)
        return;
    if (count_went_back(before.count, now.count)) {
        mixed_frames_start(mixed, now);
        return;
    }
    bool same_frame = now.count == before.count;
    mixed->seen = now;
    mixed->moves = same_frame ? mixed->moves + 1 : 0;
    mixed->stepped = now.count == before.count + 1 && now.index == before.index + 1;
    /*
     * If cnt1 moves twice under one cnt0, slices are arriving. The last slice comes with a new
     * cnt0, so a whole frame's cnt1 is higher than the present one. With two slices cnt1 moves only
     * once, but falls and is back at the top with the very next cnt0.
     */
    bool slice = mixed->moves >= 2;
    if (slice || (mixed->fell && mixed->stepped && now.index == mixed->top)) {
        mixed->sliced = true;
        mixed->in_step = 0;
    }
    mixed->fell = same_frame && before.index == mixed->top && now.index < before.index;
    mixed->still = same_frame ? 0 : mixed->still;
    mixed->top = larger(mixed->top, now.index + slice);
    mixed->recent_top = larger(mixed->recent_top, now.index + slice);
}

void mixed_frames_trust(struct mixed_frames *mixed, struct counters now)
{
    if (!mixed->sliced)
        mixed_frames_start(mixed, now);
}

/*
 * Whether cnt1 counts frames and wraps. A reader that is late for every second frame of two slices
 * sees the same as a count that wraps at 2, so that count takes as long to believe as any after
 * slices.
 */
static bool counts_frames(struct mixed_frames *mixed, struct counters now)
{
    uint64_t expected = mixed->judged.index + (now.count - mixed->judged.count);
    if (now.index < mixed->judged.index) {
        /* The count may wrap below the top that an earlier writer left. */
        uint64_t period = expected - now.index;
        if (now.count == mixed->judged.count + 1 ? now.index == 0 : period == mixed->top + 1)
            expected = now.index;
    }
    mixed->in_step = now.index == expected ? mixed->in_step + 1 : 0;
    if (mixed->in_step >= RUN_IN_STEP_SLICED)
        mixed->sliced = false;
    return mixed->in_step >= (mixed->sliced || mixed->top == 1 ? RUN_IN_STEP_SLICED : RUN_IN_STEP);
}

/* Refuses the frame, and lowers the top for the next if the writer's habit has surely changed. */
static void refuse(struct mixed_frames *mixed, struct counters now, bool stamped)
{
    if (mixed->refused++ == 0) {
        mixed->recent_top = now.index;
        mixed->still = 0;
    }
    mixed->still++;
    bool fewer_slices = mixed->refused >= RUN_SLICED && mixed->still == 1 && mixed->stepped &&
                        now.index == mixed->recent_top;
    bool no_slices = mixed->still >= (!stamped        ? RUN_STILL
                                      : mixed->sliced ? RUN_SLICED
                                                      : RUN_STAMPED);
    if (fewer_slices || no_slices)
        mixed->top = now.index;
}

bool mixed_frames_is_whole(struct mixed_frames *mixed, int64_t written_ns)
{
    struct counters now = mixed->seen;
    /* No camera has so many slices, so such a cnt1 was a count, which has begun again. */
    if (mixed->top >= SLICES_MAX)
        mixed->top = now.index;
    bool whole = counts_frames(mixed, now) || now.index >= mixed->top;
    if (whole)
        mixed->refused = 0;
    else
        refuse(mixed, now, written_ns && written_ns != mixed->written_ns);
    mixed->judged = now;
    mixed->written_ns = written_ns;
    return whole;
}

bool mixed_frames_stayed_whole(const struct mixed_frames *mixed, uint64_t index)
{
    /*
     * If cnt1 changed during the read, the camera has begun the next frame. But pyMilk adds 1 to
     * cnt1 just after every whole frame, and that change is allowed.
     */
    return index == mixed->judged.index || (index == mixed->judged.index + 1 && !mixed->sliced);
}
