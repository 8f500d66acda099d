/* The sensor's response to one pattern, which is pushed and then pulled. */
#ifndef TOOLS_MEASURE_PUSH_PULL_H
#define TOOLS_MEASURE_PUSH_PULL_H

#include "tools/measure/rig.h"

struct poking {
    double amplitude;
    uint64_t wait; /* the age of the first frame after a poke that is used */
    size_t frames; /* averaged for each poke */
    size_t cycles; /* times that the whole set is played */
};

/* Adds weight·(pushed − pulled)/(2·amplitude) to `sum`. `pull_first` reverses their order. */
int push_pull_add(struct rig *rig, const float *pattern, const struct poking *poking,
                  bool pull_first, double weight, float *sum, struct error *err);

#endif
