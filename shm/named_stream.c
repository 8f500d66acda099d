#include "shm/named_stream.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "shm/mapping.h"

#define CREATION_NS (250 * NS_PER_MS)

struct named_stream named_stream(const char *directory, const char *name, enum named_access access)
{
    struct named_stream named = {.access = access};
    snprintf(named.directory, sizeof named.directory, "%s", directory ? directory : "");
    snprintf(named.name, sizeof named.name, "%s", name);
    return named;
}

void named_stream_close(struct named_stream *named)
{
    reader_close(named->reader);
    writer_close(named->writer);
    stream_close(named->stream);
    named->reader = NULL;
    named->writer = NULL;
    named->stream = NULL;
}

static int prepare_writing(struct named_stream *named, struct error *err)
{
    if (named->access == NAMED_OWNER && stream_lock(named->stream, STREAM_LOCK_OWNER, err) < 0)
        return -1;
    named->writer = writer_open(named->stream, err);
    return named->writer ? 0 : -1;
}

int named_stream_take(struct named_stream *named, struct stream *stream, struct error *err)
{
    named_stream_close(named);
    named->stream = stream;
    if (stream && (named->access < NAMED_WRITER || prepare_writing(named, err) == 0))
        return 0;
    named_stream_close(named);
    return -1;
}

int named_stream_open(struct named_stream *named, struct error *err)
{
    /* Closed first, so that two large matrices are never mapped at once. */
    named_stream_close(named);
    struct stream *stream = named->access == NAMED_READONLY
                                ? stream_open_readonly(named->directory, named->name, err)
                                : stream_open(named->directory, named->name, err);
    return named_stream_take(named, stream, err);
}

enum stream_health named_stream_check(struct named_stream *named)
{
    enum stream_health health = named->stream ? stream_check(named->stream)
                                : stream_exists(named->directory, named->name) ? STREAM_REPLACED
                                                                               : STREAM_REMOVED;
    if (health == (named->stream ? STREAM_CURRENT : STREAM_REMOVED))
        named->unusable_ns = 0;
    return health;
}

enum named_news named_stream_follow(struct named_stream *named, struct error *err)
{
    if (named_stream_check(named) == STREAM_CURRENT)
        return NAMED_UNCHANGED;
    return named_stream_open(named, err) == 0 ? NAMED_REPLACED : NAMED_GONE;
}

struct named_stream named_stream_successor(struct named_stream *named)
{
    if (named->stream && named->access == NAMED_OWNER) {
        stream_unlock(named->stream, STREAM_LOCK_OWNER);
        stream_unlock(named->stream, STREAM_LOCK_DRIVER);
    }
    return named_stream(named->directory, named->name, named->access);
}

void named_stream_replace(struct named_stream *named, const struct named_stream *successor)
{
    named_stream_close(named);
    *named = *successor;
}

bool named_stream_overdue(struct named_stream *named)
{
    int64_t now_ns = clock_now_ns();
    if (named->unusable_ns == 0)
        named->unusable_ns = now_ns;
    return now_ns - named->unusable_ns > CREATION_NS;
}

static bool is_file(const struct stream *stream, const struct stat *file)
{
    struct stat held;
    return fstat(stream->descriptor, &held) == 0 && held.st_dev == file->st_dev &&
           held.st_ino == file->st_ino;
}

bool stream_same_file(const struct stream *a, const struct stream *b)
{
    struct stat file;
    return fstat(b->descriptor, &file) == 0 && is_file(a, &file);
}

bool named_stream_leads_to(const struct named_stream *named, const struct stream *other)
{
    char path[PATH_MAX];
    struct stat file;
    return (named->stream && stream_same_file(named->stream, other)) ||
           (stream_path(path, named->directory, named->name, NULL) == 0 && stat(path, &file) == 0 &&
            is_file(other, &file));
}
