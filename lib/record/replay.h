/* Runs recorded frames through the daemon's own pipeline. A replay touches no stream. */
#ifndef LIB_RECORD_REPLAY_H
#define LIB_RECORD_REPLAY_H

#include "lib/pipeline/pipeline.h"
#include "lib/record/load_generation.h"

/* One stage, over the frames for which both the recording and the replay have it. */
struct stage_comparison {
    char name[VECTOR_NAME_SIZE];
    uint64_t frames, different;
    uint64_t values;
    double recorded_squares, replayed_squares, error_squares;
};

struct replay_result {
    uint64_t frames, generations, gaps;
    uint64_t unlike;         /* frames with another verdict, or another state of the loop after */
    uint64_t different;      /* those, and frames with another bit in any stage */
    int64_t first_different; /* the first such frame's number */
    char recorded_by[CREATOR_SIZE]; /* the release that recorded that frame, or the last frame */
    struct error damage;            /* why the last file ended early; otherwise of no kind */
    size_t stage_count;
    struct stage_comparison stages[PARTS_MAX * GROUP_OUTPUTS_MAX];
};

/* Whether the replay has other settings than the loop had, so that differences are expected. */
bool replay_is_trial(const struct replay_options *options);

/*
 * Shows progress, and fails once interrupt_requested(). The output is written whole or not at all.
 */
int replay_run(const char *path, const struct replay_options *options, struct replay_result *result,
               struct error *err);

#endif
