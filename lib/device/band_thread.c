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
/* How long the lead waits for a thread to begin its share, beyond the time of its own. */
#define PATIENCE_NS (100 * NS_PER_US)
/* The bits above an order count the waits, so that the same order can be given again. */
#define NEXT_ROUND (1U << BAND_ORDER_BITS)

/* Two lines apart, because processors fetch cache lines in pairs. */
#define OWN_LINES alignas(2 * CACHE_LINE)

enum share_state { SHARE_NONE, SHARE_OFFERED, SHARE_BEGUN };

struct band_thread {
    band_thread_job *job;
    void *argument;
    bool own_core;
    pthread_t id;
    atomic_bool asleep, stop;
    OWN_LINES uint32_t last_order; /* the lead's private copy of `ordered` */
    bool awaited;                  /* the lead has seen that the last order is done */
    OWN_LINES _Atomic uint32_t ordered;
    _Atomic enum share_state share_state;
    shared_task *task;
    void *task_argument;
    struct share share;
    OWN_LINES _Atomic uint32_t done;
};

/* Whichever of the thread and the lead calls this first does the share. */
static bool take_share(struct band_thread *thread)
{
    enum share_state offered = SHARE_OFFERED;
    if (atomic_load_explicit(&thread->share_state, memory_order_relaxed) != offered ||
        !atomic_compare_exchange_strong(&thread->share_state, &offered, SHARE_BEGUN))
        return false;
    thread->task(thread->task_argument, thread->share);
    atomic_store_explicit(&thread->share_state, SHARE_NONE, memory_order_release);
    return true;
}

/* Takes shares meanwhile. */
static uint32_t await_order(struct band_thread *thread, uint32_t done)
{
    const struct spin_deadline in_use = {.left_ns = thread->own_core ? SPIN_NS : -1};
    /* A new thread does not spin, since the thread that it replaces may still need the core. */
    struct spin_deadline deadline = done ? in_use : (struct spin_deadline){.left_ns = -1};
    uint32_t order;
    while ((order = atomic_load_explicit(&thread->ordered, memory_order_acquire)) == done) {
        if (take_share(thread))
            deadline = in_use;
        spin_pause();
        if (!spin_deadline_passed(&deadline))
            continue;
        struct timespec timeout = clock_timespec(NS_PER_S);
        atomic_store(&thread->asleep, true);
        /* A thread that wakes too late for one share must be in time for the next. */
        if (syscall(SYS_futex, &thread->ordered, FUTEX_WAIT_PRIVATE, done, &timeout, NULL, 0) == 0)
            deadline = in_use;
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

/*
 * The wait for a share that has begun has no deadline. The share only computes, so its thread can
 * be held up only as the lead itself could be, and until it ends its arrays are not safe to use.
 */
static void await_share(struct band_thread *thread, struct spin_deadline *patience, bool *waited)
{
    while (atomic_load_explicit(&thread->share_state, memory_order_acquire) != SHARE_NONE) {
        *waited |= spin_deadline_passed(patience) || !thread->own_core;
        if (*waited && take_share(thread))
            return;
        spin_pause();
        if (!thread->own_core || patience->turns % 4096 == 0)
            sched_yield();
    }
}

void band_threads_share(struct band_thread *const *threads, size_t count, shared_task *task,
                        void *argument)
{
    for (size_t i = 0; i < count; i++) {
        struct band_thread *thread = threads[i];
        thread->task = task;
        thread->task_argument = argument;
        thread->share = (struct share){i + 1, count + 1};
        atomic_store_explicit(&thread->share_state, SHARE_OFFERED, memory_order_release);
        if (atomic_load_explicit(&thread->asleep, memory_order_relaxed))
            wake(thread);
    }
    task(argument, (struct share){0, count + 1});
    /* The threads' answers are fetched together, and not one after the other. */
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch((const void *)&threads[i]->share_state);
    struct spin_deadline patience = {.left_ns = PATIENCE_NS};
    bool waited = false;
    for (size_t i = 0; i < count; i++)
        await_share(threads[i], &patience, &waited);
}
