/* Looks at recordings for a test. */
#ifndef TESTS_SUPPORT_RECORDING_H
#define TESTS_SUPPORT_RECORDING_H

#include "lib/record/telemetry.h"

struct recording_summary {
    size_t files, rows, good, gaps;
    int64_t first[FIELDS], last[FIELDS];
};

/* Reads a whole recording, or fails. `check`, unless NULL, sees each record. */
struct recording_summary read_recording(const char *path,
                                        void (*check)(const struct telemetry_record *record));

/* Saves an array of seeded random values within ±0.1. */
void save_small_values(const char *location, struct shape shape, uint64_t seed);

size_t count_files(const char *pattern);
/* The one path that matches. */
const char *find_file(const char *pattern);
/*
 * Expects fitsverify to accept the files, and with `strict` to give no warning. Skips the test if
 * fitsverify is not installed.
 */
void expect_fitsverify(const char *pattern, bool strict);

/* Expects the replay to equal the recording, and returns how many frames it ran. */
size_t expect_exact_replay(const char *path);

#endif
