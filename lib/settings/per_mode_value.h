/* The field of an option that has a value for each mode. per_mode.h has its functions. */
#ifndef LIB_SETTINGS_PER_MODE_VALUE_H
#define LIB_SETTINGS_PER_MODE_VALUE_H

#include <stddef.h>

enum { MODES_MAX = 1 << 20, MODE_LIST_MAX = 65536, MODE_RANGES_MAX = 16384 };

/* Modes [first, end). An end of MODES_MAX means up to the last mode. */
struct mode_range {
    size_t first, end;
    double value;
};

struct per_mode {
    double number; /* for every mode, unless there is a list or an array */
    double *list;
    size_t list_count;
    char *array;
    struct mode_range *ranges; /* in order, and not overlapping */
    size_t range_count;
};

#endif
