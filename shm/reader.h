/*
 * Takes the newest whole frame of a stream, without copying it:
 *
 *     if (reader_wait(reader, deadline, &stop, &frame) == READER_FRAME) {
 *         compute from frame.pixels, with no lasting effect;
 *         if (reader_intact(reader, &frame))
 *             use the result;
 *     }
 *
 * One thread at a time uses a reader, except where noted. Only open and close are unfit for a
 * real-time thread.
 */
#ifndef SHM_READER_H
#define SHM_READER_H

#include <stdatomic.h>

#include "shm/stream.h"

struct reader;

enum reader_wait {
    READER_SEMAPHORE, /* sleeps on a semaphore that it claims */
    READER_SPIN,      /* polls the counter, with no system call */
    READER_WATCH,     /* looks every 200 µs; leaves no mark on the stream */
};

enum reader_ring {
    READER_RING_AUTO, /* as the header says */
    READER_RING_YES,  /* a frame is slice cnt1 of a cube */
    READER_RING_NO,   /* a frame is the whole array */
};

/* All zero, or a NULL pointer to it: any free semaphore, and a ring if the header says so. */
struct reader_options {
    enum reader_wait wait;
    enum reader_ring ring;
    bool fixed_semaphore; /* claim `semaphore` and no other */
    size_t semaphore;
};

struct frame {
    const void *pixels;    /* in shared memory, of the stream's element type */
    uint64_t count;        /* cnt0 */
    struct timespec atime; /* as the writer set it, which may be 0 */
    int64_t seen_ns;       /* clock_now_ns() when the reader found it */

    /* For reader_intact() and for the trace of a writer. */
    const struct stream *stream;
    int semaphore;
    int64_t access_ns;
};

enum reader_result {
    READER_FRAME,
    READER_TIMEOUT,
    READER_STOPPED,
    READER_BROKEN, /* see stream_broken() */
};

/* Frames written from now on are new. `stream` must outlive the reader. */
struct reader *reader_open(struct stream *stream, const struct reader_options *options,
                           struct error *err);
/* Releases the semaphore. NULL is allowed. */
void reader_close(struct reader *reader);

/* Of one frame: a ring's has two axes. Any thread. */
struct shape reader_shape(const struct reader *reader);
/* The index claimed, or -1. Any thread. */
int reader_semaphore(const struct reader *reader);

/*
 * Waits for a frame newer than the last one given. `deadline_ns` is on clock_now_ns(); with one in
 * the past it looks once. `stop` may be NULL. A sleeping reader sees it within 20 ms. If `stop` is
 * set and a frame is ready, the frame is given.
 */
enum reader_result reader_wait(struct reader *reader, int64_t deadline_ns, const atomic_bool *stop,
                               struct frame *frame);

/*
 * Call it once per frame, after the last use of the pixels. If false, the frame counts as missed.
 */
bool reader_intact(struct reader *reader, const struct frame *frame);

/* Waits and copies until it has an intact frame, converted to `type`. */
enum reader_result reader_read(struct reader *reader, int64_t deadline_ns, const atomic_bool *stop,
                               void *to, enum element_type type, struct frame *frame);

/*
 * Frames passed over or torn so far. With the intact ones they add up to the frames written
 * between opening and the last frame given. Any thread.
 */
uint64_t reader_missed(const struct reader *reader);

/* Counts the frames written but not yet given as missed: before closing, or to start afresh. */
void reader_skip(struct reader *reader);

/* Makes the frames after number `count` new; stream_count() - 1 gives the present one. */
void reader_start_after(struct reader *reader, uint64_t count);

#endif
