/* Works out the lines of resolved.h for a recording that lacks them, as those before 0.3.0 do. */
#ifndef LIB_RECORD_RESOLVE_RECORDING_H
#define LIB_RECORD_RESOLVE_RECORDING_H

#include <stdio.h>

#include "base/error.h"

struct resolve_counts {
    size_t written, kept; /* files of lines */
};

/*
 * `path` is as for telemetry_open. Prints the lines of each file of frames to `out`. If `out` is
 * NULL, it writes them beside each file that has none, whole or not at all, and changes no other
 * file. Fails once interrupt_requested().
 */
int resolve_recording(const char *path, FILE *out, struct resolve_counts *counts,
                      struct error *err);

#endif
