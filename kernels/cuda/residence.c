#include "kernels/cuda/residence.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "kernels/cuda/holdings.h"
#include "kernels/cuda/resident_kernel.h"
#include "kernels/cuda/sensor_kernel.h"

/* All with a card's first user, since a later one may open beside another loop's running kernel. */
static int load_kernels(int card, struct error *err)
{
    static _Atomic uint64_t loaded_cards;
    if (atomic_load(&loaded_cards) >> card & 1)
        return 0;
    if (cuda_check(resident_load_kernels(card), "loading the kernel", err) < 0 ||
        cuda_check(sensor_load_kernel(card), "loading the kernel for sensors", err) < 0)
        return -1;
    atomic_fetch_or(&loaded_cards, UINT64_C(1) << card);
    return 0;
}

int residence_open(struct residence *residence, int card, struct error *err)
{
    holdings_resident_opens();
    residence->card = card;
    if (cuda_check(cudaSetDevice(card), "opening the card", err) < 0 ||
        cuda_check(holdings_stream(&residence->stream), "creating a stream", err) < 0 ||
        uploader_open(&residence->uploader, err) < 0)
        return -1;
    return load_kernels(card, err);
}

/* A thread of its own, since the loop may sleep and the control thread may be loading. */
static void *beat(void *argument)
{
    struct residence *residence = argument;
    for (unsigned long long count = 1;; count++) {
        __atomic_store_n(residence->heartbeat, count, __ATOMIC_RELAXED);
        struct timespec deadline = clock_timespec(clock_now_ns() + 200 * NS_PER_MS);
        if (sem_clockwait(&residence->halted, CLOCK_MONOTONIC, &deadline) == 0)
            return NULL;
    }
}

int residence_beat(struct residence *residence, unsigned long long *heartbeat, struct error *err)
{
    residence->heartbeat = heartbeat;
    sem_init(&residence->halted, 0, 0);
    residence->beating = pthread_create(&residence->heart, NULL, beat, residence) == 0;
    return residence->beating ? 0 : fail_runtime(err, "cannot start the heartbeat thread");
}

void residence_halt(struct residence *residence)
{
    if (residence->beating) {
        sem_post(&residence->halted);
        pthread_join(residence->heart, NULL);
    }
    if (residence->stream)
        cuda_halt(residence->card, residence->stream);
    if (residence->uploader.stream)
        cuda_halt(residence->card, residence->uploader.stream);
    holdings_resident_halted();
}

bool residence_close(struct residence *residence)
{
    if (!cuda_can_free_on(residence->card))
        return false;
    uploader_close(&residence->uploader);
    holdings_give_back(residence->stream);
    return true;
}
