/* Stands in for a workload's cameras, and publishes their frames whole or in slices. */
#ifndef TOOLS_BENCH_PLAYER_H
#define TOOLS_BENCH_PLAYER_H

#include "lib/util/team.h"
#include "shm/writer.h"
#include "tools/bench/cpu_assignment.h"
#include "tools/bench/workload.h"

struct player {
    const struct workload *workload;
    const struct cpu_assignment *assignment;
    bool sliced; /* a camera that has slices publishes them */
    struct writer *writers[SENSORS_MAX];
    struct team *copiers; /* may be NULL */
};

/* How many more threads it takes to store the frames as fast as the cameras' drivers would. */
size_t player_copiers_wanted(const struct workload *workload);

/* Set the fields above `writers` first. Close the player even after a failure. */
int player_open(struct player *player, struct error *err);
void player_close(struct player *player);

/*
 * Publishes frame `count` of every camera, with the slices spread as slice_delay_ns says from
 * *start_ns on. A player that is held up moves *start_ns, since a camera would not catch up in a
 * burst. Slices that are due together are all stored before any is published, as cameras on one
 * trigger finish together. Returns the time at which the last pixels were in place, just before
 * they were published.
 */
int64_t player_send(const struct player *player, uint64_t count, int64_t *start_ns,
                    int64_t period_ns);

#endif
