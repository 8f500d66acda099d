/* The thread that takes entries out of the ring and gives them to an archive. */
#ifndef LIB_RECORD_WRITER_THREAD_H
#define LIB_RECORD_WRITER_THREAD_H

#include "lib/record/archive.h"
#include "lib/record/ring.h"

/*
 * What recording needs while one generation is in force. The lead fills the term's ring, and at the
 * next generation sets `next` and never touches the term again. The writer's thread follows, and
 * frees the term. Successive terms share a ring if they need the same size.
 */
struct term {
    struct snapshot *snapshot; /* NULL, like the three below, if nothing is recorded */
    struct ring *ring;
    float *state;              /* for the lead: the state before the next frame */
    void *pixels[SENSORS_MAX]; /* for the lead: the frames under way */
    bool drops_all;            /* recording is wanted, but the disk is too far behind */
    size_t array_bytes;        /* of the arrays that the term before did not have */
    atomic_bool state_wanted;  /* the writer's thread needs an entry with a state */
    struct term *_Atomic next;
};

/* Takes NULL. */
void term_free(struct term *term);

struct writer_thread;

/* Takes over `first`, on success. The thread takes no signals. */
struct writer_thread *writer_thread_start(struct term *first, struct error *err);
/* Once the lead has stopped. Waits a little for the disk, and then lets the thread finish alone. */
void writer_thread_stop(struct writer_thread *writer_thread);
/* After writer_thread_stop. */
void writer_thread_free(struct writer_thread *writer_thread);

/* Any thread. */
void writer_thread_report(struct writer_thread *writer_thread, struct record_report *report);
/* The sum of array_bytes over the terms that the writer_thread has reached. */
uint64_t writer_thread_array_bytes(const struct writer_thread *writer_thread);

#endif
