/* A thread that reads the daemon's output stream and judges all that it reads. */
#ifndef TESTS_SOAK_CHECKER_H
#define TESTS_SOAK_CHECKER_H

#include "base/spread.h"
#include "shm/reader.h"
#include "tests/support/test_vectors.h"

struct checked {
    uint64_t findings[FINDINGS];
    uint64_t swaps;           /* times that the matrix in use changed */
    struct spread latency_us; /* from the camera's stamp to reading the output */
};

struct checker;

/* Keeps the latencies of the first `capacity` outputs. */
struct checker *checker_start(const struct test_vectors *vectors, const char *stream,
                              enum reader_wait wait, size_t capacity, struct error *err);
/* The atime of the newest output that was read, by stamp_ns(). Any thread. */
int64_t checker_answered(const struct checker *checker);
/* Ends the thread and frees the checker. */
struct checked checker_finish(struct checker *checker);

/* Nanoseconds on the clock of the streams' stamps. */
static inline int64_t stamp_ns(struct timespec stamp)
{
    return stamp.tv_sec * INT64_C(1000000000) + stamp.tv_nsec;
}

#endif
