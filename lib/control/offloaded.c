#include "lib/control/offloaded.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"
#include "lib/control/history.h"
#include "lib/part/part.h"

struct offloaded {
    const struct elementwise *kernels;
    size_t modes, whole_delay;
    float fraction;
    const float *response;
    float *held, *seen;     /* the modes that were last noted, and what the sensor makes of them */
    struct history history; /* of `seen` */
    float *output;
};

struct offloaded *offloaded_create(size_t modes, double delay, const float *response,
                                   struct error *err)
{
    struct offloaded *self = buffer_alloc(1, sizeof *self);
    if (self)
        *self = (struct offloaded){.kernels = elementwise_for(cpu_isa_best()),
                                   .modes = modes,
                                   .whole_delay = (size_t)delay,
                                   .fraction = (float)(delay - (double)(size_t)delay),
                                   .response = response,
                                   .held = padded_alloc(modes),
                                   .seen = padded_alloc(modes),
                                   .output = padded_alloc(modes)};
    if (self && self->held && self->seen && self->output &&
        history_init(&self->history, modes, self->whole_delay + 2, err) == 0)
        return self;
    (void)fail_memory(err);
    offloaded_free(self);
    return NULL;
}

void offloaded_free(struct offloaded *self)
{
    if (!self)
        return;
    history_release(&self->history);
    free(self->held);
    free(self->seen);
    free(self->output);
    free(self);
}

/* Slow mirrors move seldom and have few modes, so only their columns are read, and only then. */
static const float *through_response(struct offloaded *self, const float *modes)
{
    size_t count = self->modes, bytes = count * sizeof *modes;
    if (memcmp(self->held, modes, bytes) == 0)
        return self->seen;
    memcpy(self->held, modes, bytes);
    memset(self->seen, 0, bytes);
    for (size_t column = 0; column < count; column++)
        for (size_t row = 0; modes[column] != 0 && row < count; row++)
            self->seen[row] += self->response[row * count + column] * modes[column];
    return self->seen;
}

void offloaded_note(struct offloaded *self, const float *modes, bool after_frame)
{
    if (after_frame)
        history_push(&self->history);
    memcpy(history_at(&self->history, 0), self->response ? through_response(self, modes) : modes,
           self->modes * sizeof *modes);
}

void offloaded_hold(struct offloaded *self, uint64_t frames)
{
    history_repeat(&self->history, frames);
}

const float *offloaded_remove(struct offloaded *self, const float *open_loop)
{
    bool finite = self->kernels->subtract_between(open_loop, NULL,
                                                  history_at(&self->history, self->whole_delay),
                                                  history_at(&self->history, self->whole_delay + 1),
                                                  self->fraction, self->output, self->modes);
    return finite ? self->output : NULL;
}

void offloaded_inherit(struct offloaded *self, const struct offloaded *old)
{
    history_inherit(&self->history, &old->history);
}

size_t offloaded_state_size(const struct offloaded *self)
{
    return self->history.depth * self->modes;
}

void offloaded_save(const struct offloaded *self, float *state)
{
    history_save(&self->history, state);
}

void offloaded_restore(struct offloaded *self, const float *state)
{
    history_restore(&self->history, state);
}
