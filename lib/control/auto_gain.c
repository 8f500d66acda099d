#include "lib/control/auto_gain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"
#include "lib/control/history.h"

enum { GAIN, POWER, WEIGHT, SAVED_VECTORS, START = SAVED_VECTORS, LOW, HIGH, VECTORS };

struct auto_gain {
    const struct elementwise *kernels;
    size_t modes, lag;
    float *vectors[VECTORS];
    struct history errors;
    size_t held; /* frames in a row, up to lag + 1 */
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
    return history_init(&self->errors, self->modes, 2 * self->lag, err);
}

struct auto_gain *auto_gain_create(size_t modes, const float *start, const float *least,
                                   const float *most, double delay, struct error *err)
{
    struct auto_gain *self = buffer_alloc(1, sizeof *self);
    if (!self) {
        (void)fail_memory(err);
        return NULL;
    }
    self->kernels = elementwise_for(cpu_isa_best());
    self->modes = modes;
    self->lag = half_period(delay);
    if (allocate(self, err) < 0) {
        auto_gain_free(self);
        return NULL;
    }
    for (size_t i = 0; i < modes; i++) {
        if (start[i] == 0)
            continue;
        self->vectors[START][i] = start[i];
        self->vectors[LOW][i] = start[i] > 0 ? least[i] : -most[i];
        self->vectors[HIGH][i] = start[i] > 0 ? most[i] : -least[i];
        set_gain(self, i, start[i]);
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
    free(self);
}

const float *auto_gain_values(const struct auto_gain *self)
{
    return self->vectors[GAIN];
}

void auto_gain_step(struct auto_gain *self, const float *errors)
{
    float **vectors = self->vectors, *newest = history_draft(&self->errors);
    if (errors) {
        memcpy(newest, errors, self->modes * sizeof *newest);
        struct gain_adaptation step = {.error = newest,
                                       .half_period_ago = history_at(&self->errors, self->lag - 1),
                                       .period_ago = history_at(&self->errors, 2 * self->lag - 1),
                                       .low = vectors[LOW],
                                       .high = vectors[HIGH],
                                       .power = vectors[POWER],
                                       .weight = vectors[WEIGHT],
                                       .gain = vectors[GAIN]};
        self->kernels->adapt_gains(&step, self->modes);
    } else {
        memset(newest, 0, self->modes * sizeof *newest);
    }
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
    for (size_t i = 0; i < self->modes; i++)
        if (self->vectors[START][i] == from->vectors[START][i])
            set_gain(self, i, from->vectors[GAIN][i]);
    for (size_t i = POWER; i <= WEIGHT; i++)
        memcpy(self->vectors[i], from->vectors[i], self->modes * sizeof(float));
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
