/*
 * Reads the cameras, and hands the pipeline their frames as they come until it has a whole set: a
 * frame of each sensor, all of one moment. For the lead thread, except for create and free.
 */
#ifndef LIB_LOOP_FRAME_SETS_H
#define LIB_LOOP_FRAME_SETS_H

#include "lib/loop/pinned_camera.h"
#include "lib/loop/sampling.h"
#include "lib/record/recorder.h"
#include "shm/reader.h"

struct frame_sets;

/* It borrows both. NULL when memory is short. */
struct frame_sets *frame_sets_create(struct pipeline *pipeline, struct recorder *recorder);
void frame_sets_free(struct frame_sets *sets);

/* `reader` may be NULL. With `afresh`, its timeout counts from now. */
void frame_sets_set_input(struct frame_sets *sets, size_t sensor, struct reader *reader,
                          enum element_type type, bool afresh);
/* How the cards see that reader's stream, or NULL. */
void frame_sets_set_pinned(struct frame_sets *sets, size_t sensor, struct pinned_camera *pinned);
/* The pipeline has adopted a generation in place of `old`. */
void frame_sets_adopt(struct frame_sets *sets, const struct generation *old);

/* True once the set is whole; false at the deadline, with what has come kept for the next call. */
bool frame_sets_gather(struct frame_sets *sets, struct sampled_streams *sampled,
                       int64_t deadline_ns);
/* When the set's first pixels came, or 0 if none have. */
int64_t frame_sets_begun_ns(const struct frame_sets *sets);
/* Gives up the set, which counts as missed if it had begun. */
void frame_sets_drop(struct frame_sets *sets);

struct frame_set {
    const struct frame *origin; /* of the first sensor that is waited for */
    int64_t seen_ns;            /* of the frame that made it whole */
    uint64_t missed;            /* sets since the last whole one */
    bool stale;                 /* a sensor that is not waited for is long overdue */
};

/* Takes the whole set for pipeline_compute. False if it has been given up meanwhile. */
bool frame_sets_use(struct frame_sets *sets, struct frame_set *set);
/* After that set: a sensor that has repeated its frame input.max_repeats times, or NULL. */
const struct sensor *frame_sets_find_frozen(struct frame_sets *sets);

/*
 * Whether the loop must open, with `event`, for want of frames; no wait counts from before
 * `since_ns`. `culprit` is a sensor's label, or NULL.
 */
bool frame_sets_timed_out(struct frame_sets *sets, int64_t now_ns, int64_t since_ns,
                          enum loop_event *event, const char **culprit);
/* The shortest input.timeout of the sensors that are waited for. */
int64_t frame_sets_timeout_ns(const struct frame_sets *sets);

struct sensor_report {
    uint64_t frames, missed; /* of its own: those that were used, and those that were not */
    bool flowing;            /* it has a stream, and has not timed out */
    bool doubted; /* no set forms, as its times and its cnt0 disagree on which frames to pair */
    struct reader_losses losses;
};

/* Fills in an item for each sensor, and returns the sets that have been missed. */
uint64_t frame_sets_report(const struct frame_sets *sets, struct sensor_report *sensors);
bool frame_sets_flowing(const struct frame_sets *sets);

#endif
