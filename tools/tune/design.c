#include "tools/tune/design.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <stdlib.h>

#include "lib/control/stability.h"

static const double LEAKS[] = {0.001, 0.01, 0.05};
enum { GAIN_STEPS = 20, CHOICES = GAIN_STEPS * sizeof LEAKS / sizeof *LEAKS };
/* The top gain over the one that is unstable at the range's end, and the least over the top. */
static const double TOP_GAIN_SHARE = 0.8, LEAST_GAIN_SHARE = 0.02;

/* A predictor is stable for a true delay within so many frames of the given one. */
static const double DELAY_DOUBT = 0.2;
/* What a fit pays for a rough command, and for its size as a share of the integrator's cost. */
static const double ROUGHNESS_COST = 0.01, RIDGE = 0.003;
/* A loop is stable if its risk is below 1 at every frequency. The rest covers those between bins.
 */
static const double RISK_AIMED = 0.9, RISK_ALLOWED = 0.99, STIFFNESS_MAX = 1e12;
enum { FIT_ROUNDS = 6, CORNERS = 4 };

struct design {
    double top_gain;
    double complex lag[SPECTRUM_BINS], delay[SPECTRUM_BINS];
    /* The assumed response less the true one, at the ends of the ranges of gain and of delay. */
    double complex mismatch[SPECTRUM_BINS][CORNERS];
    double effort[SPECTRUM_BINS];                  /* what a unit of |W|² costs, over the power */
    double waves[SPECTRUM_BINS][2][DESIGN_TAPS];   /* each tap's real and imaginary response */
    double choice_weights[CHOICES][SPECTRUM_BINS]; /* times a spectrum, these give the costs */
};

static struct integrator_choice choice_at(const struct design *design, size_t index)
{
    double place = (double)(index % GAIN_STEPS) / (GAIN_STEPS - 1);
    return (struct integrator_choice){design->top_gain * pow(LEAST_GAIN_SHARE, place),
                                      LEAKS[index / GAIN_STEPS]};
}

static double unstable_gain(double delay)
{
    struct stability stability = {0};
    double low, high;
    stability_analyse(&stability, &(struct loop_model){.mult = 1 - LEAKS[0], .delay = delay});
    stability_range(&stability, 0, &low, &high);
    /* Between delays of 1 and 2, the limit peaks too sharply to be relied on. */
    return fmin(high, 2 * sin(M_PI / (4 * delay - 2)));
}

static void fill_bin(struct design *design, size_t bin, double delay, struct gain_range range)
{
    design->lag[bin] = spectrum_delay(bin, 1);
    design->delay[bin] = spectrum_delay(bin, delay);
    for (size_t corner = 0; corner < CORNERS; corner++) {
        double true_delay = fmax(delay + (corner % 2 ? DELAY_DOUBT : -DELAY_DOUBT), 1);
        design->mismatch[bin][corner] = design->delay[bin] - (corner / 2 ? range.high : range.low) *
                                                                 spectrum_delay(bin, true_delay);
    }
    double step = squared_size(1 - design->lag[bin]);
    design->effort[bin] = squared_size(design->delay[bin]) + ROUGHNESS_COST * step * step;
    for (size_t tap = 0; tap < DESIGN_TAPS; tap++) {
        double complex wave = spectrum_delay(bin, (double)tap);
        design->waves[bin][0][tap] = creal(wave);
        design->waves[bin][1][tap] = cimag(wave);
    }
}

struct design *design_create(double delay, struct gain_range range, struct error *err)
{
    if (!(delay >= 1 && delay <= DESIGN_DELAY_MAX)) {
        (void)fail_input(err, "the delay is %g frames; a controller is designed for 1 to %d", delay,
                         DESIGN_DELAY_MAX);
        return NULL;
    }
    struct design *design = malloc(sizeof *design);
    if (!design) {
        (void)fail_memory(err);
        return NULL;
    }
    design->top_gain = TOP_GAIN_SHARE * unstable_gain(delay) / range.high;
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        fill_bin(design, bin, delay, range);
    for (size_t i = 0; i < CHOICES; i++) {
        double complex left[SPECTRUM_BINS];
        design_integrator_leaves(design, choice_at(design, i), left);
        for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
            design->choice_weights[i][bin] = spectrum_share(bin) * squared_size(left[bin]);
    }
    return design;
}

void design_free(struct design *design)
{
    free(design);
}

double design_top_gain(const struct design *design)
{
    return design->top_gain;
}

struct integrator_choice design_best_integrator(const struct design *design,
                                                const double power[SPECTRUM_BINS], double *cost)
{
    double costs[CHOICES];
    cblas_dgemv(CblasRowMajor, CblasNoTrans, CHOICES, SPECTRUM_BINS, 1, design->choice_weights[0],
                SPECTRUM_BINS, power, 1, 0, costs, 1);
    size_t best = 0;
    for (size_t i = 1; i < CHOICES; i++)
        if (costs[i] < costs[best])
            best = i;
    *cost = costs[best];
    return choice_at(design, best);
}

static void respond(const struct design *design, const float taps[DESIGN_TAPS],
                    double complex response[SPECTRUM_BINS])
{
    double wide[DESIGN_TAPS];
    for (size_t tap = 0; tap < DESIGN_TAPS; tap++)
        wide[tap] = taps[tap];
    cblas_dgemv(CblasRowMajor, CblasNoTrans, 2 * SPECTRUM_BINS, DESIGN_TAPS, 1, design->waves[0][0],
                DESIGN_TAPS, wide, 1, 0, (double *)response, 1);
}

/* The normal equations' right side: how each past value goes with the coming one. */
static void find_target(const struct design *design, const double *power, double *target)
{
    double complex cross[SPECTRUM_BINS];
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        cross[bin] = spectrum_share(bin) * power[bin] * conj(design->delay[bin]);
    cblas_dgemv(CblasRowMajor, CblasTrans, 2 * SPECTRUM_BINS, DESIGN_TAPS, 1, design->waves[0][0],
                DESIGN_TAPS, (const double *)cross, 1, 0, target, 1);
}

/* `weights` has what |W|² costs in each bin. False if the equations are singular. */
static bool solve(const struct design *design, const double *weights, const double *target,
                  float taps[DESIGN_TAPS])
{
    double lags[DESIGN_TAPS], matrix[DESIGN_TAPS][DESIGN_TAPS], solution[DESIGN_TAPS];
    cblas_dgemv(CblasRowMajor, CblasTrans, SPECTRUM_BINS, DESIGN_TAPS, 1, design->waves[0][0],
                2 * DESIGN_TAPS, weights, 1, 0, lags, 1);
    for (size_t column = 0; column < DESIGN_TAPS; column++) {
        solution[column] = target[column];
        for (size_t row = column; row < DESIGN_TAPS; row++)
            matrix[column][row] = lags[row - column];
    }
    bool solved = LAPACKE_dposv_work(LAPACK_COL_MAJOR, 'L', DESIGN_TAPS, 1, matrix[0], DESIGN_TAPS,
                                     solution, DESIGN_TAPS) == 0;
    for (size_t tap = 0; tap < DESIGN_TAPS; tap++) {
        taps[tap] = (float)solution[tap];
        solved &= isfinite(taps[tap]) != 0;
    }
    return solved;
}

static double within(double value, double least, double most)
{
    return value < least ? least : value > most ? most : value;
}

/* Returns whether the taps are safe, and stiffens the bins where they are close to unsafe. */
static bool weigh_risk(const struct design *design, const float *taps, double *stiffness)
{
    double complex response[SPECTRUM_BINS];
    respond(design, taps, response);
    bool safe = true;
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++) {
        double risk = 0;
        for (size_t corner = 0; corner < CORNERS; corner++) {
            double complex mismatch = design->mismatch[bin][corner];
            double real =
                creal(mismatch) * creal(response[bin]) - cimag(mismatch) * cimag(response[bin]);
            risk = real > risk ? real : risk;
        }
        safe &= risk < RISK_ALLOWED;
        double factor = within(risk / RISK_AIMED, 0.7, 2);
        stiffness[bin] = within(stiffness[bin] * factor * factor, 1, STIFFNESS_MAX);
    }
    return safe;
}

void design_fit_predictor(const struct design *design, const double power[SPECTRUM_BINS],
                          double integrator_cost, struct predictor_fit *fit)
{
    double target[DESIGN_TAPS], weights[SPECTRUM_BINS];
    find_target(design, power, target);
    for (int round = 0; round < FIT_ROUNDS; round++) {
        for (size_t bin = 0; bin < SPECTRUM_BINS; bin++) {
            fit->stiffness[bin] = within(fit->stiffness[bin], 1, STIFFNESS_MAX);
            weights[bin] = spectrum_share(bin) * (power[bin] * design->effort[bin] +
                                                  RIDGE * integrator_cost * fit->stiffness[bin]);
        }
        float taps[DESIGN_TAPS];
        if (!solve(design, weights, target, taps))
            return;
        if (!weigh_risk(design, taps, fit->stiffness))
            continue;
        fit->found = true;
        for (size_t tap = 0; tap < DESIGN_TAPS; tap++)
            fit->taps[tap] = taps[tap];
    }
}

struct shape design_predictor_shape(size_t modes)
{
    return modes > 1 ? shape_3d(1, DESIGN_TAPS, modes) : shape_2d(DESIGN_TAPS, 1);
}

void design_integrator_leaves(const struct design *design, struct integrator_choice choice,
                              double complex left[SPECTRUM_BINS])
{
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++) {
        double complex forgets = 1 - (1 - choice.leak) * design->lag[bin],
                       whole = forgets + choice.gain * design->delay[bin];
        left[bin] = forgets * conj(whole) / squared_size(whole);
    }
}

void design_predictor_leaves(const struct design *design, const float taps[DESIGN_TAPS],
                             double complex left[SPECTRUM_BINS])
{
    respond(design, taps, left);
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        left[bin] = 1 - design->delay[bin] * left[bin];
}

double design_cost(const double complex left[SPECTRUM_BINS], const double power[SPECTRUM_BINS])
{
    double sum = 0;
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        sum += spectrum_share(bin) * squared_size(left[bin]) * power[bin];
    return sum;
}
