/* Whether one generation may follow another in a running loop, and what it takes over. */
#ifndef LIB_PIPELINE_SUCCESSION_H
#define LIB_PIPELINE_SUCCESSION_H

#include "lib/pipeline/generation.h"

/* Control thread. Fails if going from `now` to `next` needs a restart. */
int succession_check(const struct generation *now, const struct generation *next,
                     struct error *err);

/*
 * Any thread. Whether `next` cannot follow in a closed loop, and then for which key: one that must
 * not change, or a newly named stream that has never been written.
 */
bool succession_needs_open_loop(const struct generation *now, const struct generation *next,
                                char key[SETTINGS_KEY_SIZE]);

/* Loop's thread, between sets. `next` takes over the state, the samples and the channels. */
void succession_inherit(struct generation *next, const struct generation *old);

#endif
