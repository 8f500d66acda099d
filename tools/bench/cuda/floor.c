#include "tools/bench/cuda/floor.h"

#include <math.h>

#include "base/memory.h"
#include "base/spin_deadline.h"
#include "base/spread.h"
#include "kernels/cuda/cublas_band.h"

static int pin(int card, size_t bytes, void **memory, struct error *err)
{
    if (cuda_check(cudaSetDevice(card), "opening the card", err) < 0)
        return -1;
    return cuda_check(cudaHostAlloc(memory, bytes, cudaHostAllocMapped), "pinning memory", err);
}

static int measure_echo(int card, double *time, struct error *err)
{
    enum { RUNS = 2000, APART = 64 };
    unsigned *words;
    if (pin(card, 2 * APART * sizeof *words, (void **)&words, err) < 0)
        return -1;
    volatile unsigned *question = words, *answer = words + APART;
    *question = *answer = 0;
    int result = cuda_check(floor_launch_echo(words, words + APART), "starting the echo", err);
    double times[RUNS];
    for (unsigned run = 0; run < RUNS && result == 0; run++) {
        /* The pause varies, so that the host's stores fall at any point of the kernel's poll. */
        int64_t start = clock_spin_until(clock_now_ns() + 20 * NS_PER_US + run * 37 % 2000);
        struct spin_deadline deadline = {.left_ns = 5 * NS_PER_S};
        for (*question = run + 1; *answer != run + 1 && result == 0;)
            if (spin_deadline_passed(&deadline))
                result = fail_runtime(err, "the card does not echo");
        times[run] = (double)(clock_now_ns() - start) / NS_PER_US;
    }
    *question = ECHO_STOP;
    if (result == 0)
        *time = spread_of(times, RUNS).p50;
    cudaFreeHost(words);
    return result;
}

static int measure_bandwidth(int card, double *bytes_per_second, struct error *err)
{
    size_t free_bytes, total;
    if (cuda_check(cudaSetDevice(card), "opening the card", err) < 0 ||
        cuda_check(cudaMemGetInfo(&free_bytes, &total), "asking for free memory", err) < 0)
        return -1;
    size_t bytes = min_size(free_bytes / 2, (size_t)4 << 30) >> 20 << 20;
    void *memory;
    if (cuda_check(cudaMalloc(&memory, bytes), "allocating", err) < 0)
        return -1;
    cudaError_t result = cudaMemset(memory, GEMV_FILL_BYTE, bytes);
    *bytes_per_second = 0;
    for (int run = 0; run < 8 && !result; run++) {
        int64_t start = clock_now_ns();
        result = floor_launch_read(memory, bytes, memory);
        result = result ? result : cudaDeviceSynchronize();
        double seconds = (double)(clock_now_ns() - start) / NS_PER_S;
        *bytes_per_second = fmax(*bytes_per_second, (double)bytes / seconds);
    }
    cudaFree(memory);
    return cuda_check(result, "reading the card's memory", err);
}

static int time_bare(struct cublas_band *band, const struct gemv_call *call, float *y,
                     int64_t period_ns, double *best, struct error *err)
{
    enum { RUNS = 151 };
    double times[RUNS];
    int64_t start = clock_now_ns();
    band->warm = false;
    for (size_t run = 0; run < RUNS; run++) {
        clock_spin_until(start + period_ns);
        for (size_t i = 0; i < call->columns; i++)
            band->spec.x[i] = (float)((i + run) % 61) - 30;
        start = clock_now_ns();
        const char *failure = gemv_submit(&band->gemv, call);
        if (failure || (failure = cublas_band_collect(band, &band->exchange, y)))
            return fail_runtime(err, "cuBLAS: %s", failure);
        times[run] = (double)(clock_now_ns() - start) / NS_PER_US;
        exchange_clear(&band->exchange);
    }
    *best = fmin(*best, spread_of(times, RUNS).p50);
    return 0;
}

static int measure_bare_cublas(int card, size_t rows, size_t columns, int64_t period_ns,
                               double *time, struct error *err)
{
    struct band_spec spec = {.card = card, .rows = rows, .max_columns = columns};
    if (pin(card, (columns + rows) * sizeof(float), (void **)&spec.x, err) < 0)
        return -1;
    struct cublas_band band = {0};
    int result = cublas_band_open(&band, &spec, err);
    struct gemv_call call = {.columns = columns, .end = columns, .pinned_y = band.exchange.y};
    *time = INFINITY;
    for (size_t i = 0; i < GEMV_VARIANTS && result == 0; i++) {
        call.variant = gemv_variants[i];
        result = gemv_prepare(&band.gemv, &call, err);
        if (result == 0)
            result = time_bare(&band, &call, spec.x + columns, period_ns, time, err);
    }
    gemv_drop_graph(&call);
    cublas_band_close(&band);
    cudaFreeHost(spec.x);
    return result;
}

static void leave_card(int card)
{
    if (cudaSetDevice(card) == cudaSuccess)
        cudaDeviceReset();
}

CUDA_EXPORT const struct cuda_floor aortc_cuda_floor = {measure_echo, measure_bandwidth,
                                                        measure_bare_cublas, leave_card};
