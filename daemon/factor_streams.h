/*
 * The optional streams of the controller, such as cacao's gain factors. Scripts expect to find
 * them, so the daemon makes them at its start, with values that have no effect.
 */
#ifndef DAEMON_FACTOR_STREAMS_H
#define DAEMON_FACTOR_STREAMS_H

#include "lib/pipeline/generation.h"

/* Whether the loop made the setting's stream for another number of modes, and it has no effect. */
bool factor_stream_is_stale(const struct settings *settings, const struct setting *setting,
                            size_t modes);
/* Makes those that are absent or stale, and adds their places among `arrays` to `made`. */
int factor_streams_make(const struct settings *settings, const struct arrays *arrays, size_t modes,
                        struct array_set *made, struct error *err);

#endif
