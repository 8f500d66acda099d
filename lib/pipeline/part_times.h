/* How long each part takes, measured on some of the frames. For the loop's thread. */
#ifndef LIB_PIPELINE_PART_TIMES_H
#define LIB_PIPELINE_PART_TIMES_H

#include "base/clock.h"
#include "lib/part/part.h"

struct part_times {
    bool timed; /* the frame under way */
    int64_t lap_ns;
    int64_t spent_ns[PARTS_MAX];
};

static inline void part_times_resume(struct part_times *times)
{
    if (times->timed)
        times->lap_ns = clock_now_ns();
}

/* The time since the last call of either goes to the part at `place`. */
static inline void part_times_lap(struct part_times *times, size_t place)
{
    if (!times->timed)
        return;
    int64_t now = clock_now_ns();
    times->spent_ns[place] += now - times->lap_ns;
    times->lap_ns = now;
}

#endif
