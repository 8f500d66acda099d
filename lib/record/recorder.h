/*
 * The loop's end of recording. The lead copies each record into a ring and never waits; a thread of
 * the recorder's own does the rest. The recorder follows each generation's `record` group, and has
 * neither ring nor thread until a generation has that group.
 */
#ifndef LIB_RECORD_RECORDER_H
#define LIB_RECORD_RECORDER_H

#include <time.h>

#include "lib/record/archive.h"

struct recorder;

/* Control thread. */

struct recorder *recorder_create(struct error *err);
/* Once, when the lead has stopped for good: writes what is left, unless the disk is slow. */
void recorder_finish(struct recorder *recorder);
/* After recorder_finish. Both take NULL. */
void recorder_free(struct recorder *recorder);

/*
 * Call this for every generation, the first too, before the lead is given that generation. An
 * earlier generation that was prepared and not adopted is forgotten. Fails if record.directory
 * cannot be written.
 */
int recorder_prepare(struct recorder *recorder, const struct generation *generation,
                     uint64_t number, struct error *err);

/* Any thread but the lead. */
void recorder_report(struct recorder *recorder, struct record_report *report);

/* Lead thread. None of these allocates, logs or locks. */

/* The pipeline has just been opened with the prepared generation, or has adopted it. */
void recorder_adopt(struct recorder *recorder, const struct pipeline *pipeline);
/*
 * Call this whenever pipeline_open_reason has changed, or the state has changed between frames.
 * `zeroed` says that the command `zero` was the cause.
 */
void recorder_mark(struct recorder *recorder, const struct pipeline *pipeline, bool zeroed);

/* Before each frame. Returns the `raw` for pipeline_take: NULL unless pixels are recorded. */
void *recorder_expect(struct recorder *recorder, const struct pipeline *pipeline, size_t sensor,
                      enum element_type type);

struct frame_facts {
    uint64_t frame, missed;
    struct timespec atime;         /* the input's, which may be anything */
    int64_t seen_ns, published_ns; /* as clock_now_ns gives them */
    enum verdict verdict;
};

/* For that frame, after publishing and pipeline_complete, and before pipeline_rest. */
void recorder_frame(struct recorder *recorder, struct pipeline *pipeline,
                    const struct frame_facts *facts);

#endif
