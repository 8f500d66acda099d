#include "lib/control/auto_gain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"
#include "lib/control/history.h"

enum {
    GAIN,
    POWER,
    WEIGHT,
    SAVED_VECTORS,
    BENEFIT = SAVED_VECTORS,
    CORRELATION,
    DRIFT,
    DRIFT_POWER,
    CEILING,     /* of the gain's size since it last backed off, or 0 */
    LEAST_POWER, /* of the error since that last grew, or 0 */
    GAIN_THEN,
    GROWTHS, /* a count that fades */
    ADDED_END,
    START = ADDED_END,
    LEAST, /* the bounds on the gain's size */
    MOST,
    LOW, /* the same with their sign, and below the ceiling */
    HIGH,
    MULT,
    SENSOR_GAIN,
    VECTORS
};

/* The model's gain stays below this share of its limit, since the true sensor gain may be lower. */
static const double MODEL_GAIN_SHARE = 0.6;
/* The model's weight. It falls from a delay of 2 on, where a wrong model misleads more. */
static const double DESCENT = 3;

/* Each mode is reviewed for growth once in so many frames. */
enum { REVIEW_FRAMES = 32 };
static const float NOTABLE_GROWTH = 3, LEAP = 300, NOTABLE_RISE = 1.1F, LASTING_GROWTHS = 2.3F;
/* An error is ringing if its slow part has less than this share of its power. */
static const float RINGING_DRIFT = 0.04F, BACK_OFF = 0.67F;
/* Factors for each review. */
static const float RELAXATION = 1.002F, FADING = 0.95F;

struct auto_gain {
    const struct elementwise *kernels;
    size_t modes, lag;
    double delay; /* at least 1 */
    float most_model_gain;
    float *vectors[VECTORS];
    struct history errors, model;
    size_t held; /* frames in a row, up to lag + 1 */
    size_t turn; /* the first mode of the next review */
    /* False in the replay of a recording from before the model and the ceiling. */
    bool watches_power;
};

/* Half the period with which an integrator rings. Up to a delay of 4/3 that is two frames. */
static size_t half_period(double delay)
{
    return delay < 4.0 / 3 ? 1 : (size_t)lround(2 * delay - 1);
}

/* 0 stands for the gain to start from. */
static void set_gain(struct auto_gain *self, size_t mode, float gain)
{
    float **vectors = self->vectors;
    float least = vectors[LEAST][mode], most = vectors[MOST][mode],
          ceiling = vectors[CEILING][mode];
    if (ceiling > 0)
        most = fminf(most, fmaxf(ceiling, least));
    vectors[LOW][mode] = vectors[START][mode] < 0 ? -most : least;
    vectors[HIGH][mode] = vectors[START][mode] < 0 ? -least : most;
    gain = gain != 0 ? gain : vectors[START][mode];
    vectors[GAIN][mode] = fminf(fmaxf(gain, vectors[LOW][mode]), vectors[HIGH][mode]);
}

static int allocate(struct auto_gain *self, struct error *err)
{
    for (size_t i = 0; i < VECTORS; i++) {
        self->vectors[i] = padded_alloc(self->modes);
        if (!self->vectors[i])
            return fail_memory(err);
    }
    return history_init(&self->errors, self->modes, 2 * self->lag, err) < 0
               ? -1
               : history_init(&self->model, self->modes, (size_t)self->delay + 1, err);
}

struct auto_gain *auto_gain_create(const struct auto_gain_setup *setup, struct error *err)
{
    struct auto_gain *self = buffer_alloc(1, sizeof *self);
    if (!self) {
        (void)fail_memory(err);
        return NULL;
    }
    self->kernels = elementwise_for(cpu_isa_best());
    self->modes = setup->modes;
    self->lag = half_period(setup->delay);
    self->delay = fmax(setup->delay, 1);
    self->most_model_gain = (float)(MODEL_GAIN_SHARE * 2 * sin(M_PI / (4 * self->delay - 2)));
    self->watches_power = true;
    if (allocate(self, err) < 0) {
        auto_gain_free(self);
        return NULL;
    }
    for (size_t i = 0; i < setup->modes; i++) {
        if (setup->start[i] == 0)
            continue;
        struct section sections[FILTER_SECTIONS_MAX];
        bool filtered = setup->filter && error_filter_sections(setup->filter, i, sections) > 0;
        self->vectors[START][i] = setup->start[i];
        self->vectors[LEAST][i] = setup->least[i];
        self->vectors[MOST][i] = setup->most[i];
        self->vectors[MULT][i] = setup->mult[i];
        self->vectors[SENSOR_GAIN][i] = filtered ? 0 : setup->sensor_gain[i];
        set_gain(self, i, setup->start[i]);
    }
    return self;
}

void auto_gain_free(struct auto_gain *self)
{
    if (!self)
        return;
    for (size_t i = 0; i < VECTORS; i++)
        free(self->vectors[i]);
    history_release(&self->errors);
    history_release(&self->model);
    free(self);
}

const float *auto_gain_values(const struct auto_gain *self)
{
    return self->vectors[GAIN];
}

/*
 * Needs no model, so it also holds where the delay is wrong: if the error rings and has grown since
 * the gain was lower, or goes on growing, the gain goes back and is kept there for a while.
 */
static void review(struct auto_gain *self, size_t mode)
{
    float **vectors = self->vectors;
    if (vectors[WEIGHT][mode] < 0.5F)
        return;
    float power = vectors[POWER][mode] / vectors[WEIGHT][mode], size = fabsf(vectors[GAIN][mode]);
    float *least = &vectors[LEAST_POWER][mode], *then = &vectors[GAIN_THEN][mode];
    float *ceiling = &vectors[CEILING][mode], *growths = &vectors[GROWTHS][mode];
    *ceiling = *ceiling < vectors[MOST][mode] ? *ceiling * RELAXATION : 0;
    *growths *= FADING;
    *least *= RELAXATION;
    bool grown = *least > 0 && power > NOTABLE_GROWTH * *least;
    bool rings = vectors[DRIFT_POWER][mode] < RINGING_DRIFT * vectors[POWER][mode];
    *growths += grown;
    /* A single leap is a wild frame, and not the gain's doing. */
    bool follows_gain = (size > NOTABLE_RISE * *then || *ceiling > 0) && power < LEAP * *least;
    if (grown && rings && (follows_gain || *growths > LASTING_GROWTHS))
        *ceiling = BACK_OFF * size;
    set_gain(self, mode, vectors[GAIN][mode]);
    if (!grown && *least > 0 && power >= *least)
        return;
    size = fabsf(vectors[GAIN][mode]);
    *then = grown ? fminf(*then, size) : size;
    *least = power;
}

static void learn(struct auto_gain *self, const float *errors)
{
    float **vectors = self->vectors;
    size_t whole = (size_t)self->delay;
    struct gain_adaptation step = {
        .error = errors,
        .half_period_ago = history_at(&self->errors, self->lag - 1),
        .period_ago = history_at(&self->errors, 2 * self->lag - 1),
        .low = vectors[LOW],
        .high = vectors[HIGH],
        .power = vectors[POWER],
        .weight = vectors[WEIGHT],
        .gain = vectors[GAIN],
        .mult = vectors[MULT],
        .sensor_gain = vectors[SENSOR_GAIN],
        .model_last = history_at(&self->model, 0),
        .model_newer = history_at(&self->model, whole - 1),
        .model_older = history_at(&self->model, whole),
        .fraction = (float)(self->delay - (double)whole),
        .most_model_gain = self->most_model_gain,
        .descent =
            self->watches_power ? (float)(DESCENT * 4 / fmax(self->delay * self->delay, 4)) : 0,
        .model = history_draft(&self->model),
        .benefit = vectors[BENEFIT],
        .correlation = vectors[CORRELATION],
        .drift = vectors[DRIFT],
        .drift_power = vectors[DRIFT_POWER],
    };
    self->kernels->adapt_gains(&step, self->modes);
    for (size_t mode = self->turn; self->watches_power && mode < self->modes; mode += REVIEW_FRAMES)
        if (errors[mode] != 0)
            review(self, mode);
    self->turn = (self->turn + 1) % REVIEW_FRAMES;
}

void auto_gain_step(struct auto_gain *self, const float *errors)
{
    float *newest = history_draft(&self->errors);
    if (errors) {
        memcpy(newest, errors, self->modes * sizeof *newest);
        learn(self, newest);
    } else {
        memset(newest, 0, self->modes * sizeof *newest);
        memset(history_draft(&self->model), 0, self->modes * sizeof *newest);
    }
    history_push(&self->model);
    history_push(&self->errors);
    self->held = 0;
}

void auto_gain_hold(struct auto_gain *self, uint64_t frames)
{
    self->held = min_size(self->held + min_size(frames, self->lag + 1), self->lag + 1);
    if (self->held > self->lag)
        history_clear(&self->errors);
    else
        history_repeat(&self->errors, frames);
}

void auto_gain_inherit(struct auto_gain *self, const struct auto_gain *from)
{
    for (size_t i = POWER; i < CEILING; i++)
        memcpy(self->vectors[i], from->vectors[i], self->modes * sizeof(float));
    for (size_t mode = 0; mode < self->modes; mode++) {
        if (self->vectors[START][mode] != from->vectors[START][mode])
            continue;
        for (size_t i = CEILING; i < ADDED_END; i++)
            self->vectors[i][mode] = from->vectors[i][mode];
        set_gain(self, mode, from->vectors[GAIN][mode]);
    }
    self->turn = from->turn;
    self->watches_power = from->watches_power;
    history_inherit(&self->model, &from->model);
    history_inherit(&self->errors, &from->errors);
    self->held = min_size(from->held, self->lag + 1);
}

size_t auto_gain_state_size(const struct auto_gain *self)
{
    return (SAVED_VECTORS + self->errors.depth) * self->modes + 1;
}

float *auto_gain_save(const struct auto_gain *self, float *state)
{
    for (size_t i = 0; i < SAVED_VECTORS; i++, state += self->modes)
        memcpy(state, self->vectors[i], self->modes * sizeof *state);
    *state++ = (float)self->held;
    return history_save(&self->errors, state);
}

const float *auto_gain_restore(struct auto_gain *self, const float *state)
{
    for (size_t i = 0; i < SAVED_VECTORS; i++, state += self->modes)
        memcpy(self->vectors[i], state, self->modes * sizeof *state);
    for (size_t i = 0; i < self->modes; i++)
        set_gain(self, i, self->vectors[GAIN][i]);
    self->held = (size_t)fminf(fmaxf(*state, 0), (float)(self->lag + 1));
    return history_restore(&self->errors, state + 1);
}

size_t auto_gain_added_size(const struct auto_gain *self)
{
    return 2 + (ADDED_END - SAVED_VECTORS + self->model.depth) * self->modes;
}

void auto_gain_save_added(const struct auto_gain *self, float *state)
{
    *state++ = self->watches_power;
    *state++ = (float)self->turn;
    for (size_t i = SAVED_VECTORS; i < ADDED_END; i++, state += self->modes)
        memcpy(state, self->vectors[i], self->modes * sizeof *state);
    history_save(&self->model, state);
}

void auto_gain_restore_added(struct auto_gain *self, const float *state)
{
    self->watches_power = *state++ != 0;
    self->turn = (size_t)fminf(fmaxf(*state++, 0), REVIEW_FRAMES - 1);
    for (size_t i = SAVED_VECTORS; i < ADDED_END; i++, state += self->modes)
        memcpy(self->vectors[i], state, self->modes * sizeof *state);
    history_restore(&self->model, state);
}
