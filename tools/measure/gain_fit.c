#include "tools/measure/gain_fit.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/util/random.h"

/*
 * Each mode has a whole number of cycles in a batch of frames, from FEWEST_CYCLES on. With a batch
 * of 64 lags that centres the band on a period of four lags. There the loop neither rejects a wave
 * nor amplifies it much, and automatic gains, which look at the correlation over one lag, see none.
 */
enum { FEWEST_CYCLES = 8, BATCH_LAGS = 64, LEAST_BATCHES = 8 };

/* How many whole delays are tried, and into how many parts a frame between two of them is cut. */
enum { DELAYS = 8, FRACTIONS = 20 };

/* Over one batch, for one mode and one whole delay ℓ: Σ z·y[t], Σ z·m[t−ℓ] and Σ z·m[t−ℓ−1]. */
struct sums {
    double complex measured, sent, sent_before;
};

struct past_frame {
    uint64_t number; /* the frame's number plus 1, so that 0 means no frame */
    double measured[GAIN_FIT_MOST_MODES], sent[GAIN_FIT_MOST_MODES];
};

struct gain_fit {
    size_t modes, guess, least_delay;
    size_t batch_frames, most_batches;
    size_t frames, solved_batches;
    struct sums (*batches)[DELAYS][GAIN_FIT_MOST_MODES];
    size_t depth;
    struct past_frame *past;
};

size_t gain_fit_lag(double delay)
{
    return (size_t)fmax(1, round(2 * delay - 1));
}

struct gain_fit *gain_fit_create(size_t modes, double delay, size_t most_frames, struct error *err)
{
    struct gain_fit *fit = calloc(1, sizeof *fit);
    if (fit) {
        fit->modes = modes;
        fit->guess = (size_t)delay;
        fit->least_delay = fit->guess - min_size(fit->guess, DELAYS / 2 - 1);
        fit->batch_frames = BATCH_LAGS * gain_fit_lag(delay);
        fit->most_batches = max_size(LEAST_BATCHES, most_frames / fit->batch_frames);
        fit->batches = calloc(fit->most_batches, sizeof *fit->batches);
        fit->depth = fit->least_delay + DELAYS + 2;
        fit->past = calloc(fit->depth, sizeof *fit->past);
    }
    if (fit && fit->batches && fit->past)
        return fit;
    gain_fit_free(fit);
    fail_memory(err);
    return NULL;
}

void gain_fit_free(struct gain_fit *fit)
{
    if (!fit)
        return;
    free(fit->batches);
    free(fit->past);
    free(fit);
}

/*
 * From batch to batch a mode hops about the band and takes a sign at random. So a vibration at one
 * of these frequencies adds to the scatter, from which the error is found, and not to the gain.
 */
static double complex wave(const struct gain_fit *fit, size_t mode, uint64_t frame)
{
    uint64_t batch = frame / fit->batch_frames;
    uint64_t cycles = FEWEST_CYCLES + (3 * mode + 7 * batch) % GAIN_FIT_MOST_MODES;
    struct random random = {batch * GAIN_FIT_MOST_MODES + mode};
    double turns = (double)(cycles * frame % fit->batch_frames) / (double)fit->batch_frames;
    return (random_bits(&random) & 1 ? 1 : -1) * cexp(-2 * M_PI * I * turns);
}

double gain_fit_dither(const struct gain_fit *fit, size_t mode, uint64_t frame)
{
    return cimag(wave(fit, mode, frame));
}

/* NULL if that frame was not seen. */
static const struct past_frame *recall(const struct gain_fit *fit, uint64_t frame, size_t age)
{
    const struct past_frame *past = &fit->past[(frame - age) % fit->depth];
    return frame >= age && past->number == frame - age + 1 ? past : NULL;
}

static bool add_to_sums(struct gain_fit *fit, uint64_t frame, size_t delay,
                        const double complex *waves)
{
    const struct past_frame *now = recall(fit, frame, 0), *before = recall(fit, frame, 1), *sent[3];
    for (size_t i = 0; i < COUNT_OF(sent); i++)
        sent[i] = recall(fit, frame, delay + i);
    if (!before || !sent[0] || !sent[1] || !sent[2])
        return false;
    struct sums *sums = fit->batches[fit->frames / fit->batch_frames][delay - fit->least_delay];
    for (size_t i = 0; i < fit->modes; i++) {
        sums[i].measured += waves[i] * (now->measured[i] - before->measured[i]);
        sums[i].sent += waves[i] * (sent[0]->sent[i] - sent[1]->sent[i]);
        sums[i].sent_before += waves[i] * (sent[1]->sent[i] - sent[2]->sent[i]);
    }
    return true;
}

bool gain_fit_is_full(const struct gain_fit *fit)
{
    return fit->frames == fit->most_batches * fit->batch_frames;
}

bool gain_fit_add(struct gain_fit *fit, uint64_t frame, const double *measured, const double *sent)
{
    struct past_frame *now = &fit->past[frame % fit->depth];
    now->number = frame + 1;
    memcpy(now->measured, measured, fit->modes * sizeof *measured);
    memcpy(now->sent, sent, fit->modes * sizeof *sent);
    if (frame < fit->guess || gain_fit_is_full(fit))
        return false;
    double complex waves[GAIN_FIT_MOST_MODES];
    for (size_t i = 0; i < fit->modes; i++)
        waves[i] = wave(fit, i, frame - fit->guess);
    bool counts = false;
    for (size_t delay = fit->least_delay; delay < fit->least_delay + DELAYS; delay++)
        counts |= add_to_sums(fit, frame, delay, waves) && delay == fit->guess;
    fit->frames += counts;
    return counts;
}

static double squared(double complex value)
{
    return creal(value) * creal(value) + cimag(value) * cimag(value);
}

static double complex delayed(const struct sums *sums, double fraction)
{
    return (1 - fraction) * sums->sent + fraction * sums->sent_before;
}

/* Returns the share of the mode's demodulated power that the fit leaves unexplained. */
static double solve_mode(const struct gain_fit *fit, size_t whole, double fraction, size_t mode,
                         struct gain_estimate *estimate)
{
    size_t count = fit->solved_batches;
    double complex measured = 0, sent = 0;
    for (size_t i = 0; i < count; i++) {
        measured += fit->batches[i][whole][mode].measured;
        sent += delayed(&fit->batches[i][whole][mode], fraction);
    }
    double gain = creal(measured * conj(sent)) / squared(sent), left = 0, power = 0, scatter = 0;
    for (size_t i = 0; i < count; i++) {
        const struct sums *sums = &fit->batches[i][whole][mode];
        left += squared(sums->measured - gain * delayed(sums, fraction));
        power += squared(sums->measured);
        scatter += squared(delayed(sums, fraction) - sent / (double)count);
    }
    estimate->gains[mode] = gain;
    estimate->errors[mode] = sqrt(left * (double)count / (double)(2 * count - 1) / squared(sent));
    estimate->strengths[mode] = cabs(sent) / sqrt(scatter * (double)count / (double)(count - 1));
    /* Differencing scales a wave in the middle of the band by 2·sin(π/period). */
    double period = 4.0 * (double)fit->batch_frames / BATCH_LAGS;
    estimate->sent[mode] = cabs(sent) / (double)fit->frames / sin(M_PI / period);
    return left < power ? left / power : 1;
}

bool gain_fit_solve(struct gain_fit *fit, struct gain_estimate *estimate)
{
    size_t count = fit->frames / fit->batch_frames;
    /*
     * The fit is solved again only once the batches have grown by an eighth, so that a long run
     * does not spend its time here.
     */
    size_t due = max_size(LEAST_BATCHES, fit->solved_batches + 1 + fit->solved_batches / 8);
    if (count == fit->solved_batches || count < min_size(due, fit->most_batches))
        return false;
    fit->solved_batches = count;
    double best = INFINITY;
    for (size_t candidate = 0; candidate < (size_t)DELAYS * FRACTIONS; candidate++) {
        size_t whole = candidate / FRACTIONS;
        double fraction = (double)(candidate % FRACTIONS) / FRACTIONS, unexplained = 0;
        struct gain_estimate trial = {.delay = (double)(fit->least_delay + whole) + fraction};
        for (size_t mode = 0; mode < fit->modes; mode++)
            unexplained += solve_mode(fit, whole, fraction, mode, &trial);
        if (unexplained < best) {
            best = unexplained;
            *estimate = trial;
        }
    }
    return true;
}
