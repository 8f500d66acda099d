/* Small things over the CUDA runtime that the engines share. Private to the module. */
#ifndef KERNELS_CUDA_RUNTIME_H
#define KERNELS_CUDA_RUNTIME_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* 0, or -1 with an error that names the step. */
int cuda_check(cudaError_t result, const char *step, struct error *err);

/* cudaStreamSynchronize with a deadline, and without spinning. */
cudaError_t cuda_await(cudaStream_t stream, int64_t limit_ns);

/*
 * Waits a short while for the work in a stream of `card` to end. If it does not, the card is stuck,
 * and whatever waits for its work would wait for ever.
 */
void cuda_halt(int card, cudaStream_t stream);
/* Whether memory on the card can be freed. If so, it is now this thread's card. */
bool cuda_can_free_on(int card);
/* The same for pinned host memory, which is mapped into every card. */
bool cuda_can_free_pinned(void);

#endif
