/* Notices when a camera has settled at another frame rate. */
#ifndef DAEMON_RATE_WATCH_H
#define DAEMON_RATE_WATCH_H

#include <stdbool.h>
#include <stdint.h>

/* Start from all zero. Rates are in Hz. */
struct rate_watch {
    double settled, before; /* the last two steady rates, or 0 */
    /* Private. */
    int64_t since_ns;
    uint64_t frames;
    double candidate;
    unsigned spans; /* in a row at that rate */
};

/* `frames` is how many the camera has given so far. True if it has just settled at another rate. */
bool rate_watch_update(struct rate_watch *watch, uint64_t frames, int64_t now_ns);

#endif
