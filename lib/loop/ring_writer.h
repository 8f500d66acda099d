/* The daemon's side of frame_ring.h. Only ring_writer_add is for the loop's thread. */
#ifndef LIB_LOOP_RING_WRITER_H
#define LIB_LOOP_RING_WRITER_H

#include "lib/loop/frame_ring.h"
#include "lib/pipeline/generation.h"
#include "shm/stream.h"

struct ring_writer;

/* Replaces a ring that an earlier daemon left, but no other stream. */
struct ring_writer *ring_writer_create(const struct stream_options *options, const char *loop,
                                       size_t modes, struct error *err);
/* Removes the stream. Takes NULL. */
void ring_writer_free(struct ring_writer *writer);
/* False once the stream has been removed, replaced or damaged. */
bool ring_writer_is_current(const struct ring_writer *writer);

/* After pipeline_complete. `row` has its numbers and ROW_CLOSED, and the rest is added here. */
void ring_writer_add(struct ring_writer *writer, const struct generation *generation,
                     struct frame_row row, enum verdict verdict);

/* Whether a tuner has claimed the ring and still holds it. */
bool ring_writer_is_claimed(const struct ring_writer *writer);
uint64_t ring_writer_beats(const struct ring_writer *writer);
struct tuner_findings ring_writer_findings(const struct ring_writer *writer);

#endif
