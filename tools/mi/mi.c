#include "tools/mi/mi.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/device/cuda.h"
#include "lib/util/progress.h"
#include "lib/util/random.h"
#include "lib/util/realtime.h"
#include "tools/cuda/module.h"
#include "tools/mi/cuda/ksg.h"
#include "tools/mi/prepare.h"
#include "tools/mi/threads.h"

#define DIGAMMA_OF_ONE (-0.57721566490153286061L)

enum { PROGRESS_PARTS = 1000 };

struct scan {
    const struct mi_options *options;
    const struct cuda_ksg *gpu; /* NULL on the CPU */
    size_t lags, lags_done;
    size_t points; /* at the present lag */
};

static size_t min_shift(const struct scan *scan)
{
    return scan->options->min_shift ? scan->options->min_shift : divide_up(scan->points, 10);
}

static void permute(struct random *random, uint32_t *partner, size_t points)
{
    for (size_t i = 0; i < points; i++) {
        size_t other = random_below(random, i + 1);
        partner[i] = partner[other];
        partner[other] = (uint32_t)i;
    }
}

/* Each chunk has a generator of its own, so that any thread or batch draws the same surrogate. */
static void pair(const void *context, size_t chunk, uint32_t *partner)
{
    const struct scan *scan = context;
    const struct mi_options *options = scan->options;
    struct random random = {options->seed};
    random.state = random_bits(&random) + chunk;
    random.state = random_bits(&random);
    if (chunk > 0 && options->surrogate == MI_PERMUTE) {
        permute(&random, partner, scan->points);
        return;
    }
    size_t shift = chunk * options->shift_interval;
    if (chunk > 0 && shift == 0)
        shift = min_shift(scan) + random_below(&random, scan->points - 2 * min_shift(scan) + 1);
    for (size_t i = 0; i < scan->points; i++)
        partner[i] = (uint32_t)(i + shift - (i + shift < scan->points ? 0 : scan->points));
}

static int check_shifts(const struct scan *scan, struct error *err)
{
    const struct mi_options *options = scan->options;
    if (options->surrogates == 0 || options->surrogate != MI_SHIFT)
        return 0;
    if (options->shift_interval > (scan->points - 1) / options->surrogates)
        return fail_input(err, "%zu shifts in steps of %zu go all the way round %zu samples",
                          options->surrogates, options->shift_interval, scan->points);
    if (options->shift_interval == 0 && 2 * min_shift(scan) > scan->points)
        return fail_input(err, "the least shift, %zu, is more than half of the %zu samples",
                          min_shift(scan), scan->points);
    return 0;
}

static void report(const void *context, double share)
{
    const struct scan *scan = context;
    progress_show("mutual information",
                  (size_t)(((double)scan->lags_done + share) * PROGRESS_PARTS),
                  scan->lags * PROGRESS_PARTS);
}

/*
 * The digamma terms, in fixed point. Each is below 32, and the scale is the finest at which 2N of
 * them still add up within 63 bits.
 */
struct terms {
    int64_t *table;
    long double scale;
    long double constant; /* the estimate, before the mean of the terms is taken off */
};

static struct terms make_terms(const struct mi_options *options, size_t points)
{
    struct terms terms = {.table = calloc(points, sizeof(int64_t)),
                          .scale = ldexpl(1, 56 - ilogb((double)points))};
    long double digamma = DIGAMMA_OF_ONE;
    for (size_t n = 1; terms.table && n <= points; n++) {
        size_t count = options->algorithm == 1 ? n - 1 : n;
        if (count < points)
            terms.table[count] = llroundl(digamma * terms.scale);
        if (n == options->k || n == points)
            terms.constant += digamma;
        digamma += 1.0L / n;
    }
    if (options->algorithm == 2)
        terms.constant -= 1.0L / options->k;
    return terms;
}

static double nats_of(const struct terms *terms, int64_t sum, size_t points)
{
    return (double)(terms->constant - sum / terms->scale / points);
}

static void summarize(const struct terms *terms, const int64_t *sums, size_t surrogates,
                      struct mi_result *result)
{
    result->nats = nats_of(terms, sums[0], result->points);
    double mean = 0, squares = 0;
    for (size_t s = 1; s <= surrogates; s++) {
        double nats = nats_of(terms, sums[s], result->points), change = nats - mean;
        mean += change / (double)s;
        squares += change * (nats - mean);
        result->at_least += sums[s] <= sums[0];
    }
    result->surrogate_mean = surrogates > 0 ? mean : NAN;
    result->surrogate_deviation = surrogates > 1 ? sqrt(squares / (double)(surrogates - 1)) : NAN;
    result->p = (double)(result->at_least + 1) / (double)(surrogates + 1);
}

/* Returns the number of batches on a GPU, 0 on the CPU, or -1. */
static long sum_chunks(const struct scan *scan, const struct ksg_problem *problem, int64_t *sums,
                       struct error *err)
{
    const struct mi_options *options = scan->options;
    if (scan->gpu)
        return scan->gpu->sum(problem, options->gpu_bytes, sums, err);
    return mi_sum_on_threads(problem, options->threads ? options->threads : realtime_cpu_count(),
                             sums, err);
}

static int estimate(struct scan *scan, const struct mi_series *series,
                    const struct mi_points *points, struct mi_result *result, struct error *err)
{
    const struct mi_options *options = scan->options;
    result->points = scan->points = points->count;
    if (check_shifts(scan, err) < 0)
        return -1;
    struct terms terms = make_terms(options, points->count);
    struct ksg_problem problem = {
        .points = points->count,
        .x_count = series->x_count,
        .y_count = series->y_count,
        .values = points->values,
        .sorted = points->sorted,
        .algorithm = options->algorithm,
        .k = options->k,
        .window = options->window,
        .term = terms.table,
        .chunks = options->surrogates + 1,
        .pair = pair,
        .report = report,
        .context = scan,
    };
    int64_t *sums = calloc(problem.chunks, sizeof *sums);
    long batches = sums && terms.table ? sum_chunks(scan, &problem, sums, err) : fail_memory(err);
    if (batches >= 0) {
        result->batches = (size_t)batches;
        summarize(&terms, sums, options->surrogates, result);
    }
    free(sums);
    free(terms.table);
    return batches < 0 ? -1 : 0;
}

static int open_gpu(struct scan *scan, struct error *err)
{
    struct card card;
    if (cuda_card(scan->options->device.index, &card, err) < 0)
        return -1;
    scan->gpu = cuda_tools_table("aortc_cuda_ksg", err);
    return scan->gpu ? scan->gpu->open(scan->options->device.index, err) : -1;
}

int mi_scan(const struct mi_series *series, const struct mi_options *options, size_t first_lag,
            size_t count, struct mi_result *results, struct error *err)
{
    if (series->length > MI_LENGTH_MAX)
        return fail_input(err, "%zu samples are more than the limit of %d", series->length,
                          MI_LENGTH_MAX);
    struct scan scan = {.options = options, .lags = count};
    int status = options->device.kind == DEVICE_CUDA ? open_gpu(&scan, err) : 0;
    for (; status == 0 && scan.lags_done < count; scan.lags_done++) {
        int64_t start = clock_now_ns();
        struct mi_result *result = &results[scan.lags_done];
        *result = (struct mi_result){.lag = first_lag + scan.lags_done};
        struct mi_points points;
        status = mi_prepare(series, options, result->lag, &points, err);
        if (status == 0)
            status = estimate(&scan, series, &points, result, err);
        mi_points_release(&points);
        result->seconds = (double)(clock_now_ns() - start) / NS_PER_S;
    }
    progress_clear();
    return status;
}
