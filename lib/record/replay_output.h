/* The recording that a replay writes. Its folder has a hidden name until it is whole. */
#ifndef LIB_RECORD_REPLAY_OUTPUT_H
#define LIB_RECORD_REPLAY_OUTPUT_H

#include "lib/record/entry.h"
#include "lib/record/telemetry.h"

struct replay_output;

/* Nothing may be at `path` yet. */
struct replay_output *replay_output_open(const char *path, struct error *err);
int replay_output_commit(struct replay_output *output, struct error *err);
/* Removes what was not committed. Takes NULL. */
void replay_output_close(struct replay_output *output);

/* Before the frame of `first` runs: begins a file or a change, as that record does. */
int replay_output_begin(struct replay_output *output, const struct pipeline *pipeline,
                        const struct telemetry_record *first, struct error *err);
/* After pipeline_complete. `fields` gives the fields that entry_fill does not set. */
int replay_output_add(struct replay_output *output, struct pipeline *pipeline,
                      const int64_t fields[FIELDS], const void *const *pixels, struct error *err);

#endif
