/* The card's code for sensors, as a team of one thread on the CPU. */
#ifndef TESTS_MODULE_LONE_TEAM_H
#define TESTS_MODULE_LONE_TEAM_H

#include <math.h>
#include <string.h>

#include "kernels/sensor_order.h"

#define TEAM_CODE static inline
#define UNROLL_NONE
#define UNROLL_ALL
#define UNROLL_4
#define UNROLL_8

enum { TEAM = 1, WARP = 1 };

typedef struct {
    uint32_t words[4];
} vector;

TEAM_CODE unsigned team_member(void)
{
    return 0;
}

TEAM_CODE void team_sync(void)
{
}

TEAM_CODE void warp_sync(void)
{
}

TEAM_CODE bool team_all(bool condition)
{
    return condition;
}

TEAM_CODE unsigned warp_total(unsigned number)
{
    return number;
}

TEAM_CODE float card_load(const float *at)
{
    return *at;
}

TEAM_CODE void card_load_pair(const void *at, float *first, float *second)
{
    memcpy(first, at, sizeof *first);
    memcpy(second, (const float *)at + 1, sizeof *second);
}

TEAM_CODE void card_store(float *at, float value)
{
    *at = value;
}

TEAM_CODE unsigned warp_highest(unsigned number)
{
    return number;
}

TEAM_CODE void fetch_vector_if(bool wanted, const vector *at, vector *to)
{
    *to = (vector){{0}};
    if (wanted)
        memcpy(to, at, sizeof *to);
}

TEAM_CODE float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A card's arithmetic gives one NaN alone, where a CPU hands on the bits of any. */
TEAM_CODE uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? INT32_MAX : bits;
}

TEAM_CODE void report_word(void *at, uint32_t bits)
{
    memcpy(at, &bits, sizeof bits);
}

TEAM_CODE void report_vector(void *at, uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    memcpy(at, (uint32_t[]){a, b, c, d}, sizeof(vector));
}

TEAM_CODE void report_fence(void)
{
}

TEAM_CODE void ticket_post(uint32_t *at, uint32_t ticket)
{
    *at = ticket;
}

/* The tasks run in order, so a block that is not there now never will be. */
TEAM_CODE bool ticket_await(const uint32_t *at, uint32_t ticket)
{
    return *at == ticket;
}

TEAM_CODE uint32_t high_product(uint32_t a, uint32_t b)
{
    return (uint32_t)((uint64_t)a * b >> 32);
}

#include "kernels/sensor_tasks.h"

#endif
