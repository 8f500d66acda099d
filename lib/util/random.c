#include "lib/util/random.h"

#include <math.h>

static const uint64_t STEP = UINT64_C(0x9e3779b97f4a7c15);

void random_skip(struct random *random, uint64_t count)
{
    random->state += count * STEP;
}

uint64_t random_bits(struct random *random)
{
    uint64_t z = random->state += STEP;
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

uint64_t random_below(struct random *random, uint64_t limit)
{
    return (uint64_t)(((unsigned __int128)random_bits(random) * limit) >> 64);
}

double random_uniform(struct random *random)
{
    return (double)(random_bits(random) >> 11) * 0x1p-53;
}

double random_normal(struct random *random)
{
    double radius = sqrt(-2 * log(1 - random_uniform(random)));
    return radius * cos(2 * M_PI * random_uniform(random));
}

void random_fill(struct random *random, float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(int32_t)(random_bits(random) >> 40) * 0x1p-23F - 1;
}
