#include "lib/record/writer_thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "lib/util/log.h"

/* The lead must make no system call to wake this thread, so the thread polls the ring. Each poll
 * ends by flushing the rows to the file. */
#define POLL_NS (20 * NS_PER_MS)
#define BUSY_FLUSH_NS (200 * NS_PER_MS)
#define STOP_NS (400 * NS_PER_MS)

struct writer_thread {
    pthread_t thread;
    struct archive *archive;
    struct term *term;
    atomic_bool stopping;
    bool joined;
    _Atomic uint64_t array_bytes;
};

void term_free(struct term *term)
{
    if (!term)
        return;
    snapshot_release(term->snapshot);
    ring_release(term->ring);
    free(term->state);
    for (size_t i = 0; i < SENSORS_MAX; i++)
        free(term->pixels[i]);
    free(term);
}

/* Returns false if the deadline came before the term's last entry was taken. */
static bool drain(struct writer_thread *writer_thread, int64_t deadline_ns)
{
    const struct term *term = writer_thread->term;
    const struct entry *entry;
    while (term->ring && (entry = ring_peek(term->ring)) && entry->snapshot == term->snapshot) {
        archive_add(writer_thread->archive, entry);
        ring_pop(term->ring);
        if (clock_now_ns() > deadline_ns)
            return false;
    }
    return true;
}

static bool catch_up(struct writer_thread *writer_thread)
{
    for (int64_t deadline_ns = clock_now_ns() + BUSY_FLUSH_NS;;) {
        /* `next` is read before draining, because once it is set, all the term's entries are in the
         * ring. */
        struct term *next = atomic_load(&writer_thread->term->next);
        if (!drain(writer_thread, deadline_ns))
            return false;
        if (!next)
            return true;
        archive_begin(writer_thread->archive, next->snapshot);
        atomic_fetch_add(&writer_thread->array_bytes, next->array_bytes);
        term_free(writer_thread->term);
        writer_thread->term = next;
    }
}

static void *run(void *argument)
{
    struct writer_thread *writer_thread = argument;
    for (;;) {
        bool stopping = atomic_load(&writer_thread->stopping), idle = catch_up(writer_thread);
        archive_flush(writer_thread->archive);
        if (archive_needs_state(writer_thread->archive))
            atomic_store(&writer_thread->term->state_wanted, true);
        if (idle && stopping)
            break;
        if (idle)
            clock_sleep(POLL_NS);
    }
    archive_begin(writer_thread->archive, NULL);
    return NULL;
}

static int start_thread(struct writer_thread *writer_thread, struct error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = log_thread_create(&writer_thread->thread, run, writer_thread);
    int result = errno ? fail_errno(err, ERROR_RUNTIME, "cannot start the recorder") : 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result == 0)
        pthread_setname_np(writer_thread->thread, "aortc-record");
    return result;
}

struct writer_thread *writer_thread_start(struct term *first, struct error *err)
{
    struct writer_thread *writer_thread = calloc(1, sizeof *writer_thread);
    if (!writer_thread) {
        (void)fail_memory(err);
        return NULL;
    }
    writer_thread->term = first;
    writer_thread->archive = archive_create(err);
    if (writer_thread->archive && start_thread(writer_thread, err) == 0)
        return writer_thread;
    if (writer_thread->archive)
        archive_close(writer_thread->archive);
    free(writer_thread);
    return NULL;
}

void writer_thread_stop(struct writer_thread *writer_thread)
{
    atomic_store(&writer_thread->stopping, true);
    int64_t deadline_ns = clock_now_ns() + STOP_NS;
    while (pthread_tryjoin_np(writer_thread->thread, NULL) != 0) {
        if (clock_now_ns() > deadline_ns) {
            log_warning("the disk is slow: the recording lacks its last frames");
            pthread_detach(writer_thread->thread);
            return;
        }
        clock_sleep(NS_PER_MS);
    }
    writer_thread->joined = true;
}

void writer_thread_free(struct writer_thread *writer_thread)
{
    if (!writer_thread->joined)
        return;
    archive_close(writer_thread->archive);
    term_free(writer_thread->term);
    free(writer_thread);
}

void writer_thread_report(struct writer_thread *writer_thread, struct record_report *report)
{
    archive_report(writer_thread->archive, report);
}

uint64_t writer_thread_array_bytes(const struct writer_thread *writer_thread)
{
    return atomic_load(&writer_thread->array_bytes);
}
