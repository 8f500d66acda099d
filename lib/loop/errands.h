/*
 * How control threads have a function run on the real-time thread. That thread takes no lock and
 * makes no system call for it: callers queue on a mutex, and poll for the end.
 */
#ifndef LIB_LOOP_ERRANDS_H
#define LIB_LOOP_ERRANDS_H

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/memory.h"

struct loop;

struct errand {
    void (*run)(struct loop *loop, void *argument);
    void *argument;
    bool between_sets; /* it cannot run while a set of frames has begun */
};

struct errands {
    alignas(CACHE_LINE) _Atomic(const struct errand *) waiting;
    atomic_bool ended;
    alignas(CACHE_LINE) pthread_mutex_t callers;
};

void errands_init(struct errands *errands);
void errands_destroy(struct errands *errands);
/* Control thread. Returns once the errand has run, or false if the real-time thread has ended. */
bool errands_send(struct errands *errands, struct errand errand);

/* Real-time thread. The errand that is waiting, or NULL. */
const struct errand *errands_waiting(const struct errands *errands);
/* Runs the errand that is waiting. */
void errands_serve(struct errands *errands, struct loop *loop);
/* The real-time thread calls this as it ends, so that no sender waits for ever. */
void errands_end(struct errands *errands);

#endif
