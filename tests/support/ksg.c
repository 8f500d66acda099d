#include "tests/support/ksg.h"

#include <math.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/testing.h"
#include "tools/mi/input.h"

struct mi_options ksg_options(const char *device)
{
    struct mi_options options = {.algorithm = 1, .k = 4, .normalize = true, .seed = 1};
    struct error err;
    assert_ok(device_parse(device, &options.device, &err) == 0, err);
    return options;
}

struct mi_series ksg_series(size_t samples, size_t x_count, size_t y_count, double levels)
{
    struct random random = {samples * 31 + x_count * 7 + y_count};
    double *values = must_alloc(samples * (x_count + y_count), sizeof(double));
    for (size_t i = 0; i < samples * (x_count + y_count); i++) {
        double value = random_normal(&random) + (i >= samples ? 0.8 * values[i - samples] : 0);
        values[i] = levels > 0 ? round(value * levels) / levels : value;
    }
    return (struct mi_series){samples, x_count, y_count, values, NULL};
}

struct mi_result ksg_estimate(const struct mi_series *series, const struct mi_options *options,
                              size_t lag)
{
    struct mi_result result;
    struct error err;
    assert_ok(mi_scan(series, options, lag, 1, &result, &err) == 0, err);
    return result;
}

static double digamma(size_t n)
{
    double value = -0.5772156649015329;
    for (size_t i = 1; i < n; i++)
        value += 1.0 / (double)i;
    return value;
}

struct candidate {
    double apart[2]; /* in X and in Y */
    size_t sample;
};

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    double difference = fmax(a->apart[0], a->apart[1]) - fmax(b->apart[0], b->apart[1]);
    if (difference == 0)
        return a->sample < b->sample ? -1 : 1;
    return difference < 0 ? -1 : 1;
}

static size_t list_candidates(const struct mi_series *series, size_t window, size_t shift, size_t i,
                              struct candidate *candidates)
{
    size_t count = 0, n = series->length;
    for (size_t j = 0; j < n; j++) {
        if (j + window >= i && j <= i + window)
            continue;
        struct candidate candidate = {.sample = j};
        for (size_t v = 0; v < series->x_count + series->y_count; v++) {
            size_t side = v >= series->x_count;
            const double *row = series->values + v * n;
            double apart = fabs(row[(i + side * shift) % n] - row[(j + side * shift) % n]);
            candidate.apart[side] = fmax(candidate.apart[side], apart);
        }
        candidates[count++] = candidate;
    }
    qsort(candidates, count, sizeof *candidates, compare_candidates);
    return count;
}

/* Follows the estimator's definition directly, with none of the product's shortcuts. */
static double all_pairs(const struct mi_series *series, const struct mi_options *options,
                        size_t shift)
{
    size_t k = options->k;
    struct candidate *candidates = must_alloc(series->length, sizeof *candidates);
    double sum = 0;
    for (size_t i = 0; i < series->length; i++) {
        size_t count = list_candidates(series, options->window, shift, i, candidates);
        double radius = fmax(candidates[k - 1].apart[0], candidates[k - 1].apart[1]);
        for (size_t side = 0; side < 2; side++) {
            double own_radius = 0;
            for (size_t j = 0; j < k; j++)
                own_radius = fmax(own_radius, candidates[j].apart[side]);
            size_t inside = 0, not_outside = 0;
            for (size_t j = 0; j < count; j++) {
                inside += candidates[j].apart[side] < radius;
                not_outside += candidates[j].apart[side] <= own_radius;
            }
            sum += digamma(options->algorithm == 1 ? inside + 1 : not_outside);
        }
    }
    free(candidates);
    return digamma(k) - (options->algorithm - 1.0) / (double)k + digamma(series->length) -
           sum / (double)series->length;
}

void ksg_check_all_pairs(const char *device)
{
    static const struct {
        size_t samples, x_count, y_count, k, window;
        double levels;
    } cases[] = {
        {2, 1, 1, 1, 0, 0},     {5, 1, 1, 4, 0, 0},    {17, 1, 2, 4, 6, 0},  {33, 2, 1, 32, 0, 3},
        {257, 1, 1, 4, 0, 0},   {200, 1, 1, 4, 0, 10}, {200, 1, 1, 3, 5, 1}, {150, 1, 1, 1, 0, 0.2},
        {129, 3, 2, 7, 9, 0},   {210, 2, 2, 4, 2, 3},  {180, 2, 3, 2, 0, 1}, {90, 1, 6, 20, 30, 7},
        {64, 2, 1, 4, 1, 1e-3},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        size_t c = i / 2;
        struct mi_series series =
            ksg_series(cases[c].samples, cases[c].x_count, cases[c].y_count, cases[c].levels);
        struct mi_options options = ksg_options(device);
        options.algorithm = 1 + (int)(i % 2);
        options.k = cases[c].k;
        options.window = cases[c].window;
        options.normalize = false;
        options.surrogates = 1;
        options.shift_interval = divide_up(series.length, 3);
        struct mi_result result = ksg_estimate(&series, &options, 0);
        double original = all_pairs(&series, &options, 0);
        double shifted = all_pairs(&series, &options, options.shift_interval);
        if (!(fabs(result.nats - original) + fabs(result.surrogate_mean - shifted) < 1e-12))
            fail_because("case %zu, algorithm %d: %.15g and %.15g, not %.15g and %.15g", c,
                         options.algorithm, result.nats, result.surrogate_mean, original, shifted);
        mi_series_release(&series);
    }
}

#define assert_reference(value, reference) assert_below(fabs((value) - (reference)), 1e-9)

static struct mi_series load_reference(const char *name)
{
    bool pairs = strcmp(name, "multivariate") == 0;
    struct mi_selection selection = {.variables = {pairs ? "0,1" : "0", pairs ? "2:4" : "1"}};
    const char *path = data_path(textf("ksg/%s.fits", name));
    struct mi_series series;
    struct error err;
    assert_ok(mi_series_load(&series, path, &selection, &err) == 0, err);
    return series;
}

void ksg_check_reference_estimates(const char *device)
{
    static const size_t ks[] = {4, 1, 10, 4}; /* the last is not normalised */
    static const struct {
        const char *name;
        int algorithm;
        double nats[4];
    } rows[] = {
        {"independent", 1, {0.0151785950, 0.0387470332, 0.0070650971, -0.0064637820}},
        {"independent", 2, {0.0232597108, 0.0379739767, 0.0037079825, -0.0064967981}},
        {"gaussian", 1, {0.5067087891, 0.5291322755, 0.5118971066, 0.5142352885}},
        {"gaussian", 2, {0.5159526716, 0.5517042726, 0.5110655694, 0.5325010520}},
        {"nonlinear", 1, {1.0218222846, 1.0607593957, 1.0239623881, 1.0329120684}},
        {"nonlinear", 2, {1.0255252119, 1.0355573029, 1.0268181760, 1.0393225640}},
        {"multivariate", 1, {0.9234941543, 0.9432379746, 0.8912797083, 0.4761749506}},
        {"multivariate", 2, {0.9266785941, 0.9455111462, 0.9011857382, 0.4870433099}},
        {"lagged", 1, {0.0321391020, 0.0167785140, 0.0321796420, 0.0279406208}},
        {"lagged", 2, {0.0366794376, 0.0636874504, 0.0333862871, 0.0342809936}},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct mi_series series = load_reference(rows[i].name);
        struct mi_options options = ksg_options(device);
        options.algorithm = rows[i].algorithm;
        for (size_t column = 0; column < COUNT_OF(ks); column++) {
            options.k = ks[column];
            options.normalize = column < 3;
            assert_reference(ksg_estimate(&series, &options, 0).nats, rows[i].nats[column]);
        }
        mi_series_release(&series);
    }
}

void ksg_check_reference_lags(const char *device)
{
    /* [lag]: algorithms 1 and 2, then both with a window of 10. */
    static const double nats[][4] = {
        {0.0321391020, 0.0366794376, 0.0403261040, 0.0449404003},
        {0.0743130697, 0.0820901610, 0.0835092577, 0.0930185772},
        {0.2167423338, 0.2253991502, 0.2316303430, 0.2409711587},
        {0.7691945868, 0.7809639307, 0.7824435589, 0.7950146109},
        {0.2300003127, 0.2320872369, 0.2447054863, 0.2474983550},
        {0.0729465860, 0.0734540151, 0.0847943564, 0.0826674932},
        {0.0295205169, 0.0323797170, 0.0386225596, 0.0414809197},
        {0.0344282363, 0.0365209812, 0.0440939538, 0.0470896145},
        {-0.0096774705, 0.0028189036, -0.0027642207, 0.0083184357},
    };
    struct mi_series series = load_reference("lagged");
    for (size_t column = 0; column < 4; column++) {
        struct mi_options options = ksg_options(device);
        options.algorithm = 1 + (int)(column % 2);
        options.window = column < 2 ? 0 : 10;
        struct mi_result results[COUNT_OF(nats)];
        struct error err;
        assert_ok(mi_scan(&series, &options, 0, COUNT_OF(nats), results, &err) == 0, err);
        for (size_t lag = 0; lag < COUNT_OF(nats); lag++) {
            assert_int_equal(results[lag].points, 2000 - lag);
            assert_reference(results[lag].nats, nats[lag][column]);
        }
    }
    mi_series_release(&series);
}

void ksg_check_reference_surrogates(const char *device)
{
    static const struct {
        const char *name;
        int algorithm;
        double first, mean, deviation;
        size_t at_least;
    } rows[] = {
        {"independent", 1, -0.0131742322, -0.0021994477, 0.0211531824, 23},
        {"independent", 2, -0.0148577470, -0.0013122837, 0.0219471011, 12},
        {"gaussian", 1, 0.0018760334, 0.0004288853, 0.0132308042, 0},
        {"gaussian", 2, -0.0028432543, 0.0005557426, 0.0141361206, 0},
        {"nonlinear", 1, 0.0062799680, 0.0020328962, 0.0172198628, 0},
        {"nonlinear", 2, 0.0072573692, 0.0027866420, 0.0191897449, 0},
        {"multivariate", 1, -0.0038209209, 0.0010920141, 0.0148519501, 0},
        {"multivariate", 2, -0.0006291438, 0.0018891112, 0.0159607737, 0},
        {"lagged", 1, 0.0121064166, -0.0004562598, 0.0134410171, 0},
        {"lagged", 2, 0.0271336600, -0.0000171177, 0.0153007455, 0},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct mi_series series = load_reference(rows[i].name);
        struct mi_options options = ksg_options(device);
        options.algorithm = rows[i].algorithm;
        options.shift_interval = 10;
        options.surrogates = 1;
        assert_reference(ksg_estimate(&series, &options, 0).surrogate_mean, rows[i].first);
        options.surrogates = 99;
        struct mi_result result = ksg_estimate(&series, &options, 0);
        assert_reference(result.surrogate_mean, rows[i].mean);
        assert_reference(result.surrogate_deviation, rows[i].deviation);
        assert_int_equal(result.at_least, rows[i].at_least);
        assert_reference(result.p, (double)(rows[i].at_least + 1) / 100);
        mi_series_release(&series);
    }
}
