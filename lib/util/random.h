/* A seeded generator (SplitMix64) that gives the same numbers on every machine. */
#ifndef LIB_UTIL_RANDOM_H
#define LIB_UTIL_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* Start it with any seed: struct random random = {seed}. */
struct random {
    uint64_t state;
};

uint64_t random_bits(struct random *random);
/* Moves on at once, as `count` calls of random_bits() would. */
void random_skip(struct random *random, uint64_t count);
/* In [0, limit). */
uint64_t random_below(struct random *random, uint64_t limit);
/* In [0, 1). */
double random_uniform(struct random *random);
double random_normal(struct random *random);
/* Uniform in [-1, 1). */
void random_fill(struct random *random, float *values, size_t count);

#endif
