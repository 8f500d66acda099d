#include "lib/stages/reconstruct.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/part/matrix_vet.h"

struct reconstruct {
    struct stage stage;
    struct multiply multiply;
    const float *factor; /* 1/ν, or NULL */
    /* Where the input is provisional. */
    const struct late_flux *late_flux;
    float *reference_product; /* W·reference */
    uint64_t version;         /* of the reference that this was computed from, or 0 */
    float *reference_term;
};

/* In the order of their enumeration. */
static const char *const follow_words[] = {"auto", "always", "never", NULL};

#define SETTINGS struct reconstruct_settings
static const struct option options[] = {
    {"matrix", AT(multiply.matrix), OPTION_ARRAY, LIVE, .required = true,
     .help = "The control matrix W"},
    {KEY(follow), OPTION_CHOICE, LIVE, .words = follow_words,
     .help = "When a matrix in a stream is taken without a reload. auto waits for an open loop if "
             "a mirror's modes are a stream too"},
    {"layout", AT(multiply.layout), OPTION_CHOICE, LIVE, .words = layout_words,
     .help = "auto takes the one that fits. If both do, a cube is slice-per-output, and a flat "
             "array must be symmetric"},
    {"offset", AT(multiply.offset), OPTION_ARRAY, LIVE, .sampled = "mode_offset", .unset = "none",
     .help = "Added to the product. A stream is read on every frame"},
    {KEY(normalize_modes), OPTION_BOOL, LIVE,
     .help = "Divides each mode by its row's squared norm, as cacao's MODENORM does"},
    MULTIPLY_OPTIONS,
    {KEY(output), OPTION_OUTPUT, .unset = "none", .help = "Receives the measured modes"},
    {0},
};

static void destroy(struct part *part)
{
    struct reconstruct *self = (struct reconstruct *)part;
    multiply_release(&self->multiply);
    free(self->reference_product);
    free(self->reference_term);
    free(self);
}

static int set_up(struct reconstruct *self, const struct part_setup *setup, struct error *err)
{
    const struct reconstruct_settings *settings = setup->settings;
    if (multiply_init(&self->multiply, &self->stage.part, setup, "matrix", LAYOUT_SLICE_PER_OUTPUT,
                      err) < 0)
        return -1;
    self->late_flux = setup->input.late_flux;
    if (self->late_flux && self->late_flux->reference) {
        self->reference_product = padded_alloc(self->stage.part.form.count);
        self->reference_term = padded_alloc(self->stage.part.form.count);
        if (!self->reference_product || !self->reference_term)
            return fail_memory(err);
    }
    if (!settings->normalize_modes)
        return 0;
    self->factor = weights_inverse_norms(self->multiply.weights, err);
    return self->factor ? 0 : -1;
}

static struct part *create(const struct part_setup *setup, struct error *err)
{
    struct reconstruct *self = buffer_alloc(1, sizeof *self);
    if (!self) {
        (void)fail_memory(err);
        return NULL;
    }
    if (set_up(self, setup, err) == 0)
        return &self->stage.part;
    destroy(&self->stage.part);
    return NULL;
}

static bool guess_input(const struct part_setup *setup, size_t outputs, struct shape *input)
{
    *input = multiply_guess_input(setup, "matrix", LAYOUT_SLICE_PER_OUTPUT, outputs);
    return true;
}

static int vet(const struct part *part, const struct part_setup *setup, struct error *err)
{
    return matrix_vet(part, setup, "matrix", err);
}

static bool lacks_reference_product(const struct reconstruct *self)
{
    return self->reference_product && self->version != self->late_flux->version;
}

/* The devices compute W·reference, so that it has the rounding of the matrix as they store it. */
static void prepare_slices(struct stage *stage)
{
    struct reconstruct *self = (struct reconstruct *)stage;
    if (!lacks_reference_product(self))
        return;
    if (multiply_run(&self->multiply, self->late_flux->reference)) {
        memcpy(self->reference_product, self->multiply.product,
               stage->part.form.count * sizeof(float));
        self->version = self->late_flux->version;
    }
    multiply_rest(&self->multiply);
}

/* A value that overflows here is caught when `draft` adds the offset. */
static void apply_late_flux(struct reconstruct *self)
{
    const struct elementwise *kernels = self->multiply.kernels;
    size_t count = self->stage.part.form.count;
    if (self->reference_product)
        kernels->scale(self->reference_product, -self->late_flux->reference_factor, NULL,
                       self->reference_term, count, INTO_CACHE);
    kernels->scale(self->multiply.product, self->late_flux->factor, self->reference_term,
                   self->multiply.product, count, INTO_CACHE);
}

static enum verdict draft(struct stage *stage, const struct pass *pass)
{
    struct reconstruct *self = (struct reconstruct *)stage;
    struct multiply *multiply = &self->multiply;
    if (lacks_reference_product(self) || !multiply_run(multiply, pass->input))
        return VERDICT_NO_DEVICE;
    if (self->late_flux)
        apply_late_flux(self);
    stage->part.values[0] = multiply->product;
    return multiply->kernels->shift(multiply->product, multiply->offset, self->factor,
                                    stage->part.form.count)
               ? VERDICT_GOOD
               : VERDICT_NOT_FINITE;
}

static bool sample(struct part *part, const struct option *option, float *values, size_t count)
{
    (void)option;
    memcpy(((struct reconstruct *)part)->multiply.offset, values, count * sizeof *values);
    return true;
}

const struct stage_type reconstruct_stage = {
    .part.group = {"reconstruct", sizeof(SETTINGS), options,
                   .help = "y = (W·x + offset)/ν, where ν is each row's squared norm or 1.",
                   .role = ROLE_STAGE, .multiplies = true,
                   .outputs = {{"reconstruct", .option = "output"}}},
    .part.create = create,
    .part.destroy = destroy,
    .part.guess_input = guess_input,
    .part.describe = multiply_describe,
    .part.vet = vet,
    .part.sample = sample,
    .prepare_slices = prepare_slices,
    .draft = draft,
};
