/* What every resident kernel needs from its host: to be loaded in time, a stream and a heartbeat.
 */
#ifndef KERNELS_CUDA_RESIDENCE_H
#define KERNELS_CUDA_RESIDENCE_H

#include <pthread.h>
#include <semaphore.h>

#include "kernels/cuda/uploader.h"

/* It starts zeroed. */
struct residence {
    int card;
    cudaStream_t stream; /* for the kernel */
    struct uploader uploader;
    unsigned long long *heartbeat;
    bool beating;
    pthread_t heart;
    sem_t halted;
};

/* Makes `card` this thread's. Halt and close the residence even after a failure. */
int residence_open(struct residence *residence, int card, struct error *err);
/* Keeps changing a word that the kernel watches, so that the kernel ends if this process stops. */
int residence_beat(struct residence *residence, unsigned long long *heartbeat, struct error *err);
/* Once the kernel has been told to stop. */
void residence_halt(struct residence *residence);
/* False if the card is stuck, so that nothing which it may use can be given back. */
bool residence_close(struct residence *residence);

#endif
