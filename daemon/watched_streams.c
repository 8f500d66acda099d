#include "daemon/watched_streams.h"

#include <stdlib.h>
#include <string.h>

#include "lib/stages/reconstruct.h"
#include "shm/named_stream.h"

struct watched {
    struct named_stream named;
    bool new_file;  /* no update of the file that is held has been loaded or reported */
    uint64_t count; /* otherwise, cnt0 of the last such update */
};

static void forget(struct watched **watched)
{
    if (*watched)
        named_stream_close(&(*watched)->named);
    free(*watched);
    *watched = NULL;
}

static bool holds_loaded_file(const struct watched *watched, const struct array *loaded)
{
    return watched->named.stream && stream_info(watched->named.stream)->inode == loaded->inode;
}

/* Returns NULL if memory is short, and the next poll tries again. */
static struct watched *start_watching(const char *directory, const char *name,
                                      const struct array *loaded)
{
    struct watched *watched = malloc(sizeof *watched);
    if (!watched)
        return NULL;
    watched->named = named_stream(directory, name, NAMED_READONLY);
    named_stream_open(&watched->named, NULL);
    watched->new_file = !holds_loaded_file(watched, loaded);
    watched->count = loaded->stream_count;
    return watched;
}

static bool has_update(struct watched *watched, const struct array *loaded)
{
    /* A new file always counts, because it may have been given the loaded file's inode number. */
    watched->new_file |= named_stream_follow(&watched->named, NULL) != NAMED_UNCHANGED;
    const struct stream *stream = watched->named.stream;
    struct stream_mark mark;
    /* A stream with a count of 0 has just been made, and is yet to be filled. */
    if (!stream || !stream_read_begin(stream, &mark) || mark.count == 0)
        return false;
    bool in_use = holds_loaded_file(watched, loaded) && mark.count == loaded->stream_count;
    bool updated = watched->new_file || (mark.count != watched->count && !in_use);
    watched->new_file = false;
    watched->count = mark.count;
    return updated;
}

/* A sampled stream is watched only while it is absent. Once it exists, the loop reads it itself. */
static const char *name_to_watch(const struct generation *generation,
                                 const struct named_array *array)
{
    struct setting setting;
    if (array->absent && settings_find(generation->settings, array->key, &setting))
        return array_stream_name(setting_array(&setting));
    return array->held && !array->option->sampled ? array_stream_name(array->held->location) : NULL;
}

struct array_set watched_streams_poll(struct watched_streams *streams,
                                      const struct generation *generation)
{
    static const struct array nothing;
    struct array_set updated = {0};
    for (size_t i = 0; i < generation->arrays->count; i++) {
        const struct named_array *array = &generation->arrays->items[i];
        struct watched **watched = &streams->items[i];
        const char *name = name_to_watch(generation, array);
        if (*watched && (!name || strcmp((*watched)->named.name, name) != 0))
            forget(watched);
        if (!name)
            continue;
        const struct array *loaded = array->held ? &array->held->array : &nothing;
        if (!*watched)
            *watched = start_watching(generation->settings->streams.directory, name, loaded);
        updated.has[i] = *watched && has_update(*watched, loaded);
    }
    return updated;
}

/* Of the groups with that role, the matrices that are streams. */
static struct array_set matrices(const struct generation *generation, enum group_role role)
{
    struct array_set set = {0};
    EACH_PART (part, generation) {
        if (part->group->kind->role != role || !group_multiplies(part->group))
            continue;
        size_t count;
        const struct named_array *item = arrays_of_group(generation->arrays, part->group, &count);
        for (; count > 0; item++, count--)
            set.has[item - generation->arrays->items] =
                item->option->offset == offsetof(struct multiply_settings, matrix) &&
                name_to_watch(generation, item);
    }
    return set;
}

struct array_set watched_streams_calibration(const struct generation *generation)
{
    struct array_set set = matrices(generation, ROLE_STAGE),
                     modes = matrices(generation, ROLE_MIRROR);
    array_set_add(&set, &modes);
    return set;
}

/* A closed loop cannot take new modes, and cannot know whether they will follow a new matrix. */
struct array_set watched_streams_held_back(const struct generation *generation, bool closed)
{
    enum matrix_follow follow = PART_SETTINGS(generation->settings, reconstruct)->follow;
    struct array_set modes = matrices(generation, ROLE_MIRROR);
    bool waits = follow == MATRIX_FOLLOW_NEVER ||
                 (follow == MATRIX_FOLLOW_AUTO && closed && !array_set_is_empty(&modes));
    return waits ? matrices(generation, ROLE_STAGE) : (struct array_set){0};
}

void watched_streams_close(struct watched_streams *streams)
{
    for (size_t i = 0; i < ARRAYS_MAX; i++)
        forget(&streams->items[i]);
}
