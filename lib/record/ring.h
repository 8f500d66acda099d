/* Messages of any size from one real-time thread to one reader. Neither side ever waits. */
#ifndef LIB_RECORD_RING_H
#define LIB_RECORD_RING_H

#include <stddef.h>

struct ring;

/* Not for real-time threads. NULL when memory is short. The last release frees the ring. */
struct ring *ring_create(size_t capacity);
struct ring *ring_share(struct ring *ring);
void ring_release(struct ring *ring);

size_t ring_capacity(const struct ring *ring);

/* The writer. NULL unless the message fits with `spare` bytes left over. Aligned to 16 bytes. */
void *ring_reserve(struct ring *ring, size_t bytes, size_t spare);
void ring_commit(struct ring *ring);

/* The reader. The oldest message, or NULL. It stays valid until it is popped. */
const void *ring_peek(struct ring *ring);
void ring_pop(struct ring *ring);

#endif
