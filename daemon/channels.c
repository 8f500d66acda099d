#include "daemon/channels.h"

#include <string.h>

#include "daemon/stream_version.h"
#include "lib/io/axes.h"
#include "lib/io/location.h"
#include "lib/mirror/mirror.h"
#include "lib/util/log.h"
#include "shm/loan.h"

/* Links are usual in milk, and a mirror that was its own channel would run away. */
static int check_apart(const struct generation *generation, const struct channel *channel,
                       struct error *err)
{
    const char *directory = generation->settings->streams.directory;
    for (size_t i = 0; i < generation->vector_count; i++) {
        const struct vector *vector = &generation->vectors[i];
        if (same_stream(directory, channel->stream.text, vector->stream))
            return fail_input(err, "stream %s is %s under another name", channel->stream.text,
                              vector->key);
    }
    return 0;
}

static int check(const struct generation *generation, const struct channel *channel,
                 struct error *err)
{
    const char *directory = generation->settings->streams.directory, *name = channel->stream.text;
    if (!stream_exists(directory, name))
        return 0;
    struct stream *stream = stream_open_readonly(directory, name, err);
    if (!stream)
        return -1;
    struct stream_format format = stream_info(stream)->format;
    struct shape shape = channel->sum->part->form.shape;
    stream_close(stream);
    if (check_apart(generation, channel, err) < 0)
        return -1;
    if (!element_is_real(format.type) || shape_count(format.shape) != channel->sum->count)
        return fail_input(err,
                          "stream %s holds %s of shape %s, but the mirror has shape %s; remove it "
                          "or choose another name",
                          name, element_name(format.type), shape_text(format.shape).text,
                          shape_text(shape).text);
    return axes_check(shape, channel->sum->key, format.shape, name, err);
}

static int create(const struct generation *generation, const struct channel *channel,
                  struct error *err)
{
    if (stream_exists(generation->settings->streams.directory, channel->stream.text))
        return 0;
    struct stream_options options = stream_options_for(generation->settings);
    struct stream_format format = {ELEMENT_F32, channel->sum->part->form.shape,
                                   .keywords = STREAM_CACAO_KEYWORDS};
    struct stream *stream = stream_attach(&options, channel->stream.text, &format, err);
    stream_close(stream);
    return stream ? 0 : -1;
}

static bool has_channel(const struct generation *generation, const struct channel *channel)
{
    for (size_t i = 0; generation && i < generation->channel_count; i++)
        if (strcmp(generation->channels[i].stream.text, channel->stream.text) == 0 &&
            strcmp(generation->channels[i].sum->key, channel->sum->key) == 0)
            return true;
    return false;
}

static int each_new(const struct generation *generation, const struct generation *present,
                    int (*visit)(const struct generation *, const struct channel *, struct error *),
                    struct error *err)
{
    for (size_t i = 0; i < generation->channel_count; i++) {
        const struct channel *channel = &generation->channels[i];
        if (!has_channel(present, channel) && visit(generation, channel, err) < 0)
            return fail_prefix(err, "%s", channel->sum->key);
    }
    return 0;
}

int channels_check(const struct generation *generation, struct error *err)
{
    return each_new(generation, NULL, check, err);
}

int channels_create(const struct generation *generation, const struct generation *present,
                    struct error *err)
{
    /* The check is last, since a stream that was just made may be another mirror's too. */
    return each_new(generation, present, create, err) < 0
               ? -1
               : each_new(generation, present, check, err);
}

static int reclaim(const struct settings *settings, const char *name, struct error *err)
{
    int result = name ? loan_reclaim(settings->streams.directory, name, err) : 0;
    if (result > 0)
        log_notice("stream %s held a poke of a measurement that died, and is put back", name);
    return result < 0 ? fail_prefix(err, "cannot take a dead measurement's poke off %s", name) : 0;
}

int channels_drop_dead_pokes(const struct settings *settings, struct error *err)
{
    for (size_t i = 0; i < settings->mirror_count; i++) {
        const struct project_settings *mirror = settings_of_part(settings, MIRROR_GROUP, i);
        const char *list = mirror->channels, *offset = mirror->multiply.offset;
        for (struct stream_name name; names_next(&list, &name);)
            if (reclaim(settings, name.text, err) < 0)
                return -1;
        if (offset && reclaim(settings, array_stream_name(array_location(offset)), err) < 0)
            return -1;
    }
    return 0;
}
