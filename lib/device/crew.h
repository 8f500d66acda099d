/*
 * The CPU threads that share a sensor's work with the lead (split.h). Most are the multiplies'
 * threads, which have nothing to do until the sensors are done.
 */
#ifndef LIB_DEVICE_CREW_H
#define LIB_DEVICE_CREW_H

#include "base/share.h"

struct split_group;

/* One sensor's use of the loop's threads. All zeros is the lead alone. */
struct crew {
    struct split_group *group;
    size_t size; /* with the lead */
};

/*
 * Lead thread; real-time safe. Divides the task into at most `most_shares`, and returns when all
 * are done. `crew` may be NULL. A share goes to the same thread each time, which keeps its arrays
 * in that thread's cache, unless the thread is slow to begin and the lead takes it over.
 */
void crew_run(const struct crew *crew, size_t most_shares, shared_task *task, void *argument);

#endif
