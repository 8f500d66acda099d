/* A part of aortc that is loaded on first use, with its libraries. Not for real-time threads. */
#ifndef LIB_UTIL_MODULE_H
#define LIB_UTIL_MODULE_H

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

struct module {
    const char *file;     /* looked for beside the program, and in ../lib/aortc from there */
    const char *variable; /* an environment variable that may name another file */
    const char *title;    /* for messages, such as "CUDA" */
    const char *absence;  /* the message if there is no such file */
    /* Leave these zero. */
    void *handle;
    struct error failure;
};

/* Looks for a module's `file` in its usual places, and loads nothing. */
bool module_find(const char *file, char path[PATH_MAX]);

/* Loads the module if need be, and returns the table that it exports under `name`, or NULL. */
const void *module_table(struct module *module, const char *name, struct error *err);

#endif
