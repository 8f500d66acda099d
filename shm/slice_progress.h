/*
 * Follows a camera that publishes slices, from the counters that the caller passes in: which slices
 * are new, and whether the next frame has overwritten those that were read.
 *
 * With N slices, cnt0 = n and cnt1 = s < N - 1 mean that slices 0 to s of frame n + 1 are there.
 * The last slice raises cnt0 first, and then sets cnt1 to N - 1.
 */
#ifndef SHM_SLICE_PROGRESS_H
#define SHM_SLICE_PROGRESS_H

#include <stddef.h>

#include "shm/counters.h"

struct slice_progress {
    size_t slices;
    uint64_t count;  /* cnt0 of the frame before the one that is being followed */
    size_t given;    /* slices of the followed frame handed out so far */
    size_t verified; /* of those slices, how many are known to have been read in time */
    bool stale;      /* cnt1 has not moved from `old_index`, so it may be a dead writer's */
    uint64_t old_index;

    /* Frames lost so far. */
    uint64_t overrun;     /* the next frame overwrote slices that had not been read */
    uint64_t abandoned;   /* the camera began the frame again, or never finished it */
    uint64_t misnumbered; /* the camera has more slices than `slices` */
};

enum slice_news {
    SLICES_NOTHING_NEW,
    SLICES_ARRIVED, /* `given` has grown */
    SLICES_LOST,    /* the slices that were handed out are void */
};

/* Forgets any frame that was begun, and waits for the counters to move. Counts nothing. */
void slice_progress_start(struct slice_progress *progress, struct counters now);

/*
 * Like slice_progress_start(), but counts as lost the frames that were begun or written and not
 * handed out whole.
 */
void slice_progress_skip(struct slice_progress *progress, struct counters now);

/* Says what the counters show. With SLICES_ARRIVED, `first` is the first new slice. */
enum slice_news slice_progress_look(struct slice_progress *progress, struct counters now,
                                    size_t *first);

/*
 * Whether the slices last handed out were intact, judged by the counters as they were after the
 * pixels had been read. `first_changed` says that pixels of slice 0 had by then changed.
 */
bool slice_progress_verify(struct slice_progress *progress, struct counters now,
                           bool first_changed);

#endif
