#include "lib/control/command_dither.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/part/part.h"
#include "lib/util/random.h"

enum { SIZES, LIMIT, MAX_STEP, ONES, ZEROS, STEPS, DRAFT, SENT, SCRATCH, VECTORS };
enum { STATE_FRAMES, STATE_HAS_SENT, STATE_SENT };
enum { SIGNS_PER_DRAW = 64 };

struct command_dither {
    const struct elementwise *kernels;
    size_t modes;
    float *vectors[VECTORS];
    struct command_law sum;
    uint32_t frames; /* wraps at STATE_COUNT_MAX */
    bool prepared, has_sent;
    const float *command; /* the law's draft, which its commit may overwrite */
    bool corrected;
};

struct command_dither *command_dither_create(size_t modes, const float *sizes, const float *limit,
                                             const float *max_step, struct error *err)
{
    const float *given[VECTORS] = {sizes, limit, max_step};
    struct command_dither *dither = buffer_alloc(1, sizeof *dither);
    bool allocated = dither;
    for (size_t i = 0; allocated && i < VECTORS; i++) {
        dither->vectors[i] = padded_copy(given[i], modes);
        allocated = dither->vectors[i];
    }
    if (!allocated) {
        command_dither_free(dither);
        (void)fail_memory(err);
        return NULL;
    }
    float **vectors = dither->vectors;
    bool stepped = false;
    for (size_t i = 0; i < modes; i++) {
        vectors[ONES][i] = 1;
        stepped |= isfinite(max_step[i]) != 0;
    }
    dither->kernels = elementwise_for(cpu_isa_best());
    dither->modes = modes;
    dither->sum = (struct command_law){vectors[ONES], vectors[ONES], vectors[STEPS],
                                       stepped ? vectors[MAX_STEP] : NULL, vectors[LIMIT]};
    return dither;
}

void command_dither_free(struct command_dither *dither)
{
    for (size_t i = 0; dither && i < VECTORS; i++)
        free(dither->vectors[i]);
    free(dither);
}

/* Recordings replay exactly only with these very signs. */
void command_dither_prepare(struct command_dither *dither)
{
    if (dither->prepared)
        return;
    struct random random = {0};
    random_skip(&random, (uint64_t)dither->frames << 32);
    const float *sizes = dither->vectors[SIZES];
    float *steps = dither->vectors[STEPS];
    uint64_t bits = 0;
    for (size_t i = 0; i < dither->modes; i++, bits >>= 1) {
        if (i % SIGNS_PER_DRAW == 0)
            bits = random_bits(&random);
        steps[i] = (float)(2 * (int)(bits & 1) - 1) * sizes[i];
    }
    dither->prepared = true;
}

const float *command_dither_draft(struct command_dither *dither, const float *command,
                                  const float *before)
{
    float **vectors = dither->vectors;
    command_dither_prepare(dither);
    dither->command = command;
    dither->corrected = false;
    return dither->kernels->command(&dither->sum, command, vectors[ZEROS], before, vectors[SCRATCH],
                                    vectors[DRAFT], dither->modes)
               ? vectors[DRAFT]
               : NULL;
}

const float *command_dither_remove(struct command_dither *dither, size_t first, size_t count,
                                   const float *reached)
{
    float **vectors = dither->vectors;
    /* From here on, STEPS has the steps as the limits left them. */
    for (size_t i = 0; !dither->corrected && i < dither->modes; i++)
        vectors[STEPS][i] = vectors[DRAFT][i] - dither->command[i];
    dither->corrected = true;
    dither->prepared = false;
    for (size_t i = 0; i < count; i++)
        vectors[SCRATCH][i] = reached[i] - vectors[STEPS][first + i];
    return vectors[SCRATCH];
}

void command_dither_commit(struct command_dither *dither, const float *command)
{
    float **vectors = dither->vectors;
    memcpy(vectors[SENT], dither->corrected ? command : vectors[DRAFT],
           dither->modes * sizeof(float));
    if (dither->corrected)
        dither->kernels->add_scaled(vectors[SENT], 1, vectors[STEPS], dither->modes);
    dither->frames = (dither->frames + 1) % STATE_COUNT_MAX;
    dither->has_sent = true;
    dither->prepared = false;
}

const float *command_dither_sent(const struct command_dither *dither)
{
    return dither->has_sent ? dither->vectors[SENT] : NULL;
}

void command_dither_forget(struct command_dither *dither)
{
    dither->has_sent = false;
}

void command_dither_inherit(struct command_dither *dither, const struct command_dither *from)
{
    dither->frames = from->frames;
    dither->has_sent = from->has_sent;
    dither->prepared = false;
    memcpy(dither->vectors[SENT], from->vectors[SENT], dither->modes * sizeof(float));
}

size_t command_dither_state_size(size_t modes)
{
    return STATE_SENT + modes;
}

void command_dither_save(const struct command_dither *dither, float *state)
{
    state[STATE_FRAMES] = (float)dither->frames;
    state[STATE_HAS_SENT] = dither->has_sent;
    memcpy(state + STATE_SENT, dither->vectors[SENT], dither->modes * sizeof *state);
}

void command_dither_restore(struct command_dither *dither, const float *state)
{
    dither->frames = state_count(state[STATE_FRAMES]);
    dither->has_sent = state[STATE_HAS_SENT] > 0;
    dither->prepared = false;
    memcpy(dither->vectors[SENT], state + STATE_SENT, dither->modes * sizeof *state);
}
