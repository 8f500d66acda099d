#include "lib/control/stability.h"

#include <complex.h>
#include <math.h>

/* A step in frequency, as a share of the distance to the nearest pole. */
static const double STEP_SHARE = 0.1;
/* A pure integrator's pole, or one that float32 barely holds, is taken as this far inside. */
static const double NEAREST_POLE = 1e-9;

/* `lag` is the response of one frame's delay. */
static double complex delay_response(double delay, double omega, double complex lag)
{
    double whole = floor(delay), fraction = delay - whole;
    return cexp(-I * omega * whole) * (1 - fraction + fraction * lag);
}

/* The response of the filter and the integrator, times `above`. */
static double complex integrated(const struct loop_model *model, double complex lag,
                                 double complex above)
{
    double complex below = 1 - fmin(model->mult, 1 - NEAREST_POLE) * lag;
    for (size_t i = 0; i < model->section_count; i++) {
        const struct section *section = &model->sections[i];
        above *= section->b0 + lag * (section->b1 + lag * section->b2);
        below *= 1 + lag * (section->a1 + lag * section->a2);
    }
    return above / below;
}

static double complex open_loop(const struct loop_model *model, double omega)
{
    double complex lag = cexp(-I * omega);
    return integrated(model, lag, delay_response(model->delay, omega, lag));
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

/* `longest` is the longest delay in the response, in frames. */
static double next_frequency(double omega, const double complex *poles, size_t pole_count,
                             double longest)
{
    double complex here = pole_count ? cexp(I * omega) : 0;
    double nearest = INFINITY;
    for (size_t i = 0; i < pole_count; i++) {
        double complex apart = here - poles[i];
        double square = creal(apart) * creal(apart) + cimag(apart) * cimag(apart);
        nearest = square < nearest ? square : nearest;
    }
    return omega + STEP_SHARE * fmax(fmin(1 / longest, sqrt(nearest)), NEAREST_POLE);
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
        bool first = omega == 0;
        omega = next_frequency(omega, poles, pole_count,
                               model->delay + (double)model->section_count + 1);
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

/* The loop has a pole on the unit circle where fixed + ratio·sensed is 0. */
struct characteristic {
    double complex fixed, sensed;
};

static struct characteristic characteristic_at(const struct mode_loop *loop, double omega)
{
    double complex lag = cexp(-I * omega);
    /* Clenshaw's recurrence sums the taps in real arithmetic. */
    double last = 0, before = 0, twice_cosine = 2 * creal(lag);
    for (size_t i = loop->tap_count; i-- > 0;) {
        double next = twice_cosine * last + (loop->taps[i] - before);
        before = last;
        last = next;
    }
    double complex predicted = loop->mix * (last - before * conj(lag));
    double complex law =
        loop->mix < 1 ? predicted + integrated(&loop->model, lag, (1 - loop->mix) * loop->gain)
                      : predicted;
    double complex delay = delay_response(loop->model.delay, omega, lag);
    double complex assumed = loop->assumed_delay == loop->model.delay
                                 ? delay
                                 : delay_response(loop->assumed_delay, omega, lag);
    return (struct characteristic){1 - predicted * assumed, law * delay};
}

/* Where the response is real, a stable loop's characteristic is positive. */
static bool is_positive(struct characteristic at, double low, double high)
{
    return creal(at.fixed + low * at.sensed) > 0 && creal(at.fixed + high * at.sensed) > 0;
}

/* NAN unless the straight line between two values crosses the real axis: then where it does. */
static double real_crossing(double complex before, double complex after)
{
    if ((cimag(after) > 0) == (cimag(before) > 0))
        return NAN;
    return creal(before + cimag(before) / (cimag(before) - cimag(after)) * (after - before));
}

/*
 * The loop is stable at `low` if its characteristic does not wind around 0, and stays so up to
 * `high` if no ratio between them puts a pole on the circle.
 */
static bool holds_with_predictor(const struct mode_loop *loop, double low, double high)
{
    struct characteristic before = characteristic_at(loop, 0);
    if (!is_positive(before, low, high) || !is_positive(characteristic_at(loop, M_PI), low, high))
        return false;
    double complex poles[1 + 2 * FILTER_SECTIONS_MAX];
    size_t pole_count = loop->mix < 1 ? list_poles(&loop->model, poles) : 0;
    /* The response is a polynomial in the taps, so they need only a quarter of the steps. */
    double longest =
        loop->model.delay + (double)loop->model.section_count + 1 + (double)loop->tap_count / 4;
    int windings = 0;
    for (double omega = 0; (omega = next_frequency(omega, poles, pole_count, longest)) < M_PI;) {
        struct characteristic after = characteristic_at(loop, omega);
        double complex from = before.fixed + low * before.sensed,
                       to = after.fixed + low * after.sensed;
        if (real_crossing(from, to) < 0)
            windings += cimag(to) > 0 ? 1 : -1;
        /* At a ratio between the two, the characteristic is 0 if they point in opposite ways. */
        if (real_crossing(from * conj(before.fixed + high * before.sensed),
                          to * conj(after.fixed + high * after.sensed)) <= 0)
            return false;
        before = after;
    }
    return windings == 0;
}

static bool holds_with_model(struct stability *stability, const struct loop_model *model,
                             double least, double most)
{
    double low, high;
    stability_analyse(stability, model);
    return stability_range(stability, least, &low, &high) && most < high;
}

bool stability_holds(struct stability *stability, const struct mode_loop *loop, double low,
                     double high)
{
    if (loop->mix > 0)
        return holds_with_predictor(loop, low, high);
    /* Below a gain of 1 a leak only helps a plain integrator, and all modes share the model with
     * none. */
    struct loop_model leakless = {.mult = 1, .delay = loop->model.delay};
    bool at_hand = models_equal(&stability->model, &loop->model);
    return (!at_hand && high * loop->gain < 1 && loop->model.section_count == 0 &&
            holds_with_model(stability, &leakless, low * loop->gain, high * loop->gain)) ||
           holds_with_model(stability, &loop->model, low * loop->gain, high * loop->gain);
}
