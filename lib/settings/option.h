/*
 * How a group of settings is declared. Parsing, checks, printing, `set`, the loading of arrays and
 * the reference page all come from these tables.
 */
#ifndef LIB_SETTINGS_OPTION_H
#define LIB_SETTINGS_OPTION_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "lib/device/device_id.h"
#include "shm/directory.h"

enum {
    GROUP_OUTPUTS_MAX = 4,
    SETTINGS_NAMES_MAX = 32,
    SETTINGS_CPUS_MAX = 256,
    SETTINGS_KEY_SIZE = 80
};

enum option_type {
    OPTION_BOOL,
    OPTION_INTEGER,     /* long */
    OPTION_REAL,        /* double */
    OPTION_CHOICE,      /* an enumeration: the place of the word in `words` */
    OPTION_PERMISSIONS, /* long, written in octal */
    OPTION_PAIR,        /* struct pair */
    OPTION_DEVICES,     /* struct device_list */
    OPTION_CPUS,        /* struct cpu_list */
    OPTION_FLAGS,       /* unsigned: a bit for each of `words` */
    OPTION_PER_MODE,    /* struct per_mode */
    /* From here on the field is a char *, which is NULL when unset. */
    OPTION_TEXT,
    OPTION_VERSION, /* one of `words`, the first by default */
    OPTION_NAME,    /* of a stream */
    OPTION_OUTPUT,  /* the name of a stream that the loop writes */
    OPTION_NAMES,   /* of streams that the loop reads, with commas between them */
    OPTION_PATH,
    OPTION_ARRAY, /* "stream:NAME", or the absolute path of a file */
};

struct pair {
    long x, y;
};

struct device_list {
    size_t count; /* 0: choose */
    struct device_id items[DEVICES_MAX];
};

struct cpu_list {
    size_t count;
    int items[SETTINGS_CPUS_MAX];
};

struct option {
    const char *name; /* within its group, such as "gain" */
    size_t offset;    /* in the group's struct */
    enum option_type type;
    bool live;       /* a running loop can take a new value */
    bool required;   /* wherever its group is present */
    double fallback; /* the default, for types that hold numbers */
    double min, max;
    const char *const *words; /* ends with NULL */
    const char *unset;        /* where the default stands for "no value": what that means */
    const char *element;      /* of a per-mode value, if those are not modes: such as "actuator" */
    const char *replaces;     /* another option that is the same quantity, and yields to this one */
    /*
     * For an array. If `sampled` is set and the array is a stream, the loop reads it between frames
     * with no new generation, and records it in a column of that name.
     */
    const char *sampled;
    bool first_element; /* only that is used, and it is sampled whether or not cnt0 has moved */
    bool any_value;     /* NaN and infinity are loaded, for the part to judge */
    /* The stream may be optional. While it is absent, a per-mode option is `neutral`.
     */
    bool may_be_absent;
    double neutral;
    const char *help;
};

/* Before "stream:NAME", for a stream that need not exist. Alone, it is one that never does. */
#define OPTIONAL_PREFIX "optional:"

/* For a table of options. SETTINGS is to be defined as the group's struct. */
#define AT(field) offsetof(SETTINGS, field)
#define KEY(field) #field, AT(field)
#define LIVE .live = true
#define RANGE(low, high) .min = (low), .max = (high)

enum group_presence {
    PRESENCE_RESTART, /* adding or removing it needs a restart */
    PRESENCE_LIVE,
    PRESENCE_IDLE, /* an empty group is the same as none */
};

/* A loop has the group once, once for each sensor, or once for each mirror. */
enum group_scope { SCOPE_LOOP, SCOPE_SENSOR, SCOPE_MIRROR };

/* The kind of part that a group describes. Such a group begins a struct part_type. */
enum group_role { ROLE_NONE, ROLE_STAGE, ROLE_CONTROLLER, ROLE_MIRROR };

/* A vector that a part gives. A part's first output goes on to the next part. */
struct group_output {
    const char *name;   /* in telemetry and in record.stages */
    const char *option; /* the option that names its stream */
    bool closed_only;   /* the vector is published only while the loop is closed */
};

struct option_group {
    const char *name;
    size_t size;                  /* of its struct, which begins with `bool present` */
    const struct option *options; /* ends with a NULL name */
    enum group_scope scope;
    enum group_presence presence;
    /* Optional: the rules between its keys. `controlled` says that the loop has a controller. */
    int (*check)(const void *settings, const char *path, bool controlled, struct error *err);
    const char *help;
    enum group_role role;
    struct group_output outputs[GROUP_OUTPUTS_MAX];
    bool multiplies; /* the group's struct begins with a struct multiply_settings */
};

/* NULL if the group has none of that name. */
const struct option *option_find(const struct option_group *group, const char *name);
/* Fails unless `number`, which is finite, is within the option's bounds. */
int option_check_bounds(const struct option *option, double number, struct error *err);
/* Where the field keeps the location of an array, or NULL if its type cannot name one. */
char **option_array(const struct option *option, const void *field);
/* Replaces a text field, such as &settings->streams.directory, by a copy of `text` or by NULL. */
int settings_set_text(char **field, const char *text, struct error *err);
/* What an array's field holds, without OPTIONAL_PREFIX. */
const char *array_location(const char *text);
bool array_is_optional(const char *text);
/* Takes the first name off an OPTION_NAMES, which may be NULL. False if none is left. */
bool names_next(const char **list, struct stream_name *name);
bool names_have(const char *list, const char *name);

#endif
