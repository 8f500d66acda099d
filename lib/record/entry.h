/* A record on its way from a pipeline to a file, and what is kept of its generation meanwhile. */
#ifndef LIB_RECORD_ENTRY_H
#define LIB_RECORD_ENTRY_H

#include <jansson.h>

#include "lib/pipeline/pipeline.h"
#include "lib/record/format.h"

/* What a recording needs of a generation. A snapshot does not change, and outlives its generation
 * for as long as entries refer to it. */
struct snapshot {
    size_t references; /* one thread at a time may share or release */
    uint64_t number;
    struct settings *settings;
    struct arrays *arrays;
    json_t *geometry;       /* see geometry.h */
    struct columns columns; /* without the cameras' types, which each entry has */
    struct column_origin *origins;
    size_t state_size, modes;
    char *state_pieces;
    char storages[STORAGES_SIZE]; /* filled in by whoever has the pipeline, before any record */
};

/* The snapshot has those of the generation's columns that record.stages asks for. */
struct snapshot *snapshot_create(const struct generation *generation, uint64_t number,
                                 struct error *err);
struct snapshot *snapshot_share(struct snapshot *snapshot);
/* Takes NULL. */
void snapshot_release(struct snapshot *snapshot);

/* The rest is real-time safe. */

struct entry {
    struct snapshot *snapshot;
    uint8_t input_types[SENSORS_MAX]; /* each an enum element_type, as the camera gave it */
    bool has_state;
    bool breaks;            /* this entry begins a file */
    bool jumps;             /* its state does not follow from the record before */
    bool zeroed;            /* the controller was zeroed since the record before */
    bool kept;              /* for the recording, and not only for a fault's history */
    enum open_reason fault; /* if not OPEN_NOT, this is no record but says that the loop opened */
    int64_t fields[FIELDS]; /* the rest of the row follows, and then the state before the frame */
};

/* For an entry whose first three members are set. */
struct columns entry_columns(const struct entry *entry);
size_t entry_bytes(const struct entry *entry);
/* NULL if the entry has no state. */
float *entry_state(const struct entry *entry);

/*
 * After pipeline_complete: fills the columns, and the fields that the pipeline and the snapshot
 * know. `pixels` has each sensor's frame, and is read only if those are recorded.
 */
void entry_fill(struct entry *entry, struct pipeline *pipeline, const void *const *pixels);

#endif
