/* Reads what change_log.h wrote beside one file of frames, a line at a time. */
#ifndef LIB_RECORD_CHANGES_H
#define LIB_RECORD_CHANGES_H

#include <limits.h>

#include "lib/part/part.h"

/* Start with all zero, and set `stem`. */
struct changes {
    char stem[PATH_MAX]; /* the path of the pair of files, without their endings */
    int64_t count;       /* of the lines read */

    /* What those lines have put in the place of the file's own generation. */
    char *settings; /* the text, or NULL */
    struct named_array *arrays;
    size_t array_count;

    /* Of the last line alone. */
    int64_t generation;
    bool new_generation, zeroed;
    struct array state; /* empty if the line has no state */

    FILE *lines, *values;
};

int changes_read_line(struct changes *changes, struct error *err);
/* Leaves `changes` all zero. */
void changes_close(struct changes *changes);

#endif
