/*
 * The deadline of a busy wait. It counts only time spent waiting, so a process that was suspended
 * or descheduled does not blame the device that it waits for.
 */
#ifndef BASE_SPIN_DEADLINE_H
#define BASE_SPIN_DEADLINE_H

#include <stdbool.h>

#include "base/clock.h"

/* Start it with the time allowed: struct spin_deadline deadline = {.left_ns = limit}. */
struct spin_deadline {
    int64_t left_ns;
    int64_t last_ns;
    unsigned turns;
};

/*
 * Call this on each turn of the wait. To keep a turn short, it reads the clock only now and then.
 */
static inline bool spin_deadline_passed(struct spin_deadline *deadline)
{
    if (++deadline->turns % 256 != 0)
        return false;
    int64_t now = clock_now_ns(), passed = deadline->last_ns ? now - deadline->last_ns : 0;
    deadline->last_ns = now;
    deadline->left_ns -= passed < 10 * NS_PER_MS ? passed : 10 * NS_PER_MS;
    return deadline->left_ns < 0;
}

#endif
