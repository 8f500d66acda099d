/* Writes a frame's vectors and statistics to the loop's output streams. */
#ifndef LIB_LOOP_PUBLISHER_H
#define LIB_LOOP_PUBLISHER_H

#include "lib/pipeline/pipeline.h"
#include "shm/writer.h"

/* All zero where the loop has no such output. A control thread opens and closes it. */
struct output {
    struct stream *stream;
    struct writer *writer;
    /* Only the loop's thread uses these. */
    bool observed;
    uint64_t count;         /* the cnt0 that it has unless another program wrote it */
    int64_t quiet_until_ns; /* see publisher_find_overwritten */
};

/* A loop has an output for each of its generation's vectors, and then these. */
enum { OUTPUT_AVERAGES, OUTPUT_VARIANCES, OUTPUT_TRACE, STATISTICS_OUTPUTS };

struct publisher;

/* Control thread. It copies `outputs`, and borrows their streams. NULL when memory is short. */
struct publisher *publisher_create(const struct generation *generation,
                                   const struct output *outputs);
/* Takes NULL. */
void publisher_free(struct publisher *publisher);

/* Loop's thread. `origin` is as for writer_commit. */

struct output *publisher_output(struct publisher *publisher, size_t index);
/*
 * Tells the stages what their mirrors hold: all of them, or those that another program has written
 * or that are new. Returns one that another program has written, or NULL.
 */
const struct output *publisher_observe(struct publisher *publisher, struct pipeline *pipeline,
                                       bool all);
/*
 * An output other than a mirror's that another program has written since the last call, or NULL.
 * The same output is given at most once in ten seconds.
 */
const struct output *publisher_find_overwritten(struct publisher *publisher,
                                                const struct generation *generation);
/* Fetches the memory of the mirrors, or else of the last output, while a device is at work. */
void publisher_prepare(const struct publisher *publisher, const struct generation *generation);
/*
 * Before pipeline_complete: each stage's first vector, the last stage's first, since that is what
 * the mirrors wait for. Returns when theirs were out, or else the first.
 */
int64_t publish_results(struct publisher *publisher, const struct generation *generation,
                        const struct frame *origin);
/* After pipeline_complete, for a good frame: the other vectors and the statistics. */
void publish_remainder(struct publisher *publisher, const struct generation *generation,
                       bool closed, const struct frame *origin);

#endif
