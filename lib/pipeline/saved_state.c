#include "lib/pipeline/saved_state.h"

#include <stdio.h>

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
        if (part->state_size && part->type->save)
            part->type->save(part, state + offset_of(generation, part));
    const struct controller *controller = generation->controller;
    if (controller)
        runaway_guard_save(controller->guard, state + STATE_PARTS + controller->guard_state);
}

bool saved_state_is_zeroing(const float *state, size_t size)
{
    return size > STATE_PARTS && state[size - 1] > 0;
}

struct loop_state saved_state_read(const struct generation *generation, const float *state)
{
    EACH_PART (part, generation)
        if (part->state_size && part->type->restore)
            part->type->restore(part, state + offset_of(generation, part));
    const struct controller *controller = generation->controller;
    if (controller)
        runaway_guard_restore(controller->guard, state + STATE_PARTS + controller->guard_state);
    return (struct loop_state){state_count(state[STATE_REASON]),
                               state_count(state[STATE_REJECTED_RUN]),
                               state_count(state[STATE_SATURATED_RUN]),
                               saved_state_is_zeroing(state, saved_state_size(generation))};
}

/* The piece that holds `offset`, which lies within the part's state, from that state's start. */
static void find_piece(const struct part *part, size_t offset, struct state_piece *piece)
{
    size_t end = part->state_size;
    for (size_t i = part->added_state_count; i-- > 0; end -= part->added_states[i].size) {
        const struct added_state *added = &part->added_states[i];
        if (offset >= end - added->size) {
            snprintf(piece->name, sizeof piece->name, "%s/%s", part->name, added->name);
            piece->size = added->size;
            piece->added = true;
            return;
        }
    }
    snprintf(piece->name, sizeof piece->name, "%s", part->name);
    piece->size = end;
}

bool saved_state_next(const struct generation *generation, struct state_piece *piece)
{
    size_t offset = piece->offset + piece->size;
    *piece = offset == 0 ? (struct state_piece){"loop", .size = STATE_PARTS}
                         : (struct state_piece){"zeroing", offset, .size = 1};
    EACH_PART (part, generation) {
        size_t first = offset_of(generation, part);
        if (offset >= first && offset < first + part->state_size)
            find_piece(part, offset - first, piece);
    }
    return offset < saved_state_size(generation);
}
