/* Whether the frames of two sensors show the same moment, by input.sync and input.window. */
#ifndef LIB_LOOP_MOMENTS_H
#define LIB_LOOP_MOMENTS_H

#include "base/clock.h"
#include "lib/settings/settings.h"
#include "shm/reader.h"

enum { PERIODS_KEPT = 8, FIRST_SILENCE_NS = 50 * NS_PER_MS };

struct moment {
    bool by_count;
    uint64_t count;
    int64_t atime_ns;           /* 0 if the writer set none for this frame */
    int64_t absent_ns, seen_ns; /* the frame arrived between these */
    int64_t window_ns;          /* as the settings say, or 0 */
    int64_t period_ns;          /* of its camera, or 0 while that is not known */
};

/* What a sensor's frames have shown so far. All zero at first. */
struct moments {
    struct moment last;
    int64_t absent_ns; /* when its next frame was last known not to be there; kept by the caller */
    int64_t stamp_ns;  /* the header's atime at the last frame */
    int64_t periods_ns[PERIODS_KEPT];
    size_t periods;
    int64_t attached_ns;
    /* The newest frame that was seen to arrive while the camera was not read. */
    struct arrival {
        uint64_t count;
        int64_t absent_ns, seen_ns;
    } unread;
};

/* What is known of two cameras whose frames are paired by time. All zero at first. */
struct pairing {
    bool trusted;
    uint8_t doubts; /* the clear pairs that have yet to come before the cameras are trusted */
};

/* The camera has a new stream, or none. */
void moments_restart(struct moments *moments, int64_t now_ns);
/* For each look at the cnt0 of a camera that is not being read. */
void moments_watch(struct moments *moments, uint64_t count, int64_t now_ns);

/* For each complete frame. Sets `last`. */
void moments_note(struct moments *moments, const struct input_settings *input,
                  const struct frame *frame);
/*
 * 0 if they are the same. Otherwise the sign is that of a − b; a frame whose arrival is too
 * uncertain to tell counts as the earlier.
 */
int moment_compare(const struct moment *a, const struct moment *b);
/* Whether `b` is surely of a later moment than `a`. */
bool moment_precedes(const struct moment *a, const struct moment *b);
/*
 * For two cameras whose last frames are the same moment by moment_compare: whether to believe that.
 * If their cnt0 differ by 1 and their times by much, one camera may instead be most of a frame
 * late.
 */
bool pairing_believes(struct pairing *pairing, const struct moments *a, const struct moments *b);
/*
 * For the first frames of two cameras, when nothing shows yet how long a frame lasts: whether they
 * are the same moment after all, if no camera has another for FIRST_SILENCE_NS.
 */
bool moment_may_prove_same(const struct moment *a, const struct moment *b);
/* The longest sleep after which the next frame's arrival is still certain enough, or INT64_MAX. */
int64_t moments_longest_sleep(const struct moments *moments);

#endif
