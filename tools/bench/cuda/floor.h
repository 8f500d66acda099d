/* What a card can do at best, for `aortc bench` to show beside the engines. */
#ifndef TOOLS_BENCH_CUDA_FLOOR_H
#define TOOLS_BENCH_CUDA_FLOOR_H

#include <stdint.h>

#include "kernels/cuda/cards.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Exported as "aortc_cuda_floor". Times are medians in µs. */
struct cuda_floor {
    /* From a store by the host to seeing a polling kernel's answer. */
    int (*echo)(int card, double *time, struct error *err);
    int (*bandwidth)(int card, double *bytes_per_second, struct error *err);
    /* Upload and sgemv until the host sees the result, in the fastest variant, once per
     * `period_ns`. */
    int (*bare_cublas)(int card, size_t rows, size_t columns, int64_t period_ns, double *time,
                       struct error *err);
    /* Ends this process's context, so that a daemon finds the card free. */
    void (*leave)(int card);
};

/* The kernels that those functions launch, on the default stream. Each returns a cudaError_t. */
#define ECHO_STOP 0xffffffffU
int floor_launch_echo(const unsigned *question, unsigned *answer);
int floor_launch_read(const void *memory, size_t bytes, unsigned *sink);

#ifdef __cplusplus
}
#endif

#endif
