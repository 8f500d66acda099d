#include "kernels/cuda/runtime.h"

#include <stdatomic.h>

#include "base/clock.h"

/* A bit for each card. */
static _Atomic uint64_t stuck_cards;

int cuda_check(cudaError_t result, const char *step, struct error *err)
{
    if (result == cudaSuccess)
        return 0;
    cudaGetLastError();
    return fail_runtime(err, "%s: %s", step, cudaGetErrorString(result));
}

cudaError_t cuda_await(cudaStream_t stream, int64_t limit_ns)
{
    const int64_t nap = 50 * NS_PER_US;
    cudaError_t result = cudaStreamQuery(stream);
    for (int64_t waited = 0; result == cudaErrorNotReady && waited < limit_ns;) {
        int64_t start = clock_now_ns();
        clock_sleep(nap);
        int64_t slept = clock_now_ns() - start;
        /* A longer nap means that the process was suspended, which is not the card's fault. */
        waited += slept < 10 * NS_PER_MS ? slept : nap;
        result = cudaStreamQuery(stream);
    }
    return result;
}

void cuda_halt(int card, cudaStream_t stream)
{
    cudaSetDevice(card);
    if (cuda_await(stream, 500 * NS_PER_MS) == cudaErrorNotReady)
        atomic_fetch_or(&stuck_cards, UINT64_C(1) << card);
}

bool cuda_can_free_on(int card)
{
    return !(atomic_load(&stuck_cards) >> card & 1) && cudaSetDevice(card) == cudaSuccess;
}

bool cuda_can_free_pinned(void)
{
    return atomic_load(&stuck_cards) == 0;
}
