#include "lib/control/stability.h"

#include <complex.h>
#include <math.h>

/* A step in frequency, as a share of the distance to the nearest pole. */
static const double STEP_SHARE = 0.1;
/* A pure integrator's pole, or one that float32 barely holds, is taken as this far inside. */
static const double NEAREST_POLE = 1e-9;

static double complex open_loop(const struct loop_model *model, double omega)
{
    double whole = floor(model->delay), fraction = model->delay - whole;
    double complex lag = cexp(-I * omega);
    double complex above = cexp(-I * omega * whole) * (1 - fraction + fraction * lag);
    double complex below = 1 - fmin(model->mult, 1 - NEAREST_POLE) * lag;
    for (size_t i = 0; i < model->section_count; i++) {
        const struct section *section = &model->sections[i];
        above *= section->b0 + lag * (section->b1 + lag * section->b2);
        below *= 1 + lag * (section->a1 + lag * section->a2);
    }
    return above / below;
}

static size_t list_poles(const struct loop_model *model, double complex *poles)
{
    size_t count = 0;
    poles[count++] = model->mult;
    for (size_t i = 0; i < model->section_count; i++) {
        double middle = -0.5 * model->sections[i].a1;
        double complex spread = csqrt(middle * middle - model->sections[i].a2);
        poles[count++] = middle + spread;
        poles[count++] = middle - spread;
    }
    return count;
}

static void add_crossing(struct stability *stability, double response, int leaving)
{
    if (response < 0 && stability->count < CRITICAL_GAINS_MAX)
        stability->items[stability->count++] = (struct critical_gain){-1 / response, leaving};
}

/* Follows the open loop's response, and notes where it crosses the negative real axis. */
static void find_crossings(struct stability *stability)
{
    const struct loop_model *model = &stability->model;
    double complex poles[1 + 2 * FILTER_SECTIONS_MAX];
    size_t pole_count = list_poles(model, poles);
    double complex before = open_loop(model, 0);
    for (double omega = 0;;) {
        double complex here = cexp(I * omega);
        double distance = 1 / (model->delay + (double)model->section_count + 1);
        for (size_t i = 0; i < pole_count; i++)
            distance = fmin(distance, cabs(here - poles[i]));
        bool first = omega == 0;
        omega += STEP_SHARE * fmax(distance, NEAREST_POLE);
        if (omega >= M_PI)
            break;
        double complex after = open_loop(model, omega);
        int direction = cimag(after) > 0 ? 1 : -1;
        /* At either end the response is real, and one pole crosses instead of a pair. */
        if (first) {
            add_crossing(stability, creal(before), direction);
        } else if ((cimag(after) > 0) != (cimag(before) > 0)) {
            double share = cimag(before) / (cimag(before) - cimag(after));
            add_crossing(stability, creal(before + share * (after - before)), 2 * direction);
        }
        before = after;
    }
    add_crossing(stability, creal(open_loop(model, M_PI)), cimag(before) > 0 ? -1 : 1);
}

static bool models_equal(const struct loop_model *a, const struct loop_model *b)
{
    bool equal = a->mult == b->mult && a->delay == b->delay && a->section_count == b->section_count;
    for (size_t i = 0; equal && i < a->section_count; i++)
        equal = sections_equal(a->sections[i], b->sections[i]);
    return equal;
}

void stability_analyse(struct stability *stability, const struct loop_model *model)
{
    if (models_equal(&stability->model, model))
        return;
    stability->model = *model;
    stability->count = 0;
    find_crossings(stability);
}

bool stability_range(const struct stability *stability, double gain, double *low, double *high)
{
    int outside = 0;
    *low = 0;
    *high = INFINITY;
    for (size_t i = 0; i < stability->count; i++) {
        const struct critical_gain *critical = &stability->items[i];
        if (critical->gain <= gain) {
            outside += critical->leaving;
            *low = fmax(*low, critical->gain);
        } else {
            *high = fmin(*high, critical->gain);
        }
    }
    return outside == 0;
}
