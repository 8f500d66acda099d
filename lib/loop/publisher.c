#include "lib/loop/publisher.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/loop/statistics.h"

struct publisher {
    struct statistics *statistics; /* or NULL */
    size_t trace_column;
    struct output outputs[];
};

struct publisher *publisher_create(const struct generation *generation,
                                   const struct output *outputs)
{
    size_t bytes = (generation->vector_count + STATISTICS_OUTPUTS) * sizeof *outputs;
    struct publisher *publisher = buffer_alloc(1, sizeof *publisher + bytes);
    if (!publisher)
        return NULL;
    memcpy(publisher->outputs, outputs, bytes);
    if (!outputs[generation->vector_count + OUTPUT_AVERAGES].writer)
        return publisher;
    publisher->statistics = statistics_create(generation->modes);
    if (publisher->statistics)
        return publisher;
    free(publisher);
    return NULL;
}

void publisher_free(struct publisher *publisher)
{
    if (publisher)
        statistics_free(publisher->statistics);
    free(publisher);
}

struct output *publisher_output(struct publisher *publisher, size_t index)
{
    return &publisher->outputs[index];
}

const struct output *publisher_observe(struct publisher *publisher, struct pipeline *pipeline,
                                       bool all)
{
    const struct generation *generation = pipeline_generation(pipeline);
    const struct output *written = NULL;
    for (size_t i = 0; i < generation->vector_count; i++) {
        struct output *output = &publisher->outputs[i];
        if (!generation->vectors[i].drives_mirror || !output->stream)
            continue;
        uint64_t count = stream_count(output->stream);
        if (output->observed && count != output->count)
            written = output;
        else if (output->observed && !all)
            continue;
        pipeline_observe(
            pipeline, (struct held_shape){&generation->vectors[i], stream_pixels(output->stream)},
            all);
        output->observed = true;
        output->count = count;
    }
    return written;
}

const struct output *publisher_find_overwritten(struct publisher *publisher,
                                                const struct generation *generation)
{
    for (size_t i = 0; i < generation->vector_count; i++) {
        struct output *output = &publisher->outputs[i];
        if (generation->vectors[i].drives_mirror || !output->stream)
            continue;
        /* A count that has gone back is that of a stream made anew, which is followed elsewhere. */
        uint64_t count = stream_count(output->stream);
        bool written = output->observed && count > output->count;
        output->observed = true;
        output->count = count;
        if (written && clock_now_ns() >= output->quiet_until_ns) {
            output->quiet_until_ns = clock_now_ns() + 10 * NS_PER_S;
            return output;
        }
    }
    return NULL;
}

static bool is_mirror(const struct vector *vector)
{
    return vector->part->type->group.scope == SCOPE_MIRROR;
}

void publisher_prepare(const struct publisher *publisher, const struct generation *generation)
{
    bool prepared = false;
    for (size_t i = generation->vector_count; i-- > 0;) {
        const struct vector *vector = &generation->vectors[i];
        if (prepared && !is_mirror(vector))
            return;
        if (vector->index == 0 && publisher->outputs[i].writer && !vector->part->skips) {
            writer_prepare(publisher->outputs[i].writer);
            prepared = true;
        }
    }
}

static bool publish(struct publisher *publisher, const struct generation *generation, size_t index,
                    const struct frame *origin)
{
    struct writer *writer = publisher->outputs[index].writer;
    const float *values = writer ? vector_values(&generation->vectors[index]) : NULL;
    if (values)
        writer_write(writer, values, origin);
    publisher->outputs[index].count += values != NULL;
    return values;
}

/* No mirror waits for another's semaphores or trace. False if none had a write. */
static bool publish_mirrors(struct publisher *publisher, const struct generation *generation,
                            const struct frame *origin)
{
    struct writer *written[MIRRORS_MAX];
    size_t count = 0;
    for (size_t i = generation->vector_count; i-- > 0 && is_mirror(&generation->vectors[i]);) {
        const struct vector *vector = &generation->vectors[i];
        struct output *output = &publisher->outputs[i];
        const float *values = vector->index == 0 && output->writer ? vector_values(vector) : NULL;
        if (!values)
            continue;
        memcpy(writer_begin(output->writer), values, writer_frame_bytes(output->writer));
        writer_count(output->writer, origin);
        output->count++;
        written[count++] = output->writer;
    }
    for (size_t i = 0; i < count; i++)
        writer_wake(written[i]);
    for (size_t i = 0; i < count; i++)
        writer_finish(written[i], origin);
    return count > 0;
}

int64_t publish_results(struct publisher *publisher, const struct generation *generation,
                        const struct frame *origin)
{
    int64_t published_ns = 0;
    bool published = publish_mirrors(publisher, generation, origin);
    for (size_t i = generation->vector_count; i-- > 0;) {
        const struct vector *vector = &generation->vectors[i];
        enum group_scope scope = vector->part->type->group.scope;
        /* In a move, the sensors' vectors are those of a set that is not whole yet. */
        if (vector->index > 0 || scope == SCOPE_MIRROR || (!origin && scope == SCOPE_SENSOR))
            continue;
        if (published && !published_ns)
            published_ns = clock_now_ns();
        published |= publish(publisher, generation, i, origin);
    }
    return published_ns ? published_ns : clock_now_ns();
}

static void publish_trace(struct publisher *publisher, const struct generation *generation,
                          struct writer *writer, const struct frame *origin)
{
    const float *values = vector_values(generation->measured);
    size_t length = (size_t)generation->settings->statistics.trace;
    float *pixels = writer_begin(writer);
    for (size_t mode = 0; mode < generation->modes; mode++)
        pixels[mode * length + publisher->trace_column] = values[mode];
    writer_set_index(writer, publisher->trace_column);
    writer_commit(writer, origin);
    publisher->trace_column = (publisher->trace_column + 1) % length;
}

void publish_remainder(struct publisher *publisher, const struct generation *generation,
                       bool closed, const struct frame *origin)
{
    for (size_t i = 0; i < generation->vector_count; i++) {
        const struct vector *vector = &generation->vectors[i];
        if (vector->index > 0 &&
            (closed || !vector->part->type->group.outputs[vector->index].closed_only))
            publish(publisher, generation, i, origin);
    }
    const struct output *outputs = publisher->outputs + generation->vector_count;
    if (outputs[OUTPUT_TRACE].writer)
        publish_trace(publisher, generation, outputs[OUTPUT_TRACE].writer, origin);
    if (!publisher->statistics)
        return;
    struct writer *averages = outputs[OUTPUT_AVERAGES].writer,
                  *variances = outputs[OUTPUT_VARIANCES].writer;
    statistics_add(publisher->statistics, vector_values(generation->measured));
    statistics_averages(publisher->statistics, writer_begin(averages));
    writer_commit(averages, origin);
    statistics_variances(publisher->statistics, writer_begin(variances));
    writer_commit(variances, origin);
}
