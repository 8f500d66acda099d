/*
 * Takes the newest whole frame of a stream, without copying it:
 *
 *     if (reader_wait(reader, deadline, &stop, &frame) == READER_FRAME) {
 *         compute from frame.pixels, with no lasting effect;
 *         if (reader_intact(reader, &frame))
 *             use the result;
 *     }
 *
 * With a map of slices in its options, a reader gives each range of slices as it arrives, and
 * reader_intact() follows each range. A frame's ranges come in order, from slice 0 on and with no
 * gap. The frame is void if reader_intact() is false for any of them, or READER_LOST comes.
 *
 * One thread at a time uses a reader, except where noted. Only open and close are unfit for a
 * real-time thread.
 */
#ifndef SHM_READER_H
#define SHM_READER_H

#include <stdatomic.h>

#include "shm/slice_map.h"
#include "shm/stream.h"

struct reader;

enum reader_wait {
    READER_SEMAPHORE, /* sleeps on a semaphore that it claims */
    READER_SPIN,      /* polls the counter, with no system call */
    READER_WATCH,     /* looks every 200 µs; leaves no mark on the stream */
    READER_AUTO,      /* as READER_SEMAPHORE, but spins when a steady camera's frame is due */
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
    const struct slice_map *slices; /* NULL for whole frames; needed only while opening */
};

struct frame {
    const void *pixels;    /* in shared memory, of the stream's element type */
    uint64_t count;        /* cnt0 */
    struct timespec atime; /* as the writer set it, which may be 0 */
    int64_t seen_ns;       /* clock_now_ns() when the reader found it */

    /*
     * The slices from `first_slice` up to `end_slice` are new; a whole frame is slice 0 of one.
     * Until a frame is complete, `count` is the cnt0 that it will have, and `atime` is 0.
     */
    size_t first_slice, end_slice;
    bool complete;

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
    READER_LOST,   /* only with slices: the ranges given of the frame that was begun are void */
};

/* Frames written from now on are new. `stream` must outlive the reader. */
struct reader *reader_open(struct stream *stream, const struct reader_options *options,
                           struct error *err);
/* Releases the semaphore. NULL is allowed. */
void reader_close(struct reader *reader);

/* The shape of one frame, which in a ring has two axes. Any thread may call. */
struct shape reader_shape(const struct reader *reader);
const struct stream *reader_stream(const struct reader *reader);
/* The index claimed, or -1. Any thread. */
int reader_semaphore(const struct reader *reader);
/*
 * False if the reader sleeps on a semaphore that is posted only at a frame's end: a camera posts
 * its other slices to semaphores 2 and 3 alone. Any thread.
 */
bool reader_wakes_for_slices(const struct reader *reader);

/*
 * Waits for a frame newer than the last one given. `deadline_ns` is on clock_now_ns(); with a
 * deadline in the past, the reader looks once. `stop` may be NULL, and a sleeping reader notices it
 * within 20 ms. If `stop` is set and a frame is ready, the frame is given.
 */
enum reader_result reader_wait(struct reader *reader, int64_t deadline_ns, const atomic_bool *stop,
                               struct frame *frame);

/*
 * The two halves of reader_wait(), for a thread that serves several readers:
 *
 *     while (no reader_poll() gives anything) {
 *         int64_t until_ns = reader_sleep(a reader that the thread is waiting for, deadline_ns);
 *         poll them all, with spin_pause() between turns, until `until_ns`;
 *     }
 *
 * reader_poll() looks once, makes no system call, and gives READER_TIMEOUT if nothing is new.
 * reader_sleep() takes no frame. It sleeps if the reader's way of waiting says so, for at most
 * 20 ms and not past the deadline, and returns the time until which to poll without sleeping.
 */
enum reader_result reader_poll(struct reader *reader, struct frame *frame);
int64_t reader_sleep(struct reader *reader, int64_t deadline_ns);

/*
 * Whether the writer left the pixels alone while they were used. Call this once for each frame or
 * range, after the last use of the pixels. If false, the frame counts as missed. A caller that has
 * read earlier slices again lowers `first_slice` to the first of them.
 */
bool reader_intact(struct reader *reader, const struct frame *frame);

/* Waits and copies until it has an intact frame, converted to `type`. Not for slices. */
enum reader_result reader_read(struct reader *reader, int64_t deadline_ns, const atomic_bool *stop,
                               void *to, enum element_type type, struct frame *frame);

/*
 * The number of frames passed over or torn so far. These and the intact frames add up to all that
 * were written between opening and the last frame given. Any thread may call.
 */
uint64_t reader_missed(const struct reader *reader);

/* The missed frames of a reader of slices, by cause. Only for the thread that reads. */
struct reader_losses {
    uint64_t overrun;     /* the next frame overwrote slices that had not been read */
    uint64_t abandoned;   /* begun and never finished; these have no cnt0 of their own */
    uint64_t misnumbered; /* the camera has more slices than the map */
};
struct reader_losses reader_losses(const struct reader *reader);

/*
 * Counts the frames written but not yet given as missed, and gives up a frame whose slices have
 * begun to arrive. Call this before closing, or to start afresh.
 */
void reader_skip(struct reader *reader);

/*
 * Makes the frames after number `count` new, so stream_count() - 1 makes the present frame new. Not
 * for slices.
 */
void reader_start_after(struct reader *reader, uint64_t count);

#endif
