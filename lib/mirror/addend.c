#include "lib/mirror/addend.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/part/part.h"

enum { STATE_HAS_SHIFT, STATE_FRAMES, STATE_VECTORS };

int addend_init(struct addend *addend, size_t count, float step, struct error *err)
{
    *addend = (struct addend){count,
                              step,
                              padded_alloc(count),
                              .shift = padded_alloc(count),
                              .next_shift = padded_alloc(count),
                              .fading = padded_alloc(count),
                              .sum = padded_alloc(count)};
    bool allocated =
        addend->goal && addend->shift && addend->next_shift && addend->fading && addend->sum;
    return allocated ? 0 : fail_memory(err);
}

void addend_release(struct addend *addend)
{
    free(addend->goal);
    free(addend->shift);
    free(addend->next_shift);
    free(addend->fading);
    free(addend->sum);
}

static void copy(const struct addend *addend, float *to, const float *from)
{
    memcpy(to, from, addend->count * sizeof *to);
}

/* The share of what is fading that the next write keeps. */
static float kept_share(const struct addend *addend)
{
    return addend->frames > 1 ? (float)(addend->frames - 1) / (float)addend->frames : 0;
}

/* The next value depends on the state and the goal alone, so a replay finds the same value. */
static void find_next(struct addend *addend)
{
    double distance = addend->has_shift && isfinite(addend->step)
                          ? largest_difference(addend->goal, addend->shift, addend->count)
                          : 0;
    addend->settled = false;
    addend->next = distance > addend->step ? addend->next_shift : addend->goal;
    for (size_t i = 0; distance > addend->step && i < addend->count; i++)
        addend->next_shift[i] =
            (float)(addend->shift[i] +
                    ((double)addend->goal[i] - addend->shift[i]) * (addend->step / distance));
    float share = kept_share(addend);
    if (share == 0)
        return;
    for (size_t i = 0; i < addend->count; i++)
        addend->sum[i] = addend->next[i] + share * addend->fading[i];
    if (addend->next == addend->goal)
        copy(addend, addend->next_shift, addend->goal);
    addend->next = addend->sum;
}

void addend_set_goal(struct addend *addend, const float *goal)
{
    if (goal)
        copy(addend, addend->goal, goal);
    find_next(addend);
}

void addend_advance(struct addend *addend)
{
    if (addend->settled)
        return;
    if (addend->next == addend->goal) {
        addend_settle(addend);
        return;
    }
    copy(addend, addend->shift, addend->next_shift);
    addend->has_shift = true;
    float share = kept_share(addend);
    for (size_t i = 0; addend->frames > 0 && i < addend->count; i++)
        addend->fading[i] *= share;
    addend->frames -= addend->frames > 0;
    find_next(addend);
}

void addend_settle(struct addend *addend)
{
    copy(addend, addend->shift, addend->goal);
    addend->frames = 0;
    addend->next = addend->goal;
    addend->has_shift = addend->settled = true;
}

void addend_fade(struct addend *addend, const float *from, const float *to, uint32_t frames)
{
    addend_settle(addend);
    double distance = largest_difference(from, to, addend->count);
    if (distance == 0)
        return;
    for (size_t i = 0; i < addend->count; i++)
        addend->fading[i] = from[i] - to[i];
    addend->frames = (uint32_t)fmax(frames, writes_needed(distance, addend->step));
    find_next(addend);
}

static void take_state(struct addend *addend, bool has_shift, uint32_t frames, const float *shift,
                       const float *fading)
{
    addend->has_shift = has_shift;
    addend->frames = frames;
    copy(addend, addend->shift, shift);
    copy(addend, addend->fading, fading);
    find_next(addend);
}

void addend_inherit(struct addend *addend, const struct addend *old)
{
    take_state(addend, old->has_shift, old->frames, old->shift, old->fading);
}

size_t addend_state_size(const struct addend *addend)
{
    return STATE_VECTORS + 2 * addend->count;
}

void addend_save(const struct addend *addend, float *state)
{
    state[STATE_HAS_SHIFT] = addend->has_shift;
    state[STATE_FRAMES] = (float)addend->frames;
    copy(addend, state + STATE_VECTORS, addend->shift);
    copy(addend, state + STATE_VECTORS + addend->count, addend->fading);
}

void addend_restore(struct addend *addend, const float *state)
{
    take_state(addend, state[STATE_HAS_SHIFT] > 0, state_count(state[STATE_FRAMES]),
               state + STATE_VECTORS, state + STATE_VECTORS + addend->count);
}
