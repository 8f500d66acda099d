#include "daemon/sampled_streams.h"

#include <stdlib.h>

#include "base/memory.h"
#include "shm/named_stream.h"

/* What an item of the sampled streams is to read. */
struct wanted {
    const char *stream; /* NULL for a sum, which its channels fill */
    const struct sample *sample;
};

static struct wanted find_wanted(const struct generation *generation, size_t item)
{
    if (item < generation->sample_count)
        return (struct wanted){generation->samples[item].stream, &generation->samples[item]};
    const struct channel *channel = &generation->channels[item - generation->sample_count];
    return (struct wanted){channel->stream.text, channel->sum};
}

static int check_fits(const struct stream *stream, const struct sample *sample, struct error *err)
{
    const struct stream_info *info = stream_info(stream);
    struct stream_format format = info->format;
    if (element_is_real(format.type) &&
        (sample->option->first_element || shape_count(format.shape) == sample->count))
        return 0;
    return fail_input(err, "stream %s holds %s of shape %s, not %zu real values", info->name,
                      element_name(format.type), shape_text(format.shape).text, sample->count);
}

/* Links are usual in milk, and a mirror that fed itself would run away, even in an open loop. */
static int check_apart(const struct generation *generation, struct wanted wanted, struct error *err)
{
    for (size_t i = 0; i < generation->vector_count; i++) {
        const struct vector *vector = &generation->vectors[i];
        bool feeds = vector->drives_mirror || wanted.sample->part->group->kind->role == ROLE_MIRROR;
        if (feeds &&
            same_stream(generation->settings->streams.directory, wanted.stream, vector->stream))
            return fail_input(err, "stream %s is %s under another name", wanted.stream,
                              vector->key);
    }
    return 0;
}

/* Leaves `named` without a file if the item has no stream, or none that fits. */
static void open_item(struct named_stream *named, const struct generation *generation, size_t item,
                      struct error *err)
{
    struct wanted wanted = find_wanted(generation, item);
    if (!wanted.stream)
        return;
    *named = named_stream(generation->settings->streams.directory, wanted.stream, NAMED_READONLY);
    if (named_stream_open(named, err) < 0 || check_fits(named->stream, wanted.sample, err) < 0 ||
        check_apart(generation, wanted, err) < 0) {
        named_stream_close(named);
        error_format_prefix(err, "%s", wanted.sample->key);
    }
}

static size_t item_count(const struct sampled_streams *streams)
{
    return streams->count + streams->channel_count;
}

struct sampled_streams *sampled_streams_open(const struct generation *generation, struct error *why)
{
    *why = (struct error){0};
    size_t items = generation->sample_count + generation->channel_count;
    struct sampled_streams *streams =
        buffer_alloc(1, sizeof *streams + items * sizeof *streams->items);
    struct named_stream *named = calloc(max_size(items, 1), sizeof *named);
    if (!streams || !named) {
        free(streams);
        free(named);
        (void)fail_memory(why);
        return NULL;
    }
    streams->count = generation->sample_count;
    streams->channel_count = generation->channel_count;
    streams->named = named;
    for (size_t i = 0; i < items; i++) {
        open_item(&named[i], generation, i, why->kind ? NULL : why);
        streams->items[i].stream = named[i].stream;
    }
    return streams;
}

void sampled_streams_close(struct sampled_streams *streams)
{
    if (!streams)
        return;
    for (size_t i = 0; i < item_count(streams); i++)
        named_stream_close(&streams->named[i]);
    free(streams->named);
    free(streams);
}

static bool has_returned(const struct generation *generation, size_t item)
{
    struct named_stream trial = {0};
    open_item(&trial, generation, item, NULL);
    bool fits = trial.stream;
    named_stream_close(&trial);
    return fits;
}

bool sampled_streams_outdated(const struct sampled_streams *streams,
                              const struct generation *generation)
{
    for (size_t i = 0; i < item_count(streams); i++) {
        struct named_stream *named = &streams->named[i];
        if (named->stream ? named_stream_check(named) != STREAM_CURRENT ||
                                check_apart(generation, find_wanted(generation, i), NULL) < 0
                          : has_returned(generation, i))
            return true;
    }
    return false;
}

int sampled_streams_report(struct sampled_streams *streams, const struct generation *generation,
                           struct error *err)
{
    for (size_t i = 0; i < streams->count; i++)
        if (atomic_exchange(&streams->items[i].refused, false))
            return fail_input(err,
                              "%s: passed over an update of stream %s that does not fit the "
                              "settings, or is all zeros in a closed loop; its last value stands",
                              generation->samples[i].key, generation->samples[i].stream);
    return 0;
}
