/*
 * The gains at which one mode's loop is stable, by Nyquist's criterion. The loop is a filter, a
 * leaky integrator and a delay; a gain here includes the sensor's. For control threads.
 */
#ifndef LIB_CONTROL_STABILITY_H
#define LIB_CONTROL_STABILITY_H

#include "lib/control/error_filter.h"

struct loop_model {
    struct section sections[FILTER_SECTIONS_MAX];
    size_t section_count;
    double mult, delay;
};

/* Enough for the longest delay, which turns the phase once for every two frames. */
enum { CRITICAL_GAINS_MAX = 600 };

/* The gains at which the loop's poles cross the unit circle. Start with zeros. */
struct stability {
    struct loop_model model;
    size_t count;
    struct critical_gain {
        double gain;
        int leaving; /* the poles that leave the circle as the gain rises; negative if they enter */
    } items[CRITICAL_GAINS_MAX];
};

/* If the model is that of the last call, this takes no time. */
void stability_analyse(struct stability *stability, const struct loop_model *model);
/* Whether the loop is stable at that gain. If so, it is from `low` to `high`. */
bool stability_range(const struct stability *stability, double gain, double *low, double *high);

/* One mode's whole loop. The command is (1 − mix)·integrator − mix·prediction. */
struct mode_loop {
    struct loop_model model; /* with the true delay, which is at least 1 */
    double gain;             /* the integrator's, times the assumed sensor gain */
    double mix;              /* 0 without a predictor, and then the rest is not used */
    const float *taps;       /* the weights of past pseudo-open-loop values, newest first */
    size_t tap_count;
    double assumed_delay; /* with which the pseudo-open loop is computed */
};

/*
 * Whether the loop is stable for every ratio of the true sensor gain to the assumed one from `low`
 * to `high`. Pass the same `stability` for all modes, so that those with one model share the work.
 */
bool stability_holds(struct stability *stability, const struct mode_loop *loop, double low,
                     double high);

#endif
