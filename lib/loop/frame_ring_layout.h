/*
 * The bytes of the stream LOOP_frame_ring: a head, and then RING_PLACES rows. Only aortc reads
 * them, so another layout needs only another FRAME_RING_MAGIC.
 */
#ifndef LIB_LOOP_FRAME_RING_LAYOUT_H
#define LIB_LOOP_FRAME_RING_LAYOUT_H

#include <stdatomic.h>
#include <stdio.h>

#include "base/memory.h"
#include "shm/stream.h"

/* The low byte is the layout's number. */
#define FRAME_RING_MAGIC UINT64_C(0x616f72696e670001)

enum { RING_PLACES = 4096 };

struct ring_head {
    uint64_t magic, modes;
    /* Row number n is in place n % RING_PLACES, and row number `rows` is being written. */
    _Atomic uint64_t rows;
    /* The tuner writes the rest, and holds STREAM_LOCK_DRIVER. The daemon holds the other lock. */
    _Atomic uint64_t beats;
    _Atomic double updates, predicted_modes, sensor_gain, improvement;
};

struct ring_row {
    uint64_t frame, generation, missed, flags;
    float values[]; /* the errors, the command and the dither */
};

struct ring_name {
    char text[2 * STREAM_NAME_MAX];
};

static inline struct ring_name ring_name_of(const char *loop)
{
    struct ring_name name;
    snprintf(name.text, sizeof name.text, "%.*s_frame_ring", STREAM_NAME_MAX, loop);
    return name;
}

/* The head takes the room of one row, which is a whole number of cache lines. */
static inline size_t ring_row_bytes(size_t modes)
{
    size_t bytes = sizeof(struct ring_row) + 3 * modes * sizeof(float);
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}
_Static_assert(sizeof(struct ring_head) <= CACHE_LINE, "the head must fit in a row");

static inline struct ring_head *ring_head_of(const struct stream *stream)
{
    return (struct ring_head *)stream_pixels(stream);
}

/* Whether the stream is a ring of any layout. */
static inline bool stream_is_ring(const struct stream *stream)
{
    return stream_info(stream)->bytes >= sizeof(struct ring_head) &&
           ring_head_of(stream)->magic >> 8 == FRAME_RING_MAGIC >> 8;
}

static inline struct ring_row *ring_row_at(struct ring_head *head, size_t modes, uint64_t number)
{
    return (void *)((char *)head + (1 + number % RING_PLACES) * ring_row_bytes(modes));
}

#endif
