/*
 * Buffers for x that closed bands could not free. A card cannot let go of host memory while any
 * resident kernel runs, so later bands use these buffers again, and memory does not grow with each
 * change of plan. For control threads, one at a time.
 */
#ifndef LIB_DEVICE_PINNED_INPUTS_H
#define LIB_DEVICE_PINNED_INPUTS_H

#include <stddef.h>

/* Empty when it is all zeros. */
struct pinned_inputs {
    struct pinned_input *first;
};

void pinned_inputs_keep(struct pinned_inputs *inputs, float *x, size_t bytes, int node);
/* A buffer of that size on that NUMA node, which must never be freed; or NULL. */
float *pinned_inputs_take(struct pinned_inputs *inputs, size_t bytes, int node);
/* Empties the list. The buffers stay mapped. */
void pinned_inputs_forget(struct pinned_inputs *inputs);

#endif
