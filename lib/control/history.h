/* The last few vectors of a series, by lag. Only init and release are unfit for real time. */
#ifndef LIB_CONTROL_HISTORY_H
#define LIB_CONTROL_HISTORY_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct history {
    float *rows;
    size_t count, depth; /* elements in a vector, and vectors kept */
    size_t newest;
};

/* All vectors start at zero. */
int history_init(struct history *history, size_t count, size_t depth, struct error *err);
void history_release(struct history *history);

/* A padded vector. Lag 0 is the newest, and lags go up to depth − 1. */
float *history_at(const struct history *history, size_t lag);
/* Where to write the next vector. It is no part of the history until history_push. */
float *history_draft(const struct history *history);
void history_push(struct history *history);
/* Pushes the newest vector again, so that lags stay true over frames that gave none. */
void history_repeat(struct history *history, uint64_t times);
void history_clear(struct history *history);

/* Takes over another's vectors. If it has fewer, its oldest stands for the rest. */
void history_inherit(struct history *history, const struct history *from);
/* depth·count elements, newest first. Both return the element after the last. */
float *history_save(const struct history *history, float *to);
const float *history_restore(struct history *history, const float *from);

#endif
