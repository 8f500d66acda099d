/* Keeps other work off the processors of a loop's real-time threads. */
#ifndef LIB_UTIL_AFFINITY_H
#define LIB_UTIL_AFFINITY_H

#include <stddef.h>
#include <sys/types.h>

/*
 * Keeps `thread` (0 for the caller), and the threads that it starts later, off `cpus`. A thread
 * that would be left with no processor, such as one pinned there, stays as it is.
 */
void affinity_avoid(pid_t thread, const int *cpus, size_t count);
/* Does the same for every thread of this process, including those that libraries started. */
void affinity_avoid_all(const int *cpus, size_t count);

#endif
