#include "shm/slice_progress.h"

void slice_progress_start(struct slice_progress *progress, struct counters now)
{
    progress->count = now.count;
    progress->given = progress->verified = 0;
    progress->stale = true;
    progress->old_index = now.index;
}

void slice_progress_skip(struct slice_progress *progress, struct counters now)
{
    if (now.count == progress->count || count_went_back(progress->count, now.count))
        progress->abandoned += progress->given > 0;
    progress->overrun += frames_between(progress->count, now.count);
    slice_progress_start(progress, now);
}

/*
 * For a moment after cnt0 has moved, cnt1 still names the last slice but one. The counters read
 * the same a whole frame later, so they say nothing until they move on.
 */
static bool may_be_finishing(const struct slice_progress *progress, struct counters now)
{
    return now.count != progress->count && now.writing && now.index == progress->slices - 2;
}

/* How many slices of frame `now.count` the next frame may have overwritten. */
static uint64_t overwritten(const struct slice_progress *progress, struct counters now)
{
    return (now.index == progress->slices - 1 ? 0 : now.index + 1) + now.writing;
}

/*
 * A raised write flag may still belong to the last slice, or already to slice 0 of the next frame,
 * so slice 0 cannot be trusted yet.
 */
static bool first_is_in_doubt(const struct slice_progress *progress, struct counters now)
{
    return progress->verified == 0 && now.writing && now.index == progress->slices - 1;
}

/* Gives up the frame that was begun, and counts it by its cause. */
static void lose(struct slice_progress *progress, struct counters now)
{
    bool same = now.count == progress->count;
    progress->given = progress->verified = 0;
    /* The frame of a camera with too many slices is counted when its cnt0 comes. */
    if (same && now.index >= progress->slices - 1)
        return;
    if (same || count_went_back(progress->count, now.count)) {
        progress->abandoned++;
    } else {
        *(now.index < progress->slices ? &progress->overrun : &progress->misnumbered) += 1;
        progress->count++;
    }
}

static enum slice_news give(struct slice_progress *progress, size_t end, size_t *first)
{
    if (end <= progress->given)
        return SLICES_NOTHING_NEW;
    *first = progress->given;
    progress->given = end;
    return SLICES_ARRIVED;
}

static enum slice_news begin_frame(struct slice_progress *progress, struct counters now,
                                   size_t *first)
{
    size_t last = progress->slices - 1;
    if (now.count == progress->count) {
        progress->stale &= now.index == progress->old_index;
        if (progress->stale || now.index >= last)
            return SLICES_NOTHING_NEW;
        return give(progress, now.index + 1, first);
    }
    uint64_t frames = frames_between(progress->count, now.count);
    if (frames == 0 || now.index > last) {
        progress->misnumbered += frames;
        slice_progress_start(progress, now);
        return SLICES_NOTHING_NEW;
    }
    if (first_is_in_doubt(progress, now))
        return SLICES_NOTHING_NEW;
    bool complete = now.index == last;
    progress->overrun += frames - complete;
    progress->count = now.count - complete;
    progress->stale = false;
    return give(progress, now.index + 1, first);
}

/* Whether the counters are those of the frame that was begun, with no slice taken back. */
static bool still_arriving(const struct slice_progress *progress, struct counters now)
{
    return now.count == progress->count && now.index < progress->slices - 1 &&
           now.index + 1 >= progress->given;
}

/*
 * Whether the frame that was begun is complete, and none of its unverified slices has been
 * overwritten.
 */
static bool rest_is_there(const struct slice_progress *progress, struct counters now)
{
    return now.count == progress->count + 1 && now.index < progress->slices &&
           overwritten(progress, now) <= progress->verified;
}

enum slice_news slice_progress_look(struct slice_progress *progress, struct counters now,
                                    size_t *first)
{
    if (may_be_finishing(progress, now))
        return SLICES_NOTHING_NEW;
    if (progress->given == 0)
        return begin_frame(progress, now, first);
    if (still_arriving(progress, now))
        return give(progress, now.index + 1, first);
    if (now.count == progress->count + 1 && first_is_in_doubt(progress, now))
        return SLICES_NOTHING_NEW;
    /* If cnt0 has moved and cnt1 has not, the writer may have written a whole other frame. */
    if (now.index + 1 != progress->given && rest_is_there(progress, now))
        return give(progress, progress->slices, first);
    lose(progress, now);
    return SLICES_LOST;
}

bool slice_progress_verify(struct slice_progress *progress, struct counters now, bool first_changed)
{
    bool complete = progress->given == progress->slices;
    /* The counters are ambiguous now, so these slices are judged together with the next ones. */
    if (!complete && now.count == progress->count + 1 &&
        (may_be_finishing(progress, now) || first_is_in_doubt(progress, now)))
        return true;
    bool arriving = still_arriving(progress, now);
    if (!arriving && !rest_is_there(progress, now)) {
        lose(progress, now);
        return false;
    }
    /* A camera that began again can be back at the same cnt1 before anyone has looked. */
    if (first_changed && (arriving || overwritten(progress, now) == 0)) {
        progress->abandoned++;
        progress->given = progress->verified = 0;
        return false;
    }
    progress->verified = progress->given;
    if (complete) {
        progress->count++;
        progress->given = progress->verified = 0;
    }
    return true;
}
