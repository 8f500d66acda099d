/*
 * The lines of resolved-NNNNNN.jsonl, one for each generation in a file of frames. They tell a
 * reader what the loop made of its settings, so that no reader has to work that out again.
 */
#ifndef LIB_RECORD_RESOLVED_H
#define LIB_RECORD_RESOLVED_H

#include <limits.h>

#include "lib/record/entry.h"

/* The path of the lines that belong to a file of frames. */
void resolved_path(const char *frames_path, char path[PATH_MAX]);

/*
 * The line for `snapshot`, whose settings the recording has as `text`. It leaves out whatever is
 * the same in `*in_force`, which is NULL for a file's first line, and then replaces `*in_force`.
 * The caller releases both. NULL on failure.
 */
json_t *resolved_line(const struct snapshot *snapshot, const char *text, json_t **in_force,
                      struct error *err);

#endif
