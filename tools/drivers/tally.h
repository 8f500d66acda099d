/*
 * A driver's rate and losses, which it publishes for `aortc status` in the stream STREAM_driver.
 * The lock on that file shows that the driver lives, and keeps a second driver away.
 */
#ifndef TOOLS_DRIVERS_TALLY_H
#define TOOLS_DRIVERS_TALLY_H

#include <jansson.h>
#include <stdio.h>

#include "base/clock.h"
#include "shm/named_stream.h"

/* How long a driver waits for a frame before it looks after its streams. */
#define DRIVER_TURN_NS (50 * NS_PER_MS)

struct tally {
    uint64_t frames;  /* or commands, that were passed on */
    uint64_t lost;    /* frames that never came whole, or commands that were not sent */
    uint64_t refused; /* packets of no use, or commands that were not finite */

    /* Private. */
    struct named_stream named;
    char kind[17];
    int64_t due_ns, rate_since_ns;
    uint64_t rate_frames;
    double rate_hz;
};

/* `device` is "camera" or "mirror". Close the tally after a failure too. */
int tally_open(struct tally *tally, const char *stream, const char *device, const char *kind,
               struct error *err);
/* Publishes the counts and returns true, unless that was done within DRIVER_TURN_NS. */
bool tally_update(struct tally *tally);
void tally_close(struct tally *tally);

/* An array with an object for each driver that has run in `directory`, which may be NULL. */
json_t *tally_list(const char *directory, struct error *err);
/* Prints that array as a table. */
void tally_print(const json_t *list, FILE *out);

#endif
