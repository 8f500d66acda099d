/* Who waits on which of a stream's semaphores. Not for real-time threads. */
#ifndef SHM_CLAIM_H
#define SHM_CLAIM_H

#include "shm/stream.h"

/*
 * claim_any() and claim_fixed() return the index claimed, or -1. A live reader's semaphore is never
 * taken.
 */
int claim_any(struct stream *stream, struct error *err);
int claim_fixed(struct stream *stream, size_t index, struct error *err);
void claim_release(struct stream *stream, size_t index);

/* The live process that has claimed a semaphore, or 0. */
pid_t claim_holder(const struct stream *stream, size_t index);

#endif
