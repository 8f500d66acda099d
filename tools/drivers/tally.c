#include "tools/drivers/tally.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/util/json.h"
#include "shm/keyword.h"

#define ENDING "_driver"
#define KIND_KEYWORD "DRIVER"

enum { PID, RATE_HZ, FRAMES, LOST, REFUSED, ELEMENTS };

static void publish(struct tally *tally)
{
    const double values[ELEMENTS] = {getpid(), tally->rate_hz, (double)tally->frames,
                                     (double)tally->lost, (double)tally->refused};
    writer_write(tally->named.writer, values, NULL);
}

static int attach(struct tally *tally, struct error *err)
{
    struct named_stream *named = &tally->named;
    struct stream_format format = {ELEMENT_F64, shape_2d(ELEMENTS, 1), .keywords = 1};
    struct keyword kind = {KIND_KEYWORD, .type = KEYWORD_TEXT};
    memcpy(kind.text, tally->kind, sizeof kind.text);
    named_stream_close(named);
    if (named_stream_take(named, stream_attach(NULL, named->name, &format, err), err) < 0)
        return -1;
    return keyword_set(named->stream, &kind, err);
}

int tally_open(struct tally *tally, const char *stream, const char *device, const char *kind,
               struct error *err)
{
    char name[STREAM_NAME_MAX + 1];
    *tally = (struct tally){.rate_since_ns = clock_now_ns()};
    if (stream_name_check(stream, err) < 0)
        return -1;
    if (snprintf(name, sizeof name, "%s" ENDING, stream) > STREAM_NAME_MAX)
        return fail_input(err, "the name '%s' is too long for a driver's stream", stream);
    struct stream *old = stream_open_readonly(NULL, name, NULL);
    bool taken = old && stream_locked(old, STREAM_LOCK_OWNER);
    stream_close(old);
    if (taken)
        return fail_runtime(err, "stream '%s' already has a driver", stream);
    snprintf(tally->kind, sizeof tally->kind, "%s %s", device, kind);
    tally->named = named_stream(stream_directory(NULL), name, NAMED_OWNER);
    if (attach(tally, err) < 0)
        return -1;
    publish(tally);
    return 0;
}

bool tally_update(struct tally *tally)
{
    int64_t now_ns = clock_now_ns(), span_ns = now_ns - tally->rate_since_ns;
    if (now_ns < tally->due_ns)
        return false;
    tally->due_ns = now_ns + DRIVER_TURN_NS;
    if (span_ns >= NS_PER_S) {
        tally->rate_hz = (double)(tally->frames - tally->rate_frames) * NS_PER_S / (double)span_ns;
        tally->rate_frames = tally->frames;
        tally->rate_since_ns = now_ns;
    }
    if (named_stream_check(&tally->named) == STREAM_CURRENT || attach(tally, NULL) == 0)
        publish(tally);
    return true;
}

void tally_close(struct tally *tally)
{
    if (tally->named.writer)
        publish(tally);
    named_stream_close(&tally->named);
}

/* The stream may hold anything. */
static json_int_t whole(double value)
{
    return value >= 0 && value < 9e18 ? (json_int_t)value : 0;
}

/* NULL for a stream that only has such a name. */
static json_t *describe(const struct stream *stream, const char *name)
{
    double values[ELEMENTS];
    struct keyword kind;
    if (shape_count(stream_info(stream)->format.shape) != ELEMENTS ||
        !keyword_find(stream, KIND_KEYWORD, &kind) || kind.type != KEYWORD_TEXT ||
        stream_copy(stream, values, ELEMENT_F64, NS_PER_S, NULL, NULL) < 0)
        return NULL;
    bool running = stream_locked(stream, STREAM_LOCK_OWNER);
    return json_pack("{so so sb sI so sI sI sI}", "stream", json_text(name), "driver",
                     json_text(kind.text), "running", running, "pid", whole(values[PID]), "rate_hz",
                     json_finite(running ? values[RATE_HZ] : 0), "frames", whole(values[FRAMES]),
                     "lost", whole(values[LOST]), "refused", whole(values[REFUSED]));
}

json_t *tally_list(const char *directory, struct error *err)
{
    struct stream_name *names;
    size_t count;
    if (stream_list(directory, &names, &count, err) < 0)
        return NULL;
    json_t *list = json_array();
    for (size_t i = 0; list && i < count; i++) {
        char *ending = strrchr(names[i].text, '_');
        if (!ending || strcmp(ending, ENDING) != 0)
            continue;
        struct stream *stream = stream_open_readonly(directory, names[i].text, NULL);
        *ending = '\0';
        json_t *driver = stream ? describe(stream, names[i].text) : NULL;
        if (driver)
            json_array_append_new(list, driver);
        stream_close(stream);
    }
    free(names);
    if (!list)
        fail_memory(err);
    return list;
}

void tally_print(const json_t *list, FILE *out)
{
    size_t i, width = strlen("stream");
    const json_t *row;
    json_array_foreach(list, i, row) width =
        max_size(width, json_string_length(json_object_get(row, "stream")));
    fprintf(out, "%-*s %-16s %-8s %8s %8s %12s %8s %8s\n", (int)width, "stream", "driver", "state",
            "pid", "Hz", "frames", "lost", "refused");
#define FIELD(type, key) json_##type##_value(json_object_get(row, key))
    json_array_foreach(list, i, row)
        fprintf(out, "%-*s %-16s %-8s %8lld %8.1f %12lld %8lld %8lld\n", (int)width,
                FIELD(string, "stream"), FIELD(string, "driver"),
                FIELD(boolean, "running") ? "running" : "stopped", FIELD(integer, "pid"),
                FIELD(real, "rate_hz"), FIELD(integer, "frames"), FIELD(integer, "lost"),
                FIELD(integer, "refused"));
}
