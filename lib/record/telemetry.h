/* Reads a recording one record at a time, in memory that does not grow with its length. */
#ifndef LIB_RECORD_TELEMETRY_H
#define LIB_RECORD_TELEMETRY_H

#include <limits.h>

#include "lib/record/changes.h"
#include "lib/record/format.h"

struct telemetry;

enum { CREATOR_SIZE = 72 };

/* One file of a recording: records with the same columns, and no drop among them. */
struct telemetry_file {
    const char *path;
    long version;
    char creator[CREATOR_SIZE]; /* the release that wrote the file, such as "aortc 0.1.0" */
    char settings[PATH_MAX];    /* the path of its first generation's settings */
    char *storages;             /* for device_pool_fix_storages, or NULL */
    char *state_pieces;         /* as state_pieces_text gives them, or NULL */
    struct columns columns;
    long every; /* the file holds one frame in this many */
    size_t rows;
    size_t modes; /* 0 if neither a card nor a column tells */
    /* The changes up to the present record. They are read only if all columns are wanted. */
    struct changes changes;
};

/* A record is valid until the next record is read. */
struct telemetry_record {
    const struct telemetry_file *file;
    size_t row; /* within the file */
    int64_t fields[FIELDS];
    /* As file->columns says. NULL if not asked for, not recorded, or not given by this frame. */
    const void **values;
    /* A file or a change begins with this record. The members below are set only then. */
    bool begins;
    bool zeroed;        /* the controller was zeroed just before this record */
    const float *state; /* the pipeline's state before this record, or NULL */
    size_t state_size;
};

/* Whether `path` is a folder or a file of frames, as opposed to an array. */
bool telemetry_is_at(const char *path);

/*
 * `path` is a recording's folder, a folder that holds just one recording, or one file of frames.
 * Only the columns named in `wanted` are read. That list ends with NULL, and must outlast the
 * reading; without a list, all columns are read.
 */
struct telemetry *telemetry_open(const char *path, const char *const *wanted, struct error *err);
/* Takes NULL. */
void telemetry_close(struct telemetry *telemetry);

/*
 * 1 with the next record, 0 at the end, or -1. Damage in the last file, after at least one good
 * record, is the end and is logged as a warning.
 */
int telemetry_next(struct telemetry *telemetry, const struct telemetry_record **record,
                   struct error *err);
/* Passes over the rest of the present file, so that the next record is a file's first. */
void telemetry_skip_file(struct telemetry *telemetry);
/* The warning about damage, or NULL. */
const char *telemetry_damage(const struct telemetry *telemetry);
/* The values of the column with that name, or NULL. `count`, unless NULL, gets their number. */
const void *telemetry_values(const struct telemetry_record *record, const char *name,
                             size_t *count);

/* Shows how far the reading has come. The caller clears the display. */
void telemetry_show_progress(const struct telemetry *telemetry, const char *label);

#endif
