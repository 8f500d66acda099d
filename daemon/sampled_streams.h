/* Opens the streams that the loop samples between frames (lib/loop/sampling.h). */
#ifndef DAEMON_SAMPLED_STREAMS_H
#define DAEMON_SAMPLED_STREAMS_H

#include "lib/loop/sampling.h"

/*
 * Opens the streams that exist and fit the generation. `why` describes the first that does not, and
 * otherwise has the kind ERROR_NONE. Returns NULL only when memory is short.
 */
struct sampled_streams *sampled_streams_open(const struct generation *generation,
                                             struct error *why);
/* Takes NULL. */
void sampled_streams_close(struct sampled_streams *streams);
/* Whether sampled_streams_open() would now give other files than those in `streams`. */
bool sampled_streams_outdated(const struct sampled_streams *streams,
                              const struct generation *generation);
/* Fails if the loop has passed over a harmful update since the last call. */
int sampled_streams_report(struct sampled_streams *streams, const struct generation *generation,
                           struct error *err);

#endif
