#include "lib/loop/sampling.h"

#include <string.h>

static void copy_incoming(const struct stream *stream, const struct sample *sample)
{
    elements_convert(sample->incoming, ELEMENT_F32, stream_pixels(stream),
                     stream_info(stream)->format.type, sample->count);
}

/* A stream that nobody has written since it was made holds zeros that mean nothing. */
static bool read_update(struct sampled_stream *source, const struct sample *sample)
{
    struct stream_mark mark;
    if (stream_count(source->stream) == source->taken || !stream_read_begin(source->stream, &mark))
        return false;
    copy_incoming(source->stream, sample);
    if (!stream_read_end(source->stream, &mark))
        return false;
    source->taken = mark.count;
    return true;
}

static bool take(struct sampled_streams *streams, size_t item, const struct generation *generation)
{
    struct sampled_stream *source = &streams->items[item];
    struct sample *sample = &generation->samples[item];
    if (!source->stream)
        return false;
    /* One element cannot tear, and cudacomp's users store it without counting. */
    if (sample->option->first_element)
        copy_incoming(source->stream, sample);
    else if (!read_update(source, sample))
        return false;
    if (stream_broken(source->stream))
        return false;
    struct part *part = sample->part;
    if (part->type->admits && !part->type->admits(part, sample->option, sample->incoming,
                                                  pipeline_is_closed(streams->pipeline))) {
        atomic_store(&source->refused, true);
        return false;
    }
    return generation_take_sample(generation, sample);
}

static bool take_channel(struct sampled_stream *source, const struct generation *generation,
                         const struct channel *channel)
{
    const struct sample *sum = channel->sum;
    if (!source->stream || !read_update(source, sum) || stream_broken(source->stream) ||
        !generation->kernels->shift(sum->incoming, NULL, NULL, sum->count))
        return false;
    memcpy(channel->values, sum->incoming, sum->count * sizeof(float));
    return true;
}

static void sample_channels(struct sampled_streams *streams, const struct generation *generation)
{
    bool updated = false;
    for (size_t i = 0; i < streams->channel_count; i++) {
        const struct channel *channel = &generation->channels[i];
        updated |= take_channel(&streams->items[streams->count + i], generation, channel);
        if (updated && (i + 1 == streams->channel_count || channel[1].sum != channel->sum)) {
            generation_sum_channels(generation, channel->sum);
            updated = false;
        }
    }
}

void sample_streams(struct sampled_streams *streams, const struct generation *generation,
                    enum sampling which)
{
    for (size_t i = 0; i < streams->count; i++)
        if (which & (generation->samples[i].sensor ? SAMPLE_FOR_SENSORS : SAMPLE_FOR_LATER))
            take(streams, i, generation);
    if (which & SAMPLE_CHANNELS)
        sample_channels(streams, generation);
}

bool sample_for_sensor(struct sampled_streams *streams, const struct generation *generation,
                       const struct sensor *sensor)
{
    bool taken = false;
    for (size_t i = 0; i < streams->count; i++)
        if (generation->samples[i].sensor == sensor)
            taken |= take(streams, i, generation);
    return taken;
}
