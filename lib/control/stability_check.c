#include "lib/control/stability_check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/multiply.h"
#include "lib/control/history.h"
#include "lib/control/stability.h"
#include "lib/util/random.h"

/* A predictor must be stable for these ratios of the sensor's true gain to sensor_gain. */
static const double LEAST_RATIO = 0.8, MOST_RATIO = 1.2;

static bool is_in_use(const struct control_design *design, size_t mode)
{
    return design->gain[mode] != 0 && design->limit[mode] > 0;
}

static double mix_of(const struct control_design *design, size_t mode)
{
    return design->predictor_array && is_in_use(design, mode) ? design->mix[mode] : 0;
}

static bool predicts_across_modes(const struct control_design *design)
{
    return design->predictor_array &&
           design->predictor_array->array.count != design->modes * design->predictor_order;
}

/* No command is measured in its own frame, so a delay counts as at least 1. */
static struct mode_loop loop_of(const struct control_design *design, size_t mode, double period)
{
    struct mode_loop loop = {
        .model = {.mult = design->mult[mode], .delay = fmax(design->delay, 1)},
        .gain = (double)fabsf(design->gain[mode]) * design->sensor_gain[mode],
        .mix = mix_of(design, mode),
    };
    loop.assumed_delay = loop.model.delay;
    /* A slow sensor's exposure adds half its period, and holding its frame adds the other half. */
    loop.model.delay += fmax(period - 1, 0);
    if (design->filter)
        loop.model.section_count = error_filter_sections(design->filter, mode, loop.model.sections);
    if (loop.mix > 0 && !predicts_across_modes(design)) {
        loop.tap_count = design->predictor_order;
        loop.taps = design->predictor_array->array.f32 + mode * loop.tap_count;
    }
    return loop;
}

static bool is_as_checked(const struct control_design *design, const struct control_design *checked,
                          size_t mode)
{
    return checked && checked->modes == design->modes &&
           is_in_use(checked, mode) == is_in_use(design, mode) &&
           (checked->delay == design->delay || (isnan(checked->delay) && isnan(design->delay))) &&
           checked->filter_array == design->filter_array &&
           checked->gain[mode] == design->gain[mode] && checked->mult[mode] == design->mult[mode] &&
           checked->sensor_gain[mode] == design->sensor_gain[mode] &&
           mix_of(checked, mode) == mix_of(design, mode) &&
           (mix_of(design, mode) == 0 || checked->predictor_array == design->predictor_array);
}

static int refuse_predictor(const char *where, struct error *err)
{
    return fail_input(err,
                      "control.predictor makes the loop unstable%s if the sensor's gain is within "
                      "%.0f%% of control.sensor_gain; fit it with more --damping, or lower "
                      "control.predictor_mix",
                      where, 100 * (MOST_RATIO - 1));
}

static int refuse_mode(const struct control_design *design, size_t mode, double period,
                       struct stability *stability, struct error *err)
{
    struct mode_loop loop = loop_of(design, mode, period);
    char where[192];
    int used = snprintf(where, sizeof where, " in mode %zu, at a delay of %.3g frames", mode,
                        loop.model.delay);
    if (period > 1)
        snprintf(where + used, sizeof where - (size_t)used,
                 " (its sensor gives one frame in %.3g),", period);
    if (loop.tap_count > 0)
        return refuse_predictor(where, err);
    double low, high, sensor = design->sensor_gain[mode];
    stability_analyse(stability, &loop.model);
    stability_range(stability, 0, &low, &high);
    return fail_input(
        err,
        "control.gain of %.4g%s makes the loop unstable%s with a sensor_gain of %g; "
        "keep loop_gain·gain well below %.3g%s, or correct control.delay or sensor_gain",
        fabsf(design->gain[mode]), loop.model.section_count ? " with this control.filter" : "",
        where, sensor, high / sensor,
        loop.model.section_count ? ", design the filter for this gain" : "");
}

static int check_mode(const struct control_design *design, size_t mode, double period,
                      struct stability *stability, struct error *err)
{
    if (!is_in_use(design, mode) || (isnan(design->delay) && period <= 1))
        return 0;
    struct mode_loop loop = loop_of(design, mode, period);
    bool predicted = loop.mix > 0;
    if ((predicted && loop.tap_count == 0) ||
        stability_holds(stability, &loop, predicted ? LEAST_RATIO : 1, predicted ? MOST_RATIO : 1))
        return 0;
    return refuse_mode(design, mode, period, stability, err);
}

/*
 * A predictor across modes has too many poles to find, so its loop is run instead: from a random
 * kick, with no disturbance and no limits, in units of the true error.
 */

/* The trial has as many frames as take about this many products, between these bounds. */
static const double TRIAL_PRODUCTS = 2e9;
enum { TRIAL_FRAMES_MIN = 64, TRIAL_FRAMES_MAX = 4000 };
/* The power of the last quarter of the frames over that of the second, and over the first frame. */
static const double UNSTABLE_GROWTH = 4, CERTAIN_GROWTH = 1e12, DIED_OUT = 1e-12;

struct trial_mode {
    struct mode_loop loop;
    double integrator, filter[FILTER_SECTIONS_MAX][2];
};

struct trial {
    size_t modes, order, frames;
    struct cpu_matrix *predictor;
    struct trial_mode *items;
    struct history commands;
    float *past; /* pseudo-open-loop vectors, newest first */
    float *errors, *prediction;
};

static double integrate(struct trial_mode *mode, double error)
{
    const struct loop_model *model = &mode->loop.model;
    for (size_t i = 0; i < model->section_count; i++) {
        const struct section *section = &model->sections[i];
        double *state = mode->filter[i], out = state[0] + section->b0 * error;
        state[0] = section->b1 * error - section->a1 * out + state[1];
        state[1] = section->b2 * error - section->a2 * out;
        error = out;
    }
    return mode->integrator = model->mult * mode->integrator - mode->loop.gain * error;
}

/* Returns the power of the frame's errors. `kick` is NULL after the first frame. */
static double run_frame(struct trial *trial, double ratio, struct random *kick)
{
    double delay = trial->items[0].loop.model.delay, fraction = delay - floor(delay), power = 0;
    const float *newer = history_at(&trial->commands, (size_t)delay - 1),
                *older = history_at(&trial->commands, (size_t)delay);
    memmove(trial->past + trial->modes, trial->past,
            (trial->order - 1) * trial->modes * sizeof(float));
    for (size_t i = 0; i < trial->modes; i++) {
        double applied = (1 - fraction) * newer[i] + fraction * older[i];
        double error = ratio * applied + (kick ? random_normal(kick) : 0);
        trial->errors[i] = (float)error;
        trial->past[i] = (float)(error - applied);
        power += error * error;
    }
    cpu_matrix_multiply(trial->predictor, trial->past, trial->prediction);
    float *command = history_draft(&trial->commands);
    for (size_t i = 0; i < trial->modes; i++) {
        double mix = trial->items[i].loop.mix;
        command[i] = (float)((1 - mix) * integrate(&trial->items[i], trial->errors[i]) -
                             mix * trial->prediction[i]);
    }
    history_push(&trial->commands);
    return power;
}

static bool grows(struct trial *trial, const struct control_design *design, double ratio)
{
    history_clear(&trial->commands);
    memset(trial->past, 0, trial->order * trial->modes * sizeof(float));
    for (size_t i = 0; i < trial->modes; i++) {
        trial->items[i] = (struct trial_mode){.loop = loop_of(design, i, 1)};
        if (!is_in_use(design, i))
            trial->items[i].loop.gain = 0;
    }
    double first = run_frame(trial, ratio, &(struct random){1}), quarters[4] = {0};
    size_t quiet = 0, memory = trial->order + trial->commands.depth;
    for (size_t frame = 0; frame < trial->frames && quiet <= memory; frame++) {
        double power = run_frame(trial, ratio, NULL);
        if (!(power < CERTAIN_GROWTH * first))
            return true;
        quiet = power < DIED_OUT * first ? quiet + 1 : 0;
        quarters[4 * frame / trial->frames] += power;
    }
    return quarters[3] > UNSTABLE_GROWTH * quarters[1];
}

static int check_across_modes(const struct control_design *design, struct error *err)
{
    size_t modes = design->modes, order = design->predictor_order, columns = modes * order;
    size_t depth = (size_t)design->delay + 1;
    struct matrix_view view =
        matrix_in(design->predictor_array->array.f32, modes, columns, columns, 1);
    double affordable = TRIAL_PRODUCTS / (double)(modes * columns);
    struct trial trial = {
        .modes = modes,
        .order = order,
        .frames = (size_t)fmin(fmax(affordable, TRIAL_FRAMES_MIN), TRIAL_FRAMES_MAX) +
                  4 * (order + depth),
        .predictor = cpu_matrix_pack(&view, PRECISION_FLOAT32),
        .items = calloc(modes, sizeof *trial.items),
        .past = padded_alloc(columns),
        .errors = padded_alloc(modes),
        .prediction = padded_alloc(modes),
    };
    int result = trial.predictor && trial.items && trial.past && trial.errors && trial.prediction
                     ? history_init(&trial.commands, modes, depth, err)
                     : fail_memory(err);
    if (result == 0 && (grows(&trial, design, MOST_RATIO) || grows(&trial, design, LEAST_RATIO)))
        result = refuse_predictor("", err);
    if (trial.predictor)
        cpu_matrix_free(trial.predictor);
    history_release(&trial.commands);
    free(trial.items);
    free(trial.past);
    free(trial.errors);
    free(trial.prediction);
    return result;
}

int stability_check(const struct control_design *design, const struct control_design *checked,
                    const float *periods, struct error *err)
{
    struct stability stability = {0};
    bool changed = false, predicted = false;
    for (size_t mode = 0; mode < design->modes; mode++) {
        predicted |= mix_of(design, mode) > 0;
        if (is_as_checked(design, checked, mode))
            continue;
        changed = true;
        if (check_mode(design, mode, periods ? periods[mode] : 0, &stability, err) < 0)
            return -1;
    }
    return changed && predicted && predicts_across_modes(design) ? check_across_modes(design, err)
                                                                 : 0;
}

int stability_check_slow_modes(const struct control_design *design, const float *periods,
                               struct error *err)
{
    struct stability stability = {0};
    for (size_t mode = 0; periods && mode < design->modes; mode++)
        if (periods[mode] > 1 && check_mode(design, mode, periods[mode], &stability, err) < 0)
            return -1;
    return 0;
}

size_t stability_restrain(const struct control_design *design, float *gains)
{
    enum { STEPS = 200 };
    struct control_design tried = *design;
    tried.gain = gains;
    struct stability stability = {0};
    size_t moved = 0;
    for (size_t mode = 0; mode < design->modes; mode++) {
        int step = 0;
        for (; step < STEPS && check_mode(&tried, mode, 0, &stability, NULL) < 0; step++)
            gains[mode] += 0.1F * (design->gain[mode] - gains[mode]);
        moved += step > 0;
    }
    return moved;
}
