#include "lib/pipeline/saved_state.h"

enum { STATE_REASON, STATE_REJECTED_RUN, STATE_SATURATED_RUN, STATE_PARTS };

size_t saved_state_size(const struct generation *generation)
{
    size_t size = STATE_PARTS + 1;
    EACH_PART (part, generation)
        size += part->state_size;
    return size;
}

/* Where a part's own state begins. The controller's is first, as in telemetry format 1. */
static size_t offset_of(const struct generation *generation, const struct part *part)
{
    const struct part *controller = generation->controller ? &generation->controller->part : NULL;
    if (part == controller)
        return STATE_PARTS;
    size_t offset = STATE_PARTS + (controller ? controller->state_size : 0);
    for (size_t i = 0; i < part->place; i++)
        offset += generation->parts[i] == controller ? 0 : generation->parts[i]->state_size;
    return offset;
}

void saved_state_write(const struct generation *generation, struct loop_state loop, float *state)
{
    state[STATE_REASON] = (float)loop.open;
    state[STATE_REJECTED_RUN] = (float)loop.rejected_run;
    state[STATE_SATURATED_RUN] = (float)loop.saturated_run;
    state[saved_state_size(generation) - 1] = loop.zeroing;
    EACH_PART (part, generation)
        if (part->state_size)
            part->type->save(part, state + offset_of(generation, part));
}

bool saved_state_is_zeroing(const float *state, size_t size)
{
    return size > STATE_PARTS && state[size - 1] > 0;
}

struct loop_state saved_state_read(const struct generation *generation, const float *state)
{
    EACH_PART (part, generation)
        if (part->state_size)
            part->type->restore(part, state + offset_of(generation, part));
    return (struct loop_state){state_count(state[STATE_REASON]),
                               state_count(state[STATE_REJECTED_RUN]),
                               state_count(state[STATE_SATURATED_RUN]),
                               saved_state_is_zeroing(state, saved_state_size(generation))};
}
