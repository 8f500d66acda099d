#include "base/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A huge page also spreads evenly over the sets of the L2 cache, as small pages may not. */
static size_t alignment_for(size_t bytes, size_t least)
{
    return bytes >= HUGE_PAGE / 4 ? HUGE_PAGE : least;
}

void *buffer_alloc(size_t count, size_t element_size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, element_size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    size_t alignment = alignment_for(bytes, CACHE_LINE);
    bytes = round_up(max_size(bytes, 1), alignment);
    void *buffer = aligned_alloc(alignment, bytes);
    if (!buffer)
        return NULL;
    if (alignment == HUGE_PAGE)
        madvise(buffer, bytes, MADV_HUGEPAGE);
    /* The compiler could fold a memset into a calloc, which leaves the pages untouched. */
    explicit_bzero(buffer, bytes);
    return buffer;
}

size_t pages_size(size_t bytes)
{
    bytes = round_up(max_size(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
    return round_up(bytes, alignment_for(bytes, 1));
}

void *pages_alloc(size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = pages_size(bytes);
    /* mmap aligns only to a small page, so map more and give back both ends. */
    size_t slack = alignment_for(bytes, 0);
    char *pages =
        mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    if (slack > 0) {
        size_t before = round_up((uintptr_t)pages, slack) - (uintptr_t)pages;
        if (before > 0)
            munmap(pages, before);
        pages += before;
        munmap(pages + bytes, slack - before);
        madvise(pages, bytes, MADV_HUGEPAGE);
    }
    explicit_bzero(pages, bytes);
    return pages;
}

void pages_free(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, pages_size(bytes));
}
