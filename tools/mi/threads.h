/* Shares the KSG sums out over CPU threads. */
#ifndef TOOLS_MI_THREADS_H
#define TOOLS_MI_THREADS_H

#include "base/error.h"
#include "tools/mi/ksg.h"

/* Fills sums[chunk], on the calling thread and up to `threads` − 1 more. */
int mi_sum_on_threads(const struct ksg_problem *problem, size_t threads, int64_t *sums,
                      struct error *err);

#endif
