#include "lib/device/band_thread.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/spin_deadline.h"
#include "kernels/cpu/isa.h"

/* Longer than the gap between frames of any working loop. */
#define SPIN_NS (200 * NS_PER_MS)
/* How long band_thread_destroy waits for a job, which is beyond the deadline of a silent card. */
#define END_LIMIT_NS (500 * NS_PER_MS)
/* The bits above an order count the waits, so that the same order can be given again. */
#define NEXT_ROUND (1U << BAND_ORDER_BITS)

/* Two lines apart, because processors fetch cache lines in pairs. */
#define OWN_LINES alignas(2 * CACHE_LINE)

struct band_thread {
    band_thread_job *job;
    void *argument;
    bool own_core;
    pthread_t id;
    atomic_bool asleep, stop;
    OWN_LINES uint32_t last_order; /* the lead's private copy of `ordered` */
    bool awaited;                  /* the lead has seen that the last order is done */
    OWN_LINES _Atomic uint32_t ordered;
    OWN_LINES _Atomic uint32_t done;
};

static uint32_t await_order(struct band_thread *thread, uint32_t done)
{
    /* A new thread does not spin, since the thread that it replaces may still need the core. */
    struct spin_deadline deadline = {.left_ns = thread->own_core && done ? SPIN_NS : -1};
    uint32_t order;
    while ((order = atomic_load_explicit(&thread->ordered, memory_order_acquire)) == done) {
        spin_pause();
        if (!spin_deadline_passed(&deadline))
            continue;
        struct timespec timeout = clock_timespec(NS_PER_S);
        atomic_store(&thread->asleep, true);
        syscall(SYS_futex, &thread->ordered, FUTEX_WAIT_PRIVATE, done, &timeout, NULL, 0);
        atomic_store(&thread->asleep, false);
    }
    return order;
}

static void *work(void *argument)
{
    struct band_thread *thread = argument;
    cpu_flush_denormals();
    for (uint32_t done = 0;;) {
        done = await_order(thread, done);
        if (atomic_load(&thread->stop))
            return NULL;
        thread->job(thread->argument, done % NEXT_ROUND);
        atomic_store_explicit(&thread->done, done, memory_order_release);
    }
}

struct band_thread *band_thread_create(band_thread_job *job, void *argument, bool own_core,
                                       struct error *err)
{
    struct band_thread *thread = aligned_alloc(alignof(struct band_thread), sizeof *thread);
    if (!thread) {
        fail_memory(err);
        return NULL;
    }
    *thread = (struct band_thread){
        .job = job, .argument = argument, .own_core = own_core, .awaited = true};
    int cause = pthread_create(&thread->id, NULL, work, thread);
    if (cause) {
        fail_runtime(err, "cannot start a device's thread: %s", strerror(cause));
        free(thread);
        return NULL;
    }
    pthread_setname_np(thread->id, "aortc-band");
    return thread;
}

static void wake(struct band_thread *thread)
{
    syscall(SYS_futex, &thread->ordered, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

bool band_thread_destroy(struct band_thread *thread)
{
    bool idle = band_thread_await(thread, END_LIMIT_NS);
    atomic_store(&thread->stop, true);
    atomic_store(&thread->ordered, thread->last_order + NEXT_ROUND);
    wake(thread);
    if (!idle) {
        pthread_detach(thread->id);
        return false;
    }
    pthread_join(thread->id, NULL);
    free(thread);
    return true;
}

pthread_t band_thread_id(const struct band_thread *thread)
{
    return thread->id;
}

/*
 * No fence between the store and the load: it would stall the lead for each thread in turn. So this
 * can miss a thread that is just falling asleep, which band_thread_await then wakes.
 */
void band_thread_order(struct band_thread *thread, uint32_t order)
{
    uint32_t round = thread->last_order / NEXT_ROUND + thread->awaited;
    thread->last_order = round * NEXT_ROUND + order;
    thread->awaited = false;
    atomic_store_explicit(&thread->ordered, thread->last_order, memory_order_release);
    if (atomic_load_explicit(&thread->asleep, memory_order_relaxed))
        wake(thread);
}

bool band_thread_await(struct band_thread *thread, int64_t limit_ns)
{
    if (thread->awaited)
        return true;
    struct spin_deadline deadline = {.left_ns = limit_ns};
    while (atomic_load_explicit(&thread->done, memory_order_acquire) != thread->last_order) {
        if (spin_deadline_passed(&deadline))
            return false;
        spin_pause();
        if (deadline.turns % 256 == 0 && atomic_load(&thread->asleep))
            wake(thread);
        if (!thread->own_core || deadline.turns % 4096 == 0)
            sched_yield();
    }
    thread->awaited = true;
    return true;
}
