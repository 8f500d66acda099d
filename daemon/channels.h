/* Makes and checks the streams that are added to the mirrors. sampled_streams.h opens them. */
#ifndef DAEMON_CHANNELS_H
#define DAEMON_CHANNELS_H

#include "lib/pipeline/generation.h"

/* Fails unless each that exists fits its mirror, and is no stream that the loop writes. */
int channels_check(const struct generation *generation, struct error *err);
/*
 * The same, after creating those that are absent. It passes over those that `present`, which may
 * be NULL, has too: one that has gone is its owner's to bring back.
 */
int channels_create(const struct generation *generation, const struct generation *present,
                    struct error *err);

/* Takes a killed measurement's pokes off each channel, and off each offset that is a stream. */
int channels_drop_dead_pokes(const struct settings *settings, struct error *err);

#endif
