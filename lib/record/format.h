/* What a file of frames holds. See docs/telemetry-format.md; later versions may only add. */
#ifndef LIB_RECORD_FORMAT_H
#define LIB_RECORD_FORMAT_H

#include <stdint.h>

#include "lib/part/part.h"
#include "lib/settings/settings.h"

#define TELEMETRY_VERSION 2
#define TELEMETRY_VERSION_CARD "AORTCTLM"
#define TELEMETRY_TABLE "FRAMES"
#define TELEMETRY_PREFIX "frames-"
#define CHANGES_PREFIX "changes-"
#define CHANGES_LINES ".jsonl"
#define CHANGES_VALUES ".f32"
/* A last column of one byte that is never 0, so that a row whose end was lost shows as such. */
#define WHOLE_COLUMN "WHOLE"

/* The integers that every record has. Times are nanoseconds since 1970. */
enum field {
    FIELD_FRAME,    /* the input's cnt0 */
    FIELD_SEQUENCE, /* counts the frames that the loop took, recorded or not */
    FIELD_MISSED,   /* frames that went by unseen just before this one */
    FIELD_GENERATION,
    FIELD_ACQUIRED, /* the input's atime */
    FIELD_SEEN,
    FIELD_PUBLISHED,
    FIELD_CLOSED,  /* as the frame arrived */
    FIELD_REASON,  /* enum open_reason, after the frame */
    FIELD_VERDICT, /* enum verdict */
    FIELD_PRESENT, /* a bit for each released column that holds values; others then hold NaN */
    FIELD_CHANGE,  /* how many of the file's changes apply; not in format 1 */
    FIELDS
};

/* A vector that each record has. */
struct column {
    char name[VECTOR_NAME_SIZE]; /* in lower case, such as "open_loop"; in upper case in a file */
    struct shape shape;
};

/* The cameras' frames come first, then the stages' vectors, then what the loop sampled. */
struct columns {
    size_t count, inputs;
    const struct column *items;
    enum element_type input_types[SENSORS_MAX]; /* the others are float32 */
};

/* In lower case. */
const char *field_name(enum field field);
/* The card with the type of a sensor's frames: INTYPE, then INTYPE2 and so on. */
void input_type_card(size_t sensor, char card[16]);

/* Fails unless `name` is a word of record.stages, perhaps after a sensor's or a mirror's name. */
int column_check_stage(const char *name, struct error *err);

/* The rest is real-time safe. */

/* The place of the column with that name, in any letter case, or -1. */
int columns_find(const struct columns *columns, const char *name);
enum element_type column_type(const struct columns *columns, size_t column);
size_t column_bytes(const struct columns *columns, size_t column);
/* A row is the fields, as int64_t, and then the columns, with no padding. */
size_t row_bytes(const struct columns *columns);

#endif
