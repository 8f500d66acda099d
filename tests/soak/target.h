/* The daemon under test, in a private stream directory that becomes this process's default. */
#ifndef TESTS_SOAK_TARGET_H
#define TESTS_SOAK_TARGET_H

#include "lib/status/status.h"
#include "shm/writer.h"
#include "tests/support/test_vectors.h"

#define TARGET_NAME "soak"
#define TARGET_CAMERA "camera"
#define TARGET_OUTPUT "modes"

struct target_settings {
    const char *devices;  /* such as "cpu,cuda:0" */
    const char *engine;   /* or NULL */
    const char *key_file; /* for devices on workers, or NULL */
    long slices;          /* 0 for whole frames */
    bool spin, windows;
};

struct target {
    char directory[64];
    pid_t pid;
    struct stream *matrix;
    struct writer *matrix_writer; /* of the stream that the daemon follows */
};

struct footprint {
    long kilobytes, descriptors;
    long votes; /* for `descriptors`, where it stands for many readings */
};

/* Returns once it is ready, on matrix 0 and with no camera yet. Stop it after a failure too. */
int target_start(struct target *target, const struct target_settings *settings,
                 const struct test_vectors *vectors, struct error *err);
/*
 * Fails unless the daemon ends cleanly. With `show_log`, or then, its log goes to standard error.
 */
int target_stop(struct target *target, bool show_log, struct error *err);

/* Its status as of some moment after this call began. */
int target_status(struct status *status, struct error *err);
struct footprint target_footprint(const struct target *target);

#endif
