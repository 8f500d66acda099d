/*
 * Chooses one mode's controller for the power spectrum of its pseudo-open loop. A controller is a
 * filter W on that series, and leaves the share 1 − ΔW of it, where Δ is the delay. A cost is the
 * variance that the sensor would then measure. Any number of threads may share a design.
 */
#ifndef TOOLS_TUNE_DESIGN_H
#define TOOLS_TUNE_DESIGN_H

#include <stdbool.h>

#include "base/error.h"
#include "shm/shape.h"
#include "tools/tune/spectrum.h"

enum { DESIGN_TAPS = 32, DESIGN_DELAY_MAX = 20 };

/* The ratios of the sensor's true gain to the assumed one for which a loop must be stable. */
struct gain_range {
    double low, high;
};

/* `gain` has the sensor's gain in it. */
struct integrator_choice {
    double gain, leak;
};

/* A mode's predictor, and what the next fit starts from. Start with zeros. */
struct predictor_fit {
    bool found;
    float taps[DESIGN_TAPS];         /* newest first, as a row of control.predictor */
    double stiffness[SPECTRUM_BINS]; /* raised where the loop would lose its margin */
};

struct design;

struct design *design_create(double delay, struct gain_range range, struct error *err);
void design_free(struct design *design);

/* The largest gain that an integrator is given. It is stable a quarter beyond the range. */
double design_top_gain(const struct design *design);
struct integrator_choice design_best_integrator(const struct design *design,
                                                const double power[SPECTRUM_BINS], double *cost);
/* Keeps the taps that `fit` has unless it finds new ones that are stable over the range. */
void design_fit_predictor(const struct design *design, const double power[SPECTRUM_BINS],
                          double integrator_cost, struct predictor_fit *fit);

/* Of control.predictor with these taps. With two axes it could be read as one across modes. */
struct shape design_predictor_shape(size_t modes);

/* The share 1 − ΔW for each bin. */
void design_integrator_leaves(const struct design *design, struct integrator_choice choice,
                              double complex left[SPECTRUM_BINS]);
void design_predictor_leaves(const struct design *design, const float taps[DESIGN_TAPS],
                             double complex left[SPECTRUM_BINS]);
double design_cost(const double complex left[SPECTRUM_BINS], const double power[SPECTRUM_BINS]);

#endif
