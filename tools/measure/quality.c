#include "tools/measure/quality.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/util/log.h"
#include "lib/util/progress.h"

enum { TRIALS = 8, LONGEST_AVERAGE = 16 };

static const double POOR_SIGNAL_TO_NOISE = 5;
/* How much of a poke may be missing from its frames, before a warning and before a failure. */
static const double POORLY_SETTLED = 0.05, UNSETTLED = 0.5;
/* A finding counts as sure once it exceeds this many standard errors. */
static const double SURE = 5;

struct checking {
    struct rig *rig;
    const struct patterns *patterns;
    const struct poking *poking;
    size_t pixels;
    float *pattern, *again;
    double *slopes; /* four frames: early and late in a hold, from each of two push-pulls */
};

/* Fills in one of `trials` patterns that are spread over the whole set, and returns its number. */
static size_t choose_pattern(struct checking *checking, size_t trial, size_t trials)
{
    size_t index = (2 * trial + 1) * checking->patterns->count / (2 * trials);
    patterns_fill(checking->patterns, index, checking->pattern);
    return index;
}

/*
 * Rounding to whole counts makes the same error in each play, unless noise dithers it, so comparing
 * two plays does not show that error. It is therefore added here if two plays agree better than
 * dithered rounding would let them.
 */
static double rounding_noise(const struct checking *checking, double noise, double moved_pixels)
{
    double amplitude = checking->poking->amplitude;
    double rounding = moved_pixels * 2 / 12 / (4 * amplitude * amplitude);
    bool undithered = noise < rounding / (double)checking->poking->frames;
    return rig_sensor_is_integer(checking->rig) && undithered ? rounding : 0;
}

static int find_noise(struct checking *checking, const float *frames, struct quality *quality,
                      struct error *err)
{
    const struct poking *poking = checking->poking;
    size_t trials =
        poking->frames > LONGEST_AVERAGE ? min_size(TRIALS, checking->patterns->count) : TRIALS;
    double differences = 0, products = 0, product_squares = 0, moved = 0;
    for (size_t trial = 0; trial < trials; trial++) {
        progress_show("noise", trial, trials);
        size_t index = choose_pattern(checking, trial, trials);
        memset(checking->again, 0, checking->pixels * sizeof *checking->again);
        /*
         * Push and pull come in the other order than in the first play, so that a drift shows as an
         * error.
         */
        if (push_pull_add(checking->rig, checking->pattern, poking, index % 2 == 0, 1,
                          checking->again, err) < 0)
            return -1;
        for (size_t i = 0; i < checking->pixels; i++) {
            if (rig_pixel_is_bad(checking->rig, i))
                continue;
            double first = frames[index * checking->pixels + i], again = checking->again[i];
            differences += (first - again) * (first - again);
            products += first * again;
            product_squares += first * again * first * again;
            moved += first != 0;
        }
    }
    /* The first play is a mean over the cycles, and so has less noise than the second. */
    double cycles = (double)poking->cycles, once = differences / (double)trials / (1 + 1 / cycles);
    quality->noise = once / cycles + rounding_noise(checking, once, moved / (double)trials);
    quality->repeatable = products > SURE * sqrt(product_squares);
    return 0;
}

/* Adds the frames that the response would use to `early`, and some much later ones to `late`. */
static int hold_long(struct checking *checking, double sign, size_t count, size_t window,
                     double *early, double *late, struct error *err)
{
    const struct poking *poking = checking->poking;
    struct rig *rig = checking->rig;
    if (rig_move(rig, checking->pattern, sign * poking->amplitude, err) < 0 ||
        rig_accumulate(rig, poking->wait, count, sign, early, NULL, err) < 0)
        return -1;
    return rig_accumulate(rig, poking->wait + count + window, count, sign, late, NULL, err);
}

/* Sums over pairs of what was missing from a poke, and the whole poke. */
struct shortfall {
    double missing, whole, missing_squares, products, whole_squares;
};

static void shortfall_add(struct shortfall *sums, double missing, double whole)
{
    sums->missing += missing;
    sums->whole += whole;
    sums->missing_squares += missing * missing;
    sums->products += missing * whole;
    sums->whole_squares += whole * whole;
}

/* The sum of (missing − share·whole)². */
static double shortfall_scatter(const struct shortfall *sums, double share)
{
    return fmax(sums->missing_squares - 2 * share * sums->products +
                    share * share * sums->whole_squares,
                0);
}

/*
 * Each product pairs the two push-pulls, whose noise is independent, so noise adds nothing to it
 * on average.
 */
static int settling_trial(struct checking *checking, size_t count, size_t window,
                          struct shortfall *by_pixel, struct error *err)
{
    size_t pixels = checking->pixels;
    double *early[2] = {checking->slopes, checking->slopes + pixels};
    double *late[2] = {checking->slopes + 2 * pixels, checking->slopes + 3 * pixels};
    memset(checking->slopes, 0, 4 * pixels * sizeof *checking->slopes);
    for (int hold = 0; hold < 4; hold++)
        if (hold_long(checking, hold % 2 ? -1 : 1, count, window, early[hold / 2], late[hold / 2],
                      err) < 0)
            return -1;
    for (size_t i = 0; i < pixels; i++) {
        if (rig_pixel_is_bad(checking->rig, i))
            continue;
        double missing =
            ((late[0][i] - early[0][i]) * late[1][i] + (late[1][i] - early[1][i]) * late[0][i]) / 2;
        shortfall_add(by_pixel, missing, late[0][i] * late[1][i]);
    }
    return 0;
}

static int find_settling(struct checking *checking, size_t window, struct quality *quality,
                         struct error *err)
{
    size_t count = min_size(checking->poking->frames, LONGEST_AVERAGE);
    struct shortfall by_pixel = {0}, by_trial = {0};
    for (size_t trial = 0; trial < TRIALS; trial++) {
        progress_show("settling", trial, TRIALS);
        choose_pattern(checking, trial, TRIALS);
        struct shortfall before = by_pixel;
        if (settling_trial(checking, count, window, &by_pixel, err) < 0)
            return -1;
        shortfall_add(&by_trial, by_pixel.missing - before.missing, by_pixel.whole - before.whole);
    }
    double share = by_pixel.whole > 0 ? by_pixel.missing / by_pixel.whole : NAN;
    /*
     * Turbulence is common to the pixels, so only the scatter between trials shows it. But the
     * trials are few and may agree by chance, so the larger of the two scatters is taken.
     */
    double scatter = fmax(shortfall_scatter(&by_trial, share), shortfall_scatter(&by_pixel, share));
    /* The later frames of a long average are taken to have settled. */
    double part = (double)count / (double)checking->poking->frames;
    quality->settled = 1 - part * share;
    quality->settled_error = part * sqrt(scatter * TRIALS / (TRIALS - 1)) / by_pixel.whole;
    return 0;
}

int quality_measure(struct rig *rig, const struct patterns *patterns, const struct poking *poking,
                    size_t window, const float *frames, struct quality *quality, struct error *err)
{
    size_t pixels = shape_count(rig_sensor_shape(rig));
    struct checking checking = {rig,
                                patterns,
                                poking,
                                pixels,
                                .pattern = calloc(patterns->actuators, sizeof(float)),
                                .again = calloc(pixels, sizeof(float)),
                                .slopes = calloc(4 * pixels, sizeof(double))};
    int result = checking.pattern && checking.again && checking.slopes
                     ? find_noise(&checking, frames, quality, err)
                     : fail_memory(err);
    if (result == 0)
        result = find_settling(&checking, window, quality, err);
    free(checking.pattern);
    free(checking.again);
    free(checking.slopes);
    return result;
}

int quality_judge(struct quality *quality, const struct patterns *patterns, double squares,
                  struct error *err)
{
    double noise = quality->noise * patterns_noise_gain(patterns);
    quality->signal_to_noise = noise > 0 ? sqrt(fmax(squares / noise - 1, 0)) : INFINITY;
    double missing = fabs(1 - quality->settled);
    bool unsettled = missing > POORLY_SETTLED && missing > SURE * quality->settled_error;
    if (unsettled && missing > UNSETTLED)
        return fail_runtime(
            err,
            "the pokes had not landed: their frames showed %.0f%% of each; leave out "
            "--delay to have it measured, or raise --settle",
            100 * quality->settled);
    if (squares == 0)
        return fail_runtime(err, "the response is all zero; check that the mirror moves and the "
                                 "sensor has light, or raise --amplitude");
    if (quality->signal_to_noise < 1 && !quality->repeatable)
        return fail_runtime(err,
                            "the response is only noise; check that the mirror moves, that the "
                            "sensor has light and that --delay is right, or raise --amplitude");
    if (unsettled)
        log_warning("the pokes had not settled: their frames showed %.0f%% of each; raise --settle "
                    "or --delay",
                    100 * quality->settled);
    if (quality->signal_to_noise < POOR_SIGNAL_TO_NOISE)
        log_warning("the response's signal-to-noise ratio is only %.2g, so `aortc pinv` will drop "
                    "its weaker modes; raise --amplitude, --cycles or --frames",
                    quality->signal_to_noise);
    return 0;
}
