/* A keyword by which a loop knows the streams that it made in an earlier run. */
#ifndef DAEMON_OWN_STREAMS_H
#define DAEMON_OWN_STREAMS_H

#include "lib/settings/settings.h"
#include "shm/stream.h"

/* For a stream that the loop has just made. */
void own_stream_mark(struct stream *stream, const struct settings *settings);
/*
 * Whether this loop made the stream under that very name, with a shape that will not do now, and
 * no running daemon has it as an output.
 */
bool own_stream_is_stale(const struct settings *settings, const char *name, struct shape needed);

#endif
