#include "kernels/cuda/pinned_pages.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cuda/holdings.h"

/* A camera that keeps making its stream anew must not fill the host with pages that stay pinned. */
enum { MOST_LEFT_MAPPINGS = 256, MOST_LEFT_BYTES = 512 << 20 };

struct pinned {
    struct pinned *next;
    void *mapping;
    size_t bytes;
    bool in_use;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pinned *all;

/* Releases what it can of the mappings that are out of use. False if too much is left. */
static bool sweep(void)
{
    size_t left = 0, bytes = 0;
    for (struct pinned **link = &all, *each; (each = *link);) {
        if (!each->in_use && holdings_unpin(each->mapping)) {
            *link = each->next;
            munmap(each->mapping, each->bytes);
            free(each);
            continue;
        }
        left += !each->in_use;
        bytes += each->in_use ? 0 : each->bytes;
        link = &each->next;
    }
    return left < MOST_LEFT_MAPPINGS && bytes < MOST_LEFT_BYTES;
}

static struct pinned *pin(int card, const void *pages, size_t bytes)
{
    /* With an old size of 0, mremap maps the same pages once more. */
    void *mapping = mremap((void *)pages, 0, bytes, MREMAP_MAYMOVE);
    if (mapping == MAP_FAILED)
        return NULL;
    struct pinned *made = malloc(sizeof *made);
    if (!made || cudaSetDevice(card) ||
        cudaHostRegister(mapping, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped)) {
        cudaGetLastError();
        munmap(mapping, bytes);
        free(made);
        return NULL;
    }
    /* Only then is the address the same for every card. */
    void *on_card = NULL;
    cudaHostGetDevicePointer(&on_card, mapping, 0);
    *made = (struct pinned){all, mapping, bytes, on_card == mapping};
    return all = made;
}

void *pages_pin(int card, const void *pages, size_t bytes)
{
    pthread_mutex_lock(&lock);
    struct pinned *made = sweep() ? pin(card, pages, bytes) : NULL;
    void *on_card = made && made->in_use ? made->mapping : NULL;
    pthread_mutex_unlock(&lock);
    return on_card;
}

void pages_unpin(void *pinned)
{
    pthread_mutex_lock(&lock);
    for (struct pinned *each = all; each; each = each->next)
        each->in_use &= each->mapping != pinned;
    sweep();
    pthread_mutex_unlock(&lock);
}
