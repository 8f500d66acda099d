#include "tests/made_up/proportional.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { ROOM = 2 * GROUP };

struct pi_settings {
    struct loop_policy policy;
    double proportional, integral;
    char *output;
};

struct pi_state {
    float sum[ROOM], command[ROOM];
};

struct pi {
    struct controller controller;
    const struct pi_settings *settings;
    struct pi_state state, next;
    float asked[ROOM], max_step[ROOM];
    bool in_use[ROOM];
};

#define SETTINGS struct pi_settings
static const struct option options[] = {
    {KEY(proportional), OPTION_REAL, LIVE, RANGE(0, 1), .help = "The gain on this frame's error"},
    {KEY(integral), OPTION_REAL, LIVE, RANGE(0, 1), .help = "The gain on the sum of the errors"},
    POLICY_OPTIONS,
    {KEY(output), OPTION_OUTPUT, .unset = "none", .help = "Receives the command"},
    {0},
};

static struct part *create(const struct part_setup *setup, struct error *err)
{
    struct pi *self = setup->input.count <= GROUP ? buffer_alloc(1, sizeof *self) : NULL;
    if (!self) {
        (void)fail_memory(err);
        return NULL;
    }
    self->settings = setup->settings;
    for (size_t i = 0; i < setup->input.count; i++) {
        self->in_use[i] = true;
        self->max_step[i] = INFINITY;
    }
    controller_set_output(&self->controller, setup->input.count,
                          (struct command_traits){self->in_use, self->max_step});
    self->controller.part.state_size = sizeof self->state / sizeof(float);
    return &self->controller.part;
}

static void destroy(struct part *part)
{
    free(part);
}

static void save(const struct part *part, float *state)
{
    memcpy(state, &((const struct pi *)part)->state, sizeof(struct pi_state));
}

static void restore(struct part *part, const float *state)
{
    memcpy(&((struct pi *)part)->state, state, sizeof(struct pi_state));
}

static void inherit(struct part *part, const struct part *old)
{
    ((struct pi *)part)->state = ((const struct pi *)old)->state;
}

static const float *ask(struct pi *self)
{
    return memcpy(self->asked, self->next.command, sizeof self->asked);
}

static const float *draft(struct controller *controller, const float *modes, bool closed)
{
    struct pi *self = (struct pi *)controller;
    self->next = self->state;
    for (size_t i = 0; closed && i < controller->part.form.count; i++) {
        self->next.sum[i] -= (float)self->settings->integral * modes[i];
        self->next.command[i] = self->next.sum[i] - (float)self->settings->proportional * modes[i];
        if (!isfinite(self->next.command[i]))
            return NULL;
    }
    return ask(self);
}

static const float *ramp(struct controller *controller, const float *modes, uint32_t writes)
{
    (void)modes;
    struct pi *self = (struct pi *)controller;
    for (size_t i = 0; i < ROOM; i++)
        self->next.sum[i] = self->next.command[i] =
            self->state.command[i] * (1 - 1 / (float)writes);
    return ask(self);
}

static void correct(struct controller *controller, size_t first, size_t count, const float *reached,
                    bool wild)
{
    (void)wild;
    struct pi_state *next = &((struct pi *)controller)->next;
    for (size_t i = 0; i < count; i++) {
        next->sum[first + i] += reached[i] - next->command[first + i];
        next->command[first + i] = reached[i];
    }
}

static void commit(struct controller *controller, bool saturated)
{
    (void)saturated;
    struct pi *self = (struct pi *)controller;
    self->state = self->next;
}

static const float *command(const struct controller *controller)
{
    return ((const struct pi *)controller)->state.command;
}

static void take_command(struct controller *controller, const float *values)
{
    struct pi_state *state = &((struct pi *)controller)->state;
    for (size_t i = 0; i < controller->part.form.count; i++)
        if (isfinite(values[i]))
            state->sum[i] = state->command[i] = values[i];
}

const struct controller_type proportional_controller = {
    .part.group = {"pi", sizeof(SETTINGS), options, .help = "A proportional-integral controller.",
                   .role = ROLE_CONTROLLER, .outputs = {{"pi", .option = "output"}}},
    .part.create = create,
    .part.destroy = destroy,
    .part.inherit = inherit,
    .part.save = save,
    .part.restore = restore,
    .draft = draft,
    .ramp = ramp,
    .correct = correct,
    .commit = commit,
    .command = command,
    .take_command = take_command,
};
