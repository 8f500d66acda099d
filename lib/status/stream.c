/*
 * The status stream. Its writer holds a lock on the file, which the kernel releases when the
 * process dies. Unlike a pid, that is right for a zombie, after pids wrap, and from another
 * container.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "lib/settings/settings.h"
#include "lib/status/fields.h"
#include "shm/named_stream.h"

enum { ELEMENTS_MAX = 1 << 20 };
#define READ_WAIT_NS (2 * NS_PER_S)

struct status_writer {
    struct named_stream named; /* holds no file while the stream cannot be made again */
    char version[8], group[256];
    mode_t permissions;
    double started;
    struct status last;
};

static int stream_name_of(const char *loop, char name[STREAM_NAME_MAX + 1], struct error *err)
{
    if (snprintf(name, STREAM_NAME_MAX + 1, "%s_status", loop) > STREAM_NAME_MAX)
        return fail_input(err, "the name '%s' is too long for a loop", loop);
    return stream_name_check(loop, err);
}

/* Keeps a stream that fits, so that those who watch it need not open it again. */
static struct stream *find_stream(const struct status_writer *writer, struct error *err)
{
    struct stream_options options = {writer->named.directory,
                                     *writer->version ? writer->version : NULL, writer->permissions,
                                     *writer->group ? writer->group : NULL};
    struct stream_format format = {.type = ELEMENT_F64,
                                   .shape = shape_2d(status_element_count(), 1)};
    struct stream *old = stream_open_readonly(writer->named.directory, writer->named.name, NULL);
    /* One that is damaged, or that another release left behind, is replaced. */
    bool replace = old ? stream_info(old)->format.type == ELEMENT_F64 &&
                             !shape_equal(stream_info(old)->format.shape, format.shape)
                       : stream_exists(writer->named.directory, writer->named.name);
    bool taken = old && stream_locked(old, STREAM_LOCK_OWNER);
    stream_close(old);
    if (taken) {
        fail_runtime(err, "a loop of that name is already running: it writes %s",
                     writer->named.name);
        return NULL;
    }
    return (replace ? stream_create : stream_attach)(&options, writer->named.name, &format, err);
}

static int attach(struct status_writer *writer, struct error *err)
{
    named_stream_close(&writer->named);
    return named_stream_take(&writer->named, find_stream(writer, err), err);
}

static void publish_last(struct status_writer *writer)
{
    if (named_stream_check(&writer->named) != STREAM_CURRENT && attach(writer, NULL) < 0)
        return;
    writer->last.pid = (uint64_t)getpid();
    writer->last.started = writer->started;
    writer->last.updated = (double)clock_wall_ns() / NS_PER_S;
    status_encode(&writer->last, writer_begin(writer->named.writer));
    writer_commit(writer->named.writer, NULL);
}

struct status_writer *status_writer_open(const struct streams_settings *streams, const char *name,
                                         struct error *err)
{
    char stream_name[STREAM_NAME_MAX + 1];
    if (stream_name_of(name, stream_name, err) < 0)
        return NULL;
    struct status_writer *writer = calloc(1, sizeof *writer);
    if (!writer) {
        fail_memory(err);
        return NULL;
    }
    writer->named = named_stream(stream_directory(streams->directory), stream_name, NAMED_OWNER);
    snprintf(writer->version, sizeof writer->version, "%s",
             streams->version ? streams->version : "");
    snprintf(writer->group, sizeof writer->group, "%s", streams->group ? streams->group : "");
    writer->permissions = (mode_t)streams->permissions;
    writer->started = (double)clock_wall_ns() / NS_PER_S;
    if (attach(writer, err) < 0) {
        free(writer);
        return NULL;
    }
    /* What a killed daemon left must not pass for ours. */
    publish_last(writer);
    return writer;
}

void status_publish(struct status_writer *writer, const struct status *status)
{
    writer->last = *status;
    publish_last(writer);
}

static void mark_stopped(struct status *status)
{
    if (status->closed)
        snprintf(status->open_reason, sizeof status->open_reason, "the daemon stopped");
    status->state = STATUS_STOPPED;
    status_clear_live_fields(status);
}

void status_writer_close(struct status_writer *writer)
{
    if (!writer)
        return;
    mark_stopped(&writer->last);
    publish_last(writer);
    named_stream_close(&writer->named);
    free(writer);
}

static int copy_status(const struct stream *stream, double *elements, struct status *status,
                       struct error *err)
{
    const struct stream_info *info = stream_info(stream);
    bool alive = stream_locked(stream, STREAM_LOCK_OWNER);
    if (!alive || stream_copy(stream, elements, ELEMENT_F64, READ_WAIT_NS, NULL, NULL) < 0) {
        /* The writer died or froze, perhaps with the write flag raised. */
        memcpy(elements, stream_pixels(stream), info->bytes);
    }
    if (elements[0] != STATUS_FORMAT && stream_count(stream) > 0)
        return fail_input(err, "%s is not a status in format %d", info->path, STATUS_FORMAT);
    status_decode(elements, info->bytes / sizeof *elements, status);
    if (!stream_locked(stream, STREAM_LOCK_OWNER))
        mark_stopped(status);
    return 0;
}

int status_read(const char *directory, const char *name, struct status *status, struct error *err)
{
    char stream_name[STREAM_NAME_MAX + 1];
    if (stream_name_of(name, stream_name, err) < 0)
        return -1;
    if (!stream_exists(directory, stream_name))
        return fail_runtime(err, "no loop '%s' has run in %s; check the name and MILK_SHM_DIR",
                            name, stream_directory(directory));
    struct stream *stream = stream_open_readonly(directory, stream_name, err);
    if (!stream)
        return -1;
    const struct stream_info *info = stream_info(stream);
    double *elements = NULL;
    int result;
    if (info->format.type != ELEMENT_F64 || shape_count(info->format.shape) > ELEMENTS_MAX)
        result = fail_input(err, "%s is not a loop's status", info->path);
    else if (!(elements = malloc(info->bytes)))
        result = fail_memory(err);
    else
        result = copy_status(stream, elements, status, err);
    free(elements);
    stream_close(stream);
    return result;
}
