/*
 * The best that cuBLAS can do in a loop, for `aortc bench` alone. Unlike the cuBLAS engine it also
 * tries the direct variants, and it multiplies a frame in slices as they come.
 *
 * Each run of segments that arrive together is one call. The calls add up on the card, and the last
 * downloads the sum. Or, in a direct variant, each writes its part to the host, which adds it up
 * while the card works on the next.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "kernels/arrival.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/cublas_band.h"

struct part {
    struct gemv_call call;
    size_t wave;
    size_t announced; /* columns, in this frame */
};

struct baseline {
    struct cublas_band band;
    struct exchange second; /* parts use this exchange and the band's by turns */
    float *sum, *term;
    struct part *parts;
    size_t count, submitted;
    int64_t slice_ns;
    const char *failure;
};

static struct exchange *exchange_of(struct baseline *baseline, size_t part)
{
    return part % 2 ? &baseline->second : &baseline->band.exchange;
}

/* Adds in runs of a fixed length, which the compiler turns into vector instructions. */
static void add_rows(float *restrict sum, const float *restrict term, size_t rows)
{
    size_t row = 0;
    for (; row + SEGMENT_UNIT <= rows; row += SEGMENT_UNIT)
        for (size_t i = 0; i < SEGMENT_UNIT; i++)
            sum[row + i] += term[row + i];
    for (; row < rows; row++)
        sum[row] += term[row];
}

static void submit_next(struct baseline *baseline)
{
    struct cublas_band *band = &baseline->band;
    const size_t part = baseline->submitted++;
    if (!baseline->failure)
        baseline->failure = cublas_band_submit(band, &baseline->parts[part].call);
    if (baseline->failure || part == 0 || !baseline->parts[part].call.variant.direct)
        return;
    struct exchange *before = exchange_of(baseline, part - 1);
    baseline->failure = cublas_band_collect(band, before, baseline->term);
    add_rows(baseline->sum, baseline->term, band->spec.rows);
    exchange_clear(before);
}

static bool is_ready(const struct part *part)
{
    return part->announced == part->call.end - part->call.first;
}

static void baseline_announce(void *handle, size_t first, size_t end)
{
    struct baseline *baseline = handle;
    for (size_t i = baseline->submitted; i < baseline->count; i++) {
        struct part *part = &baseline->parts[i];
        size_t from = max_size(first, part->call.first), to = min_size(end, part->call.end);
        part->announced += to - min_size(from, to);
    }
    while (baseline->submitted < baseline->count && is_ready(&baseline->parts[baseline->submitted]))
        submit_next(baseline);
}

static const char *baseline_finish(void *handle, float *y)
{
    struct baseline *baseline = handle;
    struct cublas_band *band = &baseline->band;
    while (baseline->submitted < baseline->count)
        submit_next(baseline);
    const size_t last = baseline->count - 1;
    if (!baseline->failure)
        baseline->failure = cublas_band_collect(band, exchange_of(baseline, last), y);
    if (last > 0 && baseline->parts[last].call.variant.direct)
        add_rows(y, baseline->sum, band->spec.rows);
    return baseline->failure;
}

/*
 * Work that is still queued for a cancelled frame must not write to the host during the next frame.
 */
static void baseline_cancel(void *handle)
{
    struct baseline *baseline = handle;
    cuda_await(baseline->band.gemv.frames.stream, baseline->band.exchange.limit_ns);
}

static void baseline_rest(void *handle)
{
    struct baseline *baseline = handle;
    exchange_clear(&baseline->band.exchange);
    exchange_clear(&baseline->second);
    memset(baseline->sum, 0, baseline->band.spec.rows * sizeof(float));
    for (size_t i = 0; i < baseline->count; i++)
        baseline->parts[i].announced = 0;
    baseline->submitted = 0;
}

static int prepare(void *handle, struct gemv_variant variant, struct error *err)
{
    struct baseline *baseline = handle;
    for (size_t i = 0; i < baseline->count; i++) {
        struct gemv_call *call = &baseline->parts[i].call;
        call->variant = variant;
        call->adds = i > 0 && !variant.direct;
        call->pinned_y =
            variant.direct || i + 1 == baseline->count ? exchange_of(baseline, i)->y : NULL;
        if (gemv_prepare(&baseline->band.gemv, call, err) < 0)
            return -1;
    }
    return 0;
}

/* The time counts from when the last slice is due, so a variant that falls behind pays for it. */
static const char *trial_frame(void *handle, float *y, int64_t *time_ns)
{
    struct baseline *baseline = handle;
    int64_t due = clock_now_ns();
    for (size_t i = 0; i < baseline->count; i++) {
        if (i > 0 && baseline->parts[i].wave > baseline->parts[i - 1].wave)
            clock_spin_until(due += baseline->slice_ns);
        submit_next(baseline);
    }
    const char *failure = baseline_finish(baseline, y);
    *time_ns = clock_now_ns() - due;
    baseline_rest(baseline);
    return failure;
}

static int cut_into_parts(struct baseline *baseline, const struct matrix_view *view,
                          struct error *err)
{
    size_t count = 0;
    struct arrival_run *runs = arrival_runs(view, &count);
    baseline->parts = runs ? buffer_alloc(count, sizeof *baseline->parts) : NULL;
    for (size_t i = 0; baseline->parts && i < count; i++)
        baseline->parts[baseline->count++] = (struct part){
            .call = {.columns = view->columns, .first = runs[i].first, .end = runs[i].end},
            .wave = runs[i].wave};
    free(runs);
    return baseline->parts ? 0 : fail_memory(err);
}

/* Which variant is best depends on the slices, so the trial waits for the matrix. */
static int baseline_load(void *handle, int slot, const struct matrix_view *view, struct error *err)
{
    static const struct cublas_trial trial = {GEMV_VARIANTS, prepare, trial_frame};
    struct baseline *baseline = handle;
    struct cublas_band *band = &baseline->band;
    if (slot != 0 || baseline->parts)
        return fail_runtime(err, "the baseline takes one matrix only; unset " BASELINE_VARIABLE);
    if (cuda_check(cudaSetDevice(band->spec.card), "opening the card", err) < 0 ||
        cut_into_parts(baseline, view, err) < 0 || cublas_band_choose(band, &trial, err) < 0 ||
        cublas_band_upload(band, slot, view, err) < 0)
        return -1;
    return prepare(baseline, band->variant, err);
}

static void baseline_use(void *handle, int slot)
{
    (void)handle;
    (void)slot;
}

static bool baseline_close(void *handle)
{
    struct baseline *baseline = handle;
    if (cuda_can_free_on(baseline->band.spec.card)) {
        for (size_t i = 0; i < baseline->count; i++)
            gemv_drop_graph(&baseline->parts[i].call);
        exchange_close(&baseline->second);
    }
    bool released = cublas_band_close(&baseline->band);
    free(baseline->sum);
    free(baseline->parts);
    free(baseline);
    return released;
}

static void *baseline_open(const struct band_spec *spec, struct error *err)
{
    struct baseline *baseline = buffer_alloc(1, sizeof *baseline);
    float *sums = buffer_alloc(2 * spec->rows, sizeof(float));
    if (!baseline || !sums) {
        free(baseline);
        free(sums);
        fail_memory(err);
        return NULL;
    }
    const char *slice_ns = getenv(BASELINE_VARIABLE);
    baseline->slice_ns = slice_ns ? strtoll(slice_ns, NULL, 10) : 0;
    baseline->sum = sums;
    baseline->term = sums + spec->rows;
    if (cublas_band_open(&baseline->band, spec, err) == 0 &&
        exchange_open(&baseline->second, spec, err) == 0)
        return baseline;
    cublas_band_halt(baseline);
    baseline_close(baseline);
    return NULL;
}

CUDA_EXPORT const struct backend aortc_cuda_baseline = {
    .open = baseline_open,
    .load = baseline_load,
    .halt = cublas_band_halt,
    .close = baseline_close,
    .storage = cublas_band_storage,
    .use = baseline_use,
    .rest = baseline_rest,
    .announce = baseline_announce,
    .cancel = baseline_cancel,
    .finish = baseline_finish,
};
