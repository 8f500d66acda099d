/*
 * A daemon that starts finds a shape on each mirror, and has to know whether the channels are part
 * of that shape. So the stream OUTPUT_channels notes which updates of the channels the mirror
 * OUTPUT was last sent. The note outlasts the daemon, even one that is killed.
 */
#ifndef DAEMON_CHANNEL_NOTES_H
#define DAEMON_CHANNEL_NOTES_H

#include "daemon/outputs.h"

/* All zero at first. */
struct channel_notes {
    struct channel_note *of_mirror[MIRRORS_MAX]; /* NULL until the mirror has channels */
};

void channel_notes_close(struct channel_notes *notes);

/* Before the loop starts: tells each mirror whose channels have changed since its note. */
void channel_notes_read(struct channel_notes *notes, const struct generation *generation,
                        const struct outputs *outputs);
/* Renews the note of each mirror that has been written since the last call. */
void channel_notes_write(struct channel_notes *notes, const struct generation *generation,
                         const struct outputs *outputs);

#endif
