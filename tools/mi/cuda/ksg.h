/* The KSG sums on a GPU. */
#ifndef TOOLS_MI_CUDA_KSG_H
#define TOOLS_MI_CUDA_KSG_H

#include "kernels/cuda/cards.h"
#include "tools/mi/ksg.h"

/* Exported as "aortc_cuda_ksg". */
struct cuda_ksg {
    /* Makes `card` the calling thread's and starts it, which is slow the first time. */
    int (*open)(int card, struct error *err);
    /*
     * Fills sums[chunk]. The chunks run together from one allocation of at most `max_bytes` (0:
     * most of what is free), in batches if they do not all fit. Returns how many batches, or -1.
     */
    long (*sum)(const struct ksg_problem *problem, size_t max_bytes, int64_t *sums,
                struct error *err);
};

#endif
