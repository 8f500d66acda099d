#include "daemon/own_streams.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "lib/io/axes.h"
#include "shm/keyword.h"

#define MARK "AORTCOWN"

/* The stream's name is in the mark, because links and copies carry keywords to other names. */
static int64_t mark_of(const struct settings *settings, const char *name)
{
    char both[2 * STREAM_NAME_MAX + 2];
    snprintf(both, sizeof both, "%s/%s", settings->name, name);
    return (int64_t)(XXH3_64bits(both, strlen(both)) >> 12); /* exact in JSON too */
}

void own_stream_mark(struct stream *stream, const struct settings *settings)
{
    struct keyword mark = {MARK, KEYWORD_INTEGER,
                           .integer = mark_of(settings, stream_info(stream)->name),
                           .comment = "identifies the aortc loop that made this stream"};
    keyword_set(stream, &mark, NULL);
}

/* A shape that is guessed before the camera appears may be flat, which must not cost a stream. */
static bool will_do(struct shape found, struct shape needed)
{
    return shape_count(found) == shape_count(needed) &&
           axes_check(found, "", needed, "", NULL) == 0;
}

bool own_stream_is_stale(const struct settings *settings, const char *name, struct shape needed)
{
    struct stream *stream = stream_open_readonly(settings->streams.directory, name, NULL);
    struct keyword mark;
    bool stale = stream && !will_do(stream_info(stream)->format.shape, needed) &&
                 keyword_find(stream, MARK, &mark) && mark.type == KEYWORD_INTEGER &&
                 mark.integer == mark_of(settings, name) &&
                 !stream_locked(stream, STREAM_LOCK_OWNER);
    stream_close(stream);
    return stale;
}
