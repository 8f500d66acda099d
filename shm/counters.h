/* The words of a stream's header that say how far its writer has come. */
#ifndef SHM_COUNTERS_H
#define SHM_COUNTERS_H

#include <stdbool.h>
#include <stdint.h>

struct counters {
    uint64_t count; /* cnt0 */
    uint64_t index; /* cnt1 */
    bool writing;
};

/*
 * How many frames lie between two values of cnt0. A writer may start again from 0, and a count that
 * has gone back is taken as one frame, or as none if it is 0.
 */
static inline uint64_t frames_between(uint64_t before, uint64_t after)
{
    return after - before <= INT64_MAX ? after - before : after != 0;
}

static inline bool count_went_back(uint64_t before, uint64_t after)
{
    return after - before > INT64_MAX;
}

#endif
