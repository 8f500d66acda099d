#include "aortc/aortc.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "lib/api/result.h"
#include "shm/named_stream.h"

#define CHECK_PERIOD_NS (50 * NS_PER_MS)
#define READ_TIMEOUT_NS (2 * NS_PER_S)

struct aortc_stream {
    bool waiting;   /* the reader has tried for a semaphore */
    uint64_t given; /* cnt0 of the last frame given, or at opening */
    int64_t next_check_ns;
    struct slice_map *slices;
    size_t next_slice;
    uint64_t number;           /* for the next frame, or 0 */
    struct named_stream named; /* always holds a file, with a writer and a reader */
};

static const struct reader_options watching = {.wait = READER_WATCH};

/* Moves the handle to the file that `next` holds. On failure the handle keeps its present file. */
static int adopt(struct aortc_stream *handle, struct named_stream *next, struct error *err)
{
    next->reader = reader_open(next->stream, &watching, err);
    if (!next->reader) {
        named_stream_close(next);
        return -1;
    }
    /* If the stream was re-created, every frame in the new one counts as new. */
    handle->given = handle->named.stream ? 0 : stream_count(next->stream);
    named_stream_replace(&handle->named, next);
    handle->waiting = false;
    handle->next_slice = 0;
    return 0;
}

/* Creates the stream if there is a `format`, and opens it otherwise. */
static int start(const char *directory, const char *name, const struct stream_format *format,
                 unsigned flags, struct aortc_stream **result, struct error *err)
{
    if (!name || !result)
        return fail_input(err, "the stream's name or the place for its handle is NULL");
    struct aortc_stream *handle = *result = calloc(1, sizeof *handle);
    if (!handle)
        return fail_memory(err);
    /* The path is made absolute, because the program may change its working directory. */
    char absolute[PATH_MAX];
    directory = stream_directory(directory);
    struct named_stream first =
        named_stream(realpath(directory, absolute) ? absolute : directory, name, NAMED_WRITER);
    struct stream_options options = {.directory = first.directory,
                                     .version = flags & AORTC_VERSION_2_01 ? "2.01" : NULL,
                                     .permissions = flags & AORTC_EVERYONE ? 0666 : 0};
    struct stream *stream = !format                 ? stream_open(first.directory, name, err)
                            : flags & AORTC_REPLACE ? stream_create(&options, name, format, err)
                                                    : stream_attach(&options, name, format, err);
    if (named_stream_take(&first, stream, err) == 0 && adopt(handle, &first, err) == 0)
        return 0;
    free(handle);
    *result = NULL;
    return -1;
}

int aortc_stream_create(const char *directory, const char *name, enum aortc_type type, size_t axes,
                        const size_t *size, unsigned flags, struct aortc_stream **stream)
{
    struct error *err = api_error();
    if (stream)
        *stream = NULL;
    if (flags & ~(unsigned)(AORTC_REPLACE | AORTC_EVERYONE | AORTC_VERSION_2_01))
        return api_result(fail_input(err, "the flags 0x%x are not all known", flags));
    struct stream_format format = {
        (enum element_type)type, {size ? axes : 0, {1, 1, 1}}, .keywords = STREAM_CACAO_KEYWORDS};
    for (size_t axis = 0; size && axis < axes && axis < SHAPE_MAX_AXES; axis++)
        format.shape.size[axis] = size[axis];
    if (shape_check(format.shape, err) < 0)
        return api_result(-1);
    return api_result(start(directory, name, &format, flags, stream, err));
}

int aortc_stream_open(const char *directory, const char *name, struct aortc_stream **stream)
{
    return api_result(start(directory, name, NULL, 0, stream, api_error()));
}

void aortc_stream_close(struct aortc_stream *stream)
{
    if (!stream)
        return;
    named_stream_close(&stream->named);
    slice_map_free(stream->slices);
    free(stream);
}

int aortc_stream_remove(const char *directory, const char *name)
{
    return api_result(stream_remove(directory, name ? name : "", api_error()));
}

enum aortc_type aortc_stream_type(const struct aortc_stream *stream)
{
    return (enum aortc_type)stream_info(stream->named.stream)->format.type;
}

size_t aortc_stream_shape(const struct aortc_stream *stream, size_t size[3])
{
    struct shape shape = reader_shape(stream->named.reader);
    memcpy(size, shape.size, sizeof shape.size);
    return shape.axes;
}

static int move_to_successor(struct aortc_stream *handle, struct error *err)
{
    const struct stream_info *old = stream_info(handle->named.stream);
    struct named_stream next = named_stream_successor(&handle->named);
    if (named_stream_open(&next, err) < 0)
        return -1;
    const struct stream_format *format = &stream_info(next.stream)->format;
    if (format->type == old->format.type && format->ring == old->format.ring &&
        shape_equal(format->shape, old->format.shape))
        return adopt(handle, &next, err);
    fail_runtime(err, "stream '%s' was re-created as %s %s; open it again", old->name,
                 element_name(format->type), shape_text(format->shape).text);
    named_stream_close(&next);
    return -1;
}

/* Looks at the file only now and then, so that a frame costs no system call. */
static int follow(struct aortc_stream *handle, struct error *err)
{
    int64_t now_ns = clock_now_ns();
    if (now_ns < handle->next_check_ns && !stream_broken(handle->named.stream))
        return 0;
    enum stream_health health = named_stream_check(&handle->named);
    /* milk removes a stream before it makes the next, so a removed file stays in use until then. */
    bool usable = health == STREAM_CURRENT ||
                  (health == STREAM_REMOVED && !stream_broken(handle->named.stream));
    if (!usable && move_to_successor(handle, err) < 0)
        return -1;
    handle->next_check_ns = now_ns + CHECK_PERIOD_NS;
    return 0;
}

static int check_frame(const struct aortc_stream *handle, const void *pixels, size_t bytes,
                       struct error *err)
{
    if (!handle || !pixels)
        return fail_input(err, "the stream's handle or the pixels are NULL");
    if (bytes != writer_frame_bytes(handle->named.writer))
        return fail_input(err, "stream '%s': a frame has %zu bytes, not %zu",
                          stream_info(handle->named.stream)->name,
                          writer_frame_bytes(handle->named.writer), bytes);
    return 0;
}

static int prepare(struct aortc_stream *handle, const void *pixels, size_t bytes, struct error *err)
{
    return check_frame(handle, pixels, bytes, err) < 0 ? -1 : follow(handle, err);
}

static struct frame acquired_at(int64_t atime_ns)
{
    return (struct frame){.atime = clock_timespec(atime_ns > 0 ? atime_ns : 0)};
}

static int set_number(struct aortc_stream *handle, uint64_t number, struct error *err)
{
    if (!handle)
        return fail_input(err, "the stream's handle is NULL");
    const struct stream_info *info = stream_info(handle->named.stream);
    if (info->format.ring)
        return fail_input(err, "stream '%s' is a ring, which numbers its own frames", info->name);
    if (number == 0 || number == stream_count(handle->named.stream))
        return fail_input(err, "stream '%s': readers would not see frame %ju as new", info->name,
                          (uintmax_t)number);
    handle->number = number;
    return 0;
}

int aortc_stream_set_number(struct aortc_stream *stream, uint64_t number)
{
    return api_result(set_number(stream, number, api_error()));
}

/* The handle keeps the number until the frame's end, because its writer may be replaced. */
static void use_number(struct aortc_stream *handle)
{
    if (handle->number)
        writer_number_frame(handle->named.writer, handle->number);
    handle->number = 0;
}

static int report_write(const struct aortc_stream *handle, uint64_t written, uint64_t *count,
                        struct error *err)
{
    if (count)
        *count = written;
    if (stream_broken(handle->named.stream))
        return fail_runtime(err, "stream '%s' was truncated, or its file system is full",
                            stream_info(handle->named.stream)->name);
    return 0;
}

int aortc_stream_write(struct aortc_stream *stream, const void *pixels, size_t bytes,
                       int64_t atime_ns, uint64_t *count)
{
    struct error *err = api_error();
    if (prepare(stream, pixels, bytes, err) < 0)
        return api_result(-1);
    struct frame origin = acquired_at(atime_ns);
    stream->next_slice = 0;
    use_number(stream);
    return api_result(
        report_write(stream, writer_write(stream->named.writer, pixels, &origin), count, err));
}

static struct slice_map *read_map(const uint16_t *map, size_t pixels, struct error *err)
{
    float *numbers = calloc(pixels, sizeof *numbers);
    if (!numbers) {
        (void)fail_memory(err);
        return NULL;
    }
    elements_convert(numbers, ELEMENT_F32, map, ELEMENT_U16, pixels);
    struct slice_map *slices = slice_map_from_numbers(numbers, pixels, err);
    free(numbers);
    return slices;
}

static int set_slices(struct aortc_stream *handle, size_t slices, const uint16_t *numbers,
                      struct error *err)
{
    if (!handle)
        return fail_input(err, "the stream's handle is NULL");
    if (writer_check_slices(handle->named.writer, err) < 0)
        return -1;
    const char *name = stream_info(handle->named.stream)->name;
    size_t pixels = shape_count(reader_shape(handle->named.reader));
    struct slice_map *map =
        numbers ? read_map(numbers, pixels, err) : slice_map_even(pixels, slices, err);
    if (!map)
        return fail_prefix(err, "stream '%s'", name);
    size_t found = map->slices;
    if (found != slices) {
        slice_map_free(map);
        return fail_input(err, "stream '%s': the map has %zu slices, not %zu", name, found, slices);
    }
    slice_map_free(handle->slices);
    handle->slices = map;
    handle->next_slice = 0;
    return 0;
}

int aortc_stream_set_slices(struct aortc_stream *stream, size_t slices, const uint16_t *map)
{
    return api_result(set_slices(stream, slices, map, api_error()));
}

static int check_slice(struct aortc_stream *handle, size_t slice, struct error *err)
{
    const char *name = stream_info(handle->named.stream)->name;
    if (!handle->slices)
        return fail_input(err, "stream '%s': call aortc_stream_set_slices() first", name);
    /*
     * The handle moves to a re-created stream only at slice 0, or the new file would lack the
     * earlier slices.
     */
    if (slice == 0)
        return follow(handle, err);
    if (slice != handle->next_slice)
        return fail_input(err, "stream '%s': slice %zu of %zu is next, counting from 0, not %zu",
                          name, handle->next_slice, handle->slices->slices, slice);
    return 0;
}

int aortc_stream_write_slice(struct aortc_stream *stream, const void *pixels, size_t bytes,
                             size_t slice, int64_t atime_ns, uint64_t *count)
{
    struct error *err = api_error();
    if (check_frame(stream, pixels, bytes, err) < 0 || check_slice(stream, slice, err) < 0)
        return api_result(-1);
    struct frame origin = acquired_at(atime_ns);
    if (slice == stream->slices->slices - 1)
        use_number(stream);
    uint64_t written =
        writer_write_slice(stream->named.writer, stream->slices, slice, pixels, &origin);
    stream->next_slice = (slice + 1) % stream->slices->slices;
    return api_result(report_write(stream, written, count, err));
}

/* Copies a new frame, if a whole one comes in time. */
static bool take_frame(struct aortc_stream *handle, int64_t until_ns, void *pixels,
                       struct aortc_frame *report)
{
    struct frame frame;
    struct stream_mark mark;
    if (reader_wait(handle->named.reader, until_ns, NULL, &frame) != READER_FRAME)
        return false;
    memcpy(pixels, frame.pixels, writer_frame_bytes(handle->named.writer));
    stream_read_begin(handle->named.stream, &mark);
    if (!reader_intact(handle->named.reader, &frame))
        return false;
    uint64_t passed = frame.count - handle->given - 1;
    uint64_t atime = (uint64_t)frame.atime.tv_sec * NS_PER_S + (uint64_t)frame.atime.tv_nsec;
    handle->given = frame.count;
    if (report)
        *report = (struct aortc_frame){frame.count, mark.origin_count,
                                       passed <= INT64_MAX ? passed : 0, (int64_t)atime};
    return true;
}

int aortc_stream_read(struct aortc_stream *stream, void *pixels, size_t bytes,
                      struct aortc_frame *frame)
{
    struct error *err = api_error();
    int64_t deadline_ns = clock_now_ns() + READ_TIMEOUT_NS + 2 * (int64_t)bytes;
    if (stream)
        stream->next_check_ns = 0;
    while (prepare(stream, pixels, bytes, err) == 0) {
        reader_start_after(stream->named.reader, stream_count(stream->named.stream) - 1);
        if (take_frame(stream, clock_now_ns() + CHECK_PERIOD_NS, pixels, frame))
            return AORTC_OK;
        if (clock_now_ns() >= deadline_ns) {
            fail_runtime(err,
                         "stream '%s' is half written: its writer is still at work, or died "
                         "in mid-write",
                         stream_info(stream->named.stream)->name);
            break;
        }
    }
    return api_result(-1);
}

/* Only a handle that waits takes one of the few semaphores. */
static void start_waiting(struct aortc_stream *handle)
{
    if (handle->waiting)
        return;
    struct reader *reader = reader_open(handle->named.stream, NULL, NULL);
    handle->waiting = true;
    if (reader) {
        reader_close(handle->named.reader);
        handle->named.reader = reader;
    }
    reader_start_after(handle->named.reader, handle->given);
}

int aortc_stream_wait(struct aortc_stream *stream, void *pixels, size_t bytes, double seconds,
                      struct aortc_frame *frame)
{
    struct error *err = api_error();
    if (isnan(seconds))
        return api_result(fail_input(err, "the time to wait is not a number"));
    int64_t deadline_ns =
        seconds < 0 || seconds > 1e9 ? INT64_MAX : clock_now_ns() + (int64_t)(seconds * 1e9);
    while (prepare(stream, pixels, bytes, err) == 0) {
        start_waiting(stream);
        int64_t until_ns =
            deadline_ns < stream->next_check_ns ? deadline_ns : stream->next_check_ns;
        if (take_frame(stream, until_ns, pixels, frame))
            return AORTC_OK;
        if (clock_now_ns() >= deadline_ns) {
            fail_runtime(err, "stream '%s': no frame within %g s",
                         stream_info(stream->named.stream)->name, seconds);
            return AORTC_TIMEOUT;
        }
    }
    return api_result(-1);
}
