/* Files that are written whole or not at all. */
#ifndef LIB_UTIL_FILE_H
#define LIB_UTIL_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

/* A file in the making, under a hidden name beside its final one. */
struct pending_file {
    char path[PATH_MAX];
    char temporary[PATH_MAX];
    FILE *out; /* after pending_file_open() */
};

/* Chooses a `temporary` name that nobody can guess, for a library that creates the file itself. */
int pending_file_name(struct pending_file *pending, const char *path, struct error *err);
/* Chooses the temporary name and creates that file, for writing through `out`. */
int pending_file_open(struct pending_file *pending, const char *path, struct error *err);
/* Closes, flushes to disk and renames into place. On failure the temporary file is removed. */
int pending_file_commit(struct pending_file *pending, struct error *err);
void pending_file_discard(struct pending_file *pending);

int file_write(const char *path, const void *data, size_t size, struct error *err);

/*
 * Fails if `path` could not be written, so that a command can fail before long work instead of
 * after it.
 */
int file_check_writable(const char *path, struct error *err);

#endif
