/*
 * Lets the cards read a camera's own shared memory. Undoing that waits for every resident kernel to
 * end, and so may never be possible. The pages are therefore pinned through a second mapping, which
 * can outlive the stream's own and keeps its addresses from being used again.
 */
#ifndef KERNELS_CUDA_PINNED_PAGES_H
#define KERNELS_CUDA_PINNED_PAGES_H

#include <stddef.h>

/* As `pin` and `unpin` in struct sensor_backend. */
void *pages_pin(int card, const void *pages, size_t bytes);
void pages_unpin(void *pinned);

#endif
