#include "lib/control/history.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"

int history_init(struct history *history, size_t count, size_t depth, struct error *err)
{
    *history = (struct history){
        .rows = padded_alloc((depth + 1) * padded_stride(count)), .count = count, .depth = depth};
    return history->rows ? 0 : fail_memory(err);
}

void history_release(struct history *history)
{
    free(history->rows);
}

/* The ring has one more row than the depth, for the draft. */
static size_t row_of(const struct history *history, size_t lag)
{
    size_t row = history->newest + lag;
    return row > history->depth ? row - history->depth - 1 : row;
}

float *history_at(const struct history *history, size_t lag)
{
    return history->rows + row_of(history, lag) * padded_stride(history->count);
}

float *history_draft(const struct history *history)
{
    return history_at(history, history->depth);
}

void history_push(struct history *history)
{
    history->newest = row_of(history, history->depth);
}

static void copy_vector(const struct history *history, float *to, const float *from)
{
    memcpy(to, from, history->count * sizeof *to);
}

void history_repeat(struct history *history, uint64_t times)
{
    for (size_t i = 0; i < times && i + 1 < history->depth; i++) {
        copy_vector(history, history_draft(history), history_at(history, 0));
        history_push(history);
    }
}

void history_clear(struct history *history)
{
    memset(history->rows, 0, (history->depth + 1) * padded_stride(history->count) * sizeof(float));
}

void history_inherit(struct history *history, const struct history *from)
{
    for (size_t lag = 0; lag < history->depth; lag++)
        copy_vector(history, history_at(history, lag),
                    history_at(from, min_size(lag, from->depth - 1)));
}

float *history_save(const struct history *history, float *to)
{
    for (size_t lag = 0; lag < history->depth; lag++, to += history->count)
        copy_vector(history, to, history_at(history, lag));
    return to;
}

const float *history_restore(struct history *history, const float *from)
{
    for (size_t lag = 0; lag < history->depth; lag++, from += history->count)
        copy_vector(history, history_at(history, lag), from);
    return from;
}
