/* Where streams live. Wherever shm/ takes a `directory`, NULL or "" means the default one. */
#ifndef SHM_DIRECTORY_H
#define SHM_DIRECTORY_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define STREAM_NAME_MAX 79

/* `directory` if given, else $MILK_SHM_DIR if set, else /milk/shm if it exists, else /tmp. */
const char *stream_directory(const char *directory);
/* Fails if that is $MILK_SHM_DIR and is missing, since streams elsewhere would not be the user's.
 */
int stream_directory_check(const char *directory, struct error *err);

/* A name has 1 to 79 bytes, no '/' or control character, and no dot at the start. */
int stream_name_check(const char *name, struct error *err);
int stream_path(char path[PATH_MAX], const char *directory, const char *name, struct error *err);

/*
 * False only if the name leads to nothing. A file that is invalid or out of reach counts, so that
 * the caller opens it and learns what is wrong.
 */
bool stream_exists(const char *directory, const char *name);

/* Whether two names lead to one stream that exists, as milk's links do. Either may be NULL. */
bool same_stream(const char *directory, const char *a, const char *b);

/*
 * Whether `path` is a link that, under fs.protected_symlinks, only its owner may follow: it lies in
 * a sticky folder which all may write and which belongs to someone else.
 */
bool stream_link_is_protected(const char *path);

/* If the name is a symbolic link, only the link is removed. */
int stream_remove(const char *directory, const char *name, struct error *err);

struct stream_name {
    char text[STREAM_NAME_MAX + 1];
};

/* The names in a directory, sorted. Release `*names` with free(). */
int stream_list(const char *directory, struct stream_name **names, size_t *count,
                struct error *err);

#endif
