/* Sizes and buffers. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CACHE_LINE 64
#define HUGE_PAGE ((size_t)2 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t divide_up(size_t n, size_t unit)
{
    return (n + unit - 1) / unit;
}

static inline size_t round_up(size_t n, size_t unit)
{
    return divide_up(n, unit) * unit;
}

/*
 * A zeroed buffer for real-time use: aligned to a cache line, already faulted in, and on huge pages
 * where it is large. NULL on overflow or when memory is short. Release it with free().
 */
void *buffer_alloc(size_t count, size_t element_size);

/*
 * Like buffer_alloc(), but in whole pages that no other buffer has used. They therefore lie on the
 * NUMA node that this thread prefers now, and a driver may pin them. pages_size() gives the size
 * that such a buffer really has.
 */
void *pages_alloc(size_t bytes);
size_t pages_size(size_t bytes);
/* `bytes` is what pages_alloc() was given. NULL is allowed. */
void pages_free(void *pages, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
