/* The reply to the request `snapshot`: what `aortc get --save` needs, all of one generation. */
#ifndef DAEMON_SNAPSHOT_H
#define DAEMON_SNAPSHOT_H

#include "lib/loop/loop.h"

/* While no change is under way. The caller frees the text. */
char *snapshot_take(const struct generation *generation, struct loop *loop, struct error *err);

#endif
