/*
 * Watches for updates to the arrays that are loaded from streams. Sampled streams are left out,
 * since the loop reads those itself. For a control thread.
 */
#ifndef DAEMON_WATCHED_STREAMS_H
#define DAEMON_WATCHED_STREAMS_H

#include "lib/pipeline/generation.h"

/* Starts as all zero, and has an item for each of the generation's arrays. */
struct watched_streams {
    struct watched *items[ARRAYS_MAX]; /* NULL where the array is not a stream to watch */
};

/* The arrays that have had a whole update since the last call, or since they were loaded. */
struct array_set watched_streams_poll(struct watched_streams *streams,
                                      const struct generation *generation);
/* The control matrix and the mirrors' modes, as far as they are streams. They fit only each other.
 */
struct array_set watched_streams_calibration(const struct generation *generation);
/* The arrays whose updates must wait, by reconstruct.follow, for a reload or for an open loop. */
struct array_set watched_streams_held_back(const struct generation *generation, bool closed);
void watched_streams_close(struct watched_streams *streams);

#endif
