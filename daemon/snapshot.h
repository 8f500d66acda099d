/* The reply to the request `snapshot`: what `aortc get --save` needs, all of one generation. */
#ifndef DAEMON_SNAPSHOT_H
#define DAEMON_SNAPSHOT_H

#include "lib/loop/loop.h"

/* While no change is under way. With `tuned`, any dither is a tuner's and is left out. The caller
 * frees the text. */
char *snapshot_take(const struct generation *generation, struct loop *loop, bool tuned,
                    struct error *err);

#endif
