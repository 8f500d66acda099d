/* The rows of fields.def as data, from which every form of a status is made. */
#ifndef LIB_STATUS_FIELDS_H
#define LIB_STATUS_FIELDS_H

#include "lib/status/status.h"

/* Element 0 of the stream. It would change only if a field changed its place or its meaning. */
enum { STATUS_FORMAT = 1 };

enum field_type { FIELD_FLAG, FIELD_STATE, FIELD_COUNT, FIELD_REAL, FIELD_TEXT, FIELD_BINS };

/* What a field describes. The owners from OWNER_FIXED_STAGE on are only in the stream. */
enum field_owner {
    OWNER_LOOP,
    OWNER_LATENCY,
    OWNER_SENSOR,
    OWNER_MIRROR,
    OWNER_STAGE,
    OWNER_DEVICE,
    OWNER_WORST,
    OWNER_FIXED_STAGE,
    OWNER_FIXED_DEVICE,
    OWNERS
};

struct status_owner {
    const char *key;     /* of its object or list in the JSON; NULL for the loop itself */
    const char *prefix;  /* of its fields' names in the stream */
    size_t offset, size; /* of its first entry in memory */
    size_t capacity;     /* how many entries the stream has room for; above 1 it is a list */
    size_t count_offset; /* of the member of struct status that counts a list's entries */
};

struct status_field {
    enum field_owner owner;
    enum field_type type;
    const char *member, *help;
    size_t offset, size; /* of the member in its struct */

    /* The options of a row. */
    const char *stream_name;  /* if not the owner's prefix and the member's name */
    const char *key;          /* in the JSON, if not the member's name */
    const char *const *words; /* that the JSON gives for the values 0, 1 and so on */
    const char *metric;       /* without "aortc_". A name that ends in "_total" is a counter's */
    const char *label[2];     /* a name and a value, where neighbouring rows share a metric */
    const char *metric_help;  /* if `help` does not describe the metric */
    const char *report;       /* for `aortc status`: a loop's line, or a clause in a sensor's or a
                                 mirror's line. {} stands for the value */
    uint64_t most;            /* a reader takes no larger count; 0 for no bound */
    bool live;                /* reads as 0 once the daemon has gone */
    bool stream_only;         /* is left out of the JSON */
    bool names_stage;         /* is a place among the stages, and the JSON gives that one's name */
    bool metric_inverts;      /* the metric is 1 while the flag is false */
};

extern const struct status_owner status_owners[OWNERS];
/* In the order of the stream, from element 1 on. Ends with a NULL member. */
extern const struct status_field status_fields[];

#define EACH_FIELD(each) \
    for (const struct status_field *(each) = status_fields; (each)->member; (each)++)

enum { FIELD_NAME_SIZE = 80 };

/* Writes the field's name in the stream, such as "sensors.flux", and returns `name`. */
const char *field_stream_name(const struct status_field *field, char name[FIELD_NAME_SIZE]);
/* The field's key in its owner's JSON object, or NULL if the JSON lacks the field. */
const char *field_key(const struct status_field *field);
/* How many elements of the stream the field takes, for all the entries of its owner. */
size_t field_element_count(const struct status_field *field);

/* These three take only the owners before OWNER_FIXED_STAGE, which struct status holds. */
size_t status_entry_count(const struct status *status, enum field_owner owner);
const void *field_value(const struct status_field *field, const struct status *status,
                        size_t entry);
/* A text counts as 1 unless it is empty. Not for FIELD_BINS. */
double field_number(const struct status_field *field, const struct status *status, size_t entry);

/* Sets the `live` fields to 0. */
void status_clear_live_fields(struct status *status);

size_t status_element_count(void);
void status_encode(const struct status *status, double *elements);
/* Takes any elements safely. A field that lies beyond `count` is empty, 0 or NAN. */
void status_decode(const double *elements, size_t count, struct status *status);

#endif
