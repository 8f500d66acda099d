/*
 * Decides when an update of a watched stream is loaded: at once, together with another, after a
 * reload, or once the loop is open. For a control thread.
 */
#ifndef DAEMON_STREAM_UPDATES_H
#define DAEMON_STREAM_UPDATES_H

#include "daemon/loader.h"
#include "daemon/monitor.h"
#include "daemon/watched_streams.h"

/* Starts as all zero, and is private. */
struct stream_updates {
    struct watched_streams watched;
    struct array_set pending;   /* arrays whose last update has not been tried */
    struct array_set told;      /* those of them whose wait has been reported */
    struct array_set refused;   /* arrays whose last update was not taken */
    struct array_set when_open; /* those of them that wait for the loop to open */
};

/* The arrays to load now. It tells `monitor` of each update that has to wait. */
struct array_set stream_updates_due(struct stream_updates *updates,
                                    const struct generation *generation, bool closed,
                                    struct monitor *monitor);

/* These fill in what a change is to read: the arrays that are due or, for a reload, all updates. */
void stream_updates_give(const struct stream_updates *updates, struct array_set due,
                         struct change *change);
void stream_updates_give_all(struct stream_updates *updates, struct change *change);

/* These take note of how a change has ended. */
void stream_updates_accept(struct stream_updates *updates, const struct change *change);
void stream_updates_refuse(struct stream_updates *updates, const struct change *change);

void stream_updates_close(struct stream_updates *updates);

#endif
