#include "daemon/channel_notes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "daemon/stream_version.h"
#include "lib/mirror/mirror.h"
#include "lib/util/log.h"
#include "shm/named_stream.h"

struct channel_note {
    struct stream *stream; /* holds one digest; NULL if it could not be made */
    uint64_t mirror_count; /* the mirror's cnt0 when the note was last renewed */
    struct named_stream channels[SETTINGS_NAMES_MAX];
};

void channel_notes_close(struct channel_notes *notes)
{
    for (size_t i = 0; i < MIRRORS_MAX; i++) {
        struct channel_note *note = notes->of_mirror[i];
        if (!note)
            continue;
        stream_close(note->stream);
        for (size_t k = 0; k < SETTINGS_NAMES_MAX; k++)
            named_stream_close(&note->channels[k]);
        free(note);
    }
}

static const char *channels_of(const struct part *mirror)
{
    return ((const struct project_settings *)mirror->group->values)->channels;
}

/* A digest of the files and counts of a mirror's channels. It is 0 if the mirror has none. */
static uint64_t digest_channels(const struct settings *settings, struct channel_note *note,
                                const struct part *mirror)
{
    struct named_stream *named = note->channels;
    struct stream_name name;
    uint64_t digest = 0;
    for (const char *list = channels_of(mirror); names_next(&list, &name); named++) {
        if (strcmp(named->name, name.text) != 0) {
            named_stream_close(named);
            *named = named_stream(settings->streams.directory, name.text, NAMED_READONLY);
        }
        uint64_t update[2] = {0};
        if (named_stream_follow(named, NULL) != NAMED_GONE) {
            update[0] = stream_info(named->stream)->inode;
            update[1] = stream_count(named->stream);
        }
        digest += XXH3_64bits(update, sizeof update);
    }
    return digest;
}

static struct channel_note *open_note(const struct settings *settings, const struct stream *mirror)
{
    struct channel_note *note = calloc(1, sizeof *note);
    if (!note)
        return NULL;
    char name[2 * STREAM_NAME_MAX];
    snprintf(name, sizeof name, "%s_channels", stream_info(mirror)->name);
    struct stream_options options = stream_options_for(settings);
    note->stream = stream_attach(&options, name,
                                 &(struct stream_format){ELEMENT_U64, .shape = shape_1d(1)}, NULL);
    return note;
}

static bool says(const struct channel_note *note, uint64_t digest)
{
    return memcmp(stream_pixels(note->stream), &digest, sizeof digest) == 0;
}

static void renew(struct channel_note *note, uint64_t digest)
{
    struct writer *writer = says(note, digest) ? NULL : writer_open(note->stream, NULL);
    if (writer)
        writer_write(writer, &digest, NULL);
    writer_close(writer);
}

static void doubt(const struct part *part, const struct stream *mirror)
{
    log_notice("stream %s may not hold the present %s.channels; their next update sets it to the "
               "offset plus the channels",
               stream_info(mirror)->name, part->name);
    mirror_doubt_channels(mirror_of(part));
}

static void visit(struct channel_notes *notes, const struct generation *generation,
                  const struct outputs *outputs, bool starting)
{
    for (size_t i = 0; i < generation->vector_count; i++) {
        const struct part *part = generation->vectors[i].part;
        const struct stream *mirror = outputs_streams(outputs)[i].stream;
        if (!mirror || part->type != &mirror_type)
            continue;
        struct channel_note **place = &notes->of_mirror[part->group->unit];
        if (!*place && channels_of(part))
            *place = open_note(generation->settings, mirror);
        struct channel_note *note = *place;
        if (starting && channels_of(part) && !(note && note->stream))
            doubt(part, mirror);
        if (!note || !note->stream || (!starting && stream_count(mirror) == note->mirror_count))
            continue;
        note->mirror_count = stream_count(mirror);
        uint64_t digest = digest_channels(generation->settings, note, part);
        if (!starting || stream_count(note->stream) == 0)
            renew(note, digest);
        else if (!says(note, digest))
            doubt(part, mirror);
    }
}

void channel_notes_read(struct channel_notes *notes, const struct generation *generation,
                        const struct outputs *outputs)
{
    visit(notes, generation, outputs, true);
}

void channel_notes_write(struct channel_notes *notes, const struct generation *generation,
                         const struct outputs *outputs)
{
    visit(notes, generation, outputs, false);
}
