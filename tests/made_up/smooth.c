#include "tests/made_up/smooth.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { ELEMENTS_MAX = 2 * GROUP };

struct smooth_settings {
    bool present;
    double share;
    char *bias, *output;
};

struct smooth {
    struct stage stage;
    float share;
    float bias[ELEMENTS_MAX], state[ELEMENTS_MAX], draft[ELEMENTS_MAX];
};

#define SETTINGS struct smooth_settings
static const struct option options[] = {
    {KEY(share), OPTION_REAL, LIVE, .fallback = 1, RANGE(0, 1), .help = "Of the newest vector"},
    {KEY(bias), OPTION_ARRAY, LIVE, .sampled = "bias", .unset = "none", .help = "Added first"},
    {KEY(output), OPTION_OUTPUT, .unset = "none", .help = "Receives the smoothed vector"},
    {0},
};

static bool sample(struct part *part, const struct option *option, float *values, size_t count)
{
    (void)option;
    memcpy(((struct smooth *)part)->bias, values, count * sizeof *values);
    return true;
}

static struct part *create(const struct part_setup *setup, struct error *err)
{
    if (part_check_shape(setup, "bias", setup->input.shape, "the input", err) < 0)
        return NULL;
    struct smooth *self = setup->input.count <= GROUP ? buffer_alloc(1, sizeof *self) : NULL;
    if (!self) {
        (void)fail_memory(err);
        return NULL;
    }
    self->share = (float)((const struct smooth_settings *)setup->settings)->share;
    const float *bias = part_values(setup, "bias");
    if (bias)
        memcpy(self->bias, bias, setup->input.count * sizeof *bias);
    part_set_output(&self->stage.part, setup->input.shape);
    self->stage.part.state_size = setup->input.count;
    return &self->stage.part;
}

static void destroy(struct part *part)
{
    free(part);
}

static enum verdict draft(struct stage *stage, const struct pass *pass)
{
    struct smooth *self = (struct smooth *)stage;
    for (size_t i = 0; i < stage->part.form.count; i++)
        self->draft[i] =
            self->state[i] + self->share * (pass->input[i] + self->bias[i] - self->state[i]);
    stage->part.values[0] = self->draft;
    return VERDICT_GOOD;
}

static void save(const struct part *part, float *state)
{
    memcpy(state, ((const struct smooth *)part)->state, part->state_size * sizeof *state);
}

static void restore(struct part *part, const float *state)
{
    memcpy(((struct smooth *)part)->state, state, part->state_size * sizeof *state);
}

static void commit(struct stage *stage, const struct pass *pass)
{
    if (pass->verdict == VERDICT_GOOD)
        restore(&stage->part, ((struct smooth *)stage)->draft);
}

static void inherit(struct part *part, const struct part *old)
{
    restore(part, ((const struct smooth *)old)->state);
}

const struct stage_type smooth_stage = {
    .part.group = {"smooth", sizeof(SETTINGS), options, .help = "Smooths the modes over time.",
                   .role = ROLE_STAGE, .outputs = {{"smooth", .option = "output"}}},
    .part.create = create,
    .part.destroy = destroy,
    .part.sample = sample,
    .part.inherit = inherit,
    .part.save = save,
    .part.restore = restore,
    .draft = draft,
    .commit = commit,
};
