/* Builds a generation again from what a recording kept of it. */
#ifndef LIB_RECORD_LOAD_GENERATION_H
#define LIB_RECORD_LOAD_GENERATION_H

#include "lib/pipeline/generation.h"
#include "lib/record/telemetry.h"

struct replay_options {
    const char *settings; /* a file to use in place of the recorded settings, or NULL */
    char *const *changes; /* such as "control.gain=0.2", on top of either */
    size_t change_count;
    const char *device; /* for every multiply; NULL for what the settings say */
    const char *output; /* a new folder for the result, or NULL */
};

/* The settings that `file` has come to. The caller frees them. */
struct settings *recorded_settings(const struct telemetry_file *file, struct error *err);

/*
 * The generation that `file` has come to, as `options` change it. It samples what the file has a
 * column for, unless that was changed. Arrays are shared with `previous`, which may be NULL.
 */
struct generation *load_generation(const struct telemetry_file *file,
                                   const struct replay_options *options,
                                   const struct generation *previous, struct error *err);

/*
 * The shape of each sensor's frames: as recorded or, failing that, as the settings and arrays
 * suggest. Returns for how many sensors nothing tells.
 */
size_t recorded_frames(const struct telemetry_file *file, const struct settings *settings,
                       const struct arrays *arrays, struct shape frames[SENSORS_MAX]);

#endif
