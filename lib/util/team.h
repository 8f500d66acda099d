/*
 * Threads that share out a tool's independent tasks. Not for real-time threads. The caller works
 * too, and waits only for tasks that have begun, so a busy host makes a team no slower than one
 * thread.
 */
#ifndef LIB_UTIL_TEAM_H
#define LIB_UTIL_TEAM_H

#include <stddef.h>
#include <stdint.h>

struct team;

/* `member` is below team_size(), and no two tasks with the same member run at once. */
typedef void team_task(void *context, size_t index, size_t member);

/* How many processors this thread may run on. */
size_t team_processors(void);

/*
 * Starts up to `helpers` threads, each on its own of `cpus` unless that is NULL. An idle helper
 * spins for `spin_ns` before it sleeps. NULL is a team too, in which the caller works alone.
 */
struct team *team_create(size_t helpers, const int *cpus, int64_t spin_ns);
void team_free(struct team *team);
/* The helpers and the caller. */
size_t team_size(const struct team *team);

/* Runs the task for each index below `count`, and returns when all are done. One caller at a time.
 */
void team_run(struct team *team, size_t count, team_task *task, void *context);

#endif
