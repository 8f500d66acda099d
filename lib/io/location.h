/* Where an array is: a path, "PATH[HDU]" or "stream:NAME". */
#ifndef LIB_IO_LOCATION_H
#define LIB_IO_LOCATION_H

#include "shm/directory.h"

#define ARRAY_STREAM_PREFIX "stream:"

/* NAME of "stream:NAME", or NULL for a path. */
const char *array_stream_name(const char *location);

/* "stream:NAME", for a name that stream_name_check() passes. */
struct stream_location {
    char text[sizeof ARRAY_STREAM_PREFIX + STREAM_NAME_MAX];
};
struct stream_location stream_location(const char *name);

/* A location that is not a stream's, taken apart. */
struct file_location {
    char path[PATH_MAX];
    char hdu[80]; /* empty if none is chosen */
};
/* A final "[HDU]" is part of the path if a file has that very name. */
struct file_location file_location(const char *location);

/*
 * Whether two locations lead to one file, also through links and whichever HDUs they choose. A
 * stream is looked for in the default directory.
 */
bool array_same_place(const char *a, const char *b);

/*
 * Fails before long work if a result could not be saved at `output`, or would replace one of the
 * `inputs` that it is made from. The output and any input may be NULL.
 */
int array_check_output(const char *output, const char *const *inputs, size_t count,
                       struct error *err);

#endif
