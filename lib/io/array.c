#include "lib/io/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/io/decoder.h"
#include "lib/io/file_kind.h"
#include "lib/io/image.h"
#include "lib/io/npy.h"
#include "lib/io/text_table.h"
#include "shm/writer.h"

#define LARGE_BYTES ((size_t)16 << 20)

double memory_available(void)
{
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return INFINITY;
    double bytes = INFINITY;
    char line[128];
    while (fgets(line, sizeof line, file))
        if (strncmp(line, "MemAvailable:", 13) == 0)
            bytes = 1024 * strtod(line + 13, NULL);
    fclose(file);
    return bytes;
}

/*
 * Allocates the values, and leaves them unset. A large array is first compared with the available
 * memory, because Linux overcommits: it would grant the request, and kill the process once the
 * pages are used.
 */
static int allocate(struct array *array, struct error *err)
{
    size_t bytes = array->count * element_size(array->type);
    double available = bytes < LARGE_BYTES ? INFINITY : memory_available();
    if ((double)bytes > available)
        return fail_input(err, "%s %s needs %.1f GB of memory, and %.1f GB are available",
                          element_name(array->type), shape_text(array->shape).text,
                          (double)bytes / 1e9, available / 1e9);
    size_t alignment = bytes < LARGE_BYTES ? CACHE_LINE : HUGE_PAGE;
    array->data = aligned_alloc(alignment, round_up(bytes, alignment));
    if (!array->data)
        return fail_memory(err);
    if (alignment == HUGE_PAGE)
        madvise(array->data, round_up(bytes, alignment), MADV_HUGEPAGE);
    return 0;
}

int array_create(struct array *array, struct shape shape, enum element_type type, struct error *err)
{
    *array = (struct array){0};
    if (shape_check(shape, err) < 0)
        return -1;
    if (!element_size(type))
        return fail_input(err, "an array needs an element type");
    struct array made = {shape, shape_count(shape), type, .source_type = type};
    if (allocate(&made, err) < 0)
        return -1;
    memset(made.data, 0, made.count * element_size(type));
    *array = made;
    return 0;
}

void array_free(struct array *array)
{
    free(array->data);
    *array = (struct array){0};
}

static int check_conversion(enum element_type from, enum element_type to, const char *location,
                            struct error *err)
{
    if (from == to || (element_is_real(from) && element_is_real(to)))
        return 0;
    return fail_input(err, "%s: cannot convert %s to %s", location, element_name(from),
                      element_name(to));
}

/* Gives a probed array room for its values. */
static int make_room(struct array *array, enum element_type type, const char *location,
                     struct error *err)
{
    array->type = type ? type : array->source_type;
    if (check_conversion(array->source_type, array->type, location, err) < 0)
        return -1;
    return allocate(array, err) < 0 ? fail_prefix(err, "%s", location) : 0;
}

static int copy_stream(struct array *array, const struct stream *stream, struct error *err)
{
    /*
     * Enough time for a writer to finish at 0.5 GB/s. A dead writer must not hold up the caller for
     * long.
     */
    int64_t timeout_ns = 500 * NS_PER_MS + 2 * (int64_t)stream_info(stream)->bytes;
    struct stream_mark mark;
    if (stream_copy(stream, array->data, array->type, timeout_ns, &mark, err) < 0)
        return -1;
    /* A file that is truncated within a page raises no SIGBUS, so check its length too. */
    if (stream_check(stream) == STREAM_DAMAGED)
        return fail_runtime(err, "stream '%s' %s", stream_info(stream)->name,
                            stream_health_text(STREAM_DAMAGED));
    array->stream_count = mark.count;
    return 0;
}

/*
 * With `type` NULL, load_stream() and the loaders of files give the shape and type, but read no
 * values.
 */
static int load_stream(struct array *array, const char *location, const char *directory,
                       const enum element_type *type, struct error *err)
{
    struct stream *stream = stream_open_readonly(directory, array_stream_name(location), err);
    if (!stream)
        return -1;
    const struct stream_format *format = &stream_info(stream)->format;
    *array = (struct array){format->shape,
                            shape_count(format->shape),
                            format->type,
                            .source_type = format->type,
                            .inode = stream_info(stream)->inode,
                            .stream_count = stream_count(stream)};
    int result = 0;
    if (type)
        result = make_room(array, *type, location, err) < 0 ? -1 : copy_stream(array, stream, err);
    stream_close(stream);
    return result;
}

static int load_fits(struct array *array, const struct file_location *file,
                     const enum element_type *type, struct error *err)
{
    struct fits fits;
    if (fits_open_path(&fits, file->path, err) < 0)
        return -1;
    int result = image_choose(&fits, file->hdu, err);
    if (result == 0)
        result = image_describe(&fits, array, err);
    if (result == 0 && type)
        result = image_verify(&fits, err);
    if (result == 0 && type)
        result = make_room(array, *type, file->path, err);
    if (result == 0 && type)
        result = (image_is_compressed(&fits) ? decoder_read : image_read)(&fits, array, err);
    fits_close(&fits);
    return result;
}

static int load_npy(struct array *array, const struct file_location *file,
                    const enum element_type *type, struct error *err)
{
    struct npy npy;
    if (npy_open(&npy, file->path, array, err) < 0)
        return -1;
    int result = 0;
    if (type)
        result = make_room(array, *type, file->path, err) < 0 ? -1 : npy_read(&npy, array, err);
    npy_close(&npy);
    return result;
}

static int load_text(struct array *array, const struct file_location *file,
                     const enum element_type *type, struct error *err)
{
    struct text_table table;
    if (text_table_read(&table, file->path, err) < 0)
        return -1;
    *array = (struct array){table.shape, shape_count(table.shape), ELEMENT_F64,
                            .source_type = ELEMENT_F64};
    int result = type ? make_room(array, *type, file->path, err) : 0;
    if (type && result == 0)
        elements_convert(array->data, array->type, table.values, ELEMENT_F64, array->count);
    free(table.values);
    return result;
}

static int load_file(struct array *array, const char *location, const enum element_type *type,
                     struct error *err)
{
    struct file_location file = file_location(location);
    enum file_kind kind;
    if (file_kind_of_content(file.path, &kind, err) < 0)
        return -1;
    if (kind == FILE_FITS)
        return load_fits(array, &file, type, err);
    if (file.hdu[0])
        return fail_input(err, "%s is a %s file, which holds one array; leave out [%s]", file.path,
                          kind == FILE_NPY ? ".npy" : "text", file.hdu);
    return (kind == FILE_NPY ? load_npy : load_text)(array, &file, type, err);
}

static int load(struct array *array, const char *location, const char *directory,
                const enum element_type *type, struct error *err)
{
    *array = (struct array){0};
    int result = array_stream_name(location) ? load_stream(array, location, directory, type, err)
                                             : load_file(array, location, type, err);
    if (result < 0)
        array_free(array);
    return result;
}

int array_load(struct array *array, const char *location, const char *directory,
               enum element_type type, struct error *err)
{
    return load(array, location, directory, &type, err);
}

int array_probe(struct array *array, const char *location, const char *directory, struct error *err)
{
    return load(array, location, directory, NULL, err);
}

/* The shape without its axes of length 1. */
static struct shape squeezed(struct shape shape)
{
    struct shape kept = {0, {1, 1, 1}};
    for (size_t axis = 0; axis < shape.axes; axis++)
        if (shape.size[axis] > 1)
            kept.size[kept.axes++] = shape.size[axis];
    return kept;
}

static int check_fit(const struct stream_info *info, struct shape shape, struct error *err)
{
    struct shape have = squeezed(info->format.shape), want = squeezed(shape);
    if (have.axes <= 1 || want.axes <= 1 || shape_equal(have, want))
        return 0;
    return fail_input(err,
                      "stream '%s' exists with the size %s, not %s; remove it or choose "
                      "another name",
                      info->name, shape_text(info->format.shape).text, shape_text(shape).text);
}

/*
 * Refuses to replace a stream through which a mirror is being driven. The loop would attach to the
 * new stream, and find there a command that it never gave.
 */
static int check_replaceable(const char *directory, const char *name, struct error *err)
{
    struct stream *old = stream_open(directory, name, NULL);
    int result = old ? stream_lock(old, STREAM_LOCK_DRIVER, err) : 0;
    stream_close(old);
    return result;
}

struct stream *array_open_output(const struct stream_options *options, const char *name,
                                 enum element_type type, struct shape shape, bool replace,
                                 struct error *err)
{
    if (replace && check_replaceable(options ? options->directory : NULL, name, err) < 0)
        return NULL;
    struct stream_format format = {type, shape, .keywords = STREAM_CACAO_KEYWORDS};
    struct stream *stream = (replace ? stream_create : stream_attach)(options, name, &format, err);
    if (stream && check_fit(stream_info(stream), shape, err) == 0 &&
        stream_lock(stream, STREAM_LOCK_DRIVER, err) == 0)
        return stream;
    stream_close(stream);
    return NULL;
}

static int save_stream(const struct array *array, const char *name, enum element_type type,
                       const struct array_saving *saving, struct error *err)
{
    struct stream *stream =
        array_open_output(saving->streams, name, type, array->shape, saving->replace, err);
    struct writer *writer = stream ? writer_open(stream, err) : NULL;
    int result = writer ? 0 : -1;
    if (writer) {
        elements_convert(writer_begin(writer), type, array->data, array->type, array->count);
        writer_commit(writer, NULL);
        if (stream_broken(stream))
            result =
                fail_runtime(err, "stream '%s' was truncated, or its file system is full", name);
    }
    writer_close(writer);
    stream_close(stream);
    return result;
}

int array_save(const struct array *array, const char *location, const struct array_saving *saving,
               struct error *err)
{
    static const struct array_saving defaults;
    saving = saving ? saving : &defaults;
    enum element_type type = saving->type ? saving->type : array->type;
    if (check_conversion(array->type, type, location, err) < 0)
        return -1;
    if (array_stream_name(location))
        return save_stream(array, array_stream_name(location), type, saving, err);
    if (file_kind_of_name(location) == FILE_NPY)
        return npy_save(array, type, location, err);
    struct fits fits;
    if (fits_create_path(&fits, location, err) < 0)
        return -1;
    if (image_write(&fits, array, type, saving->keywords, saving->keyword_count, err) == 0)
        return fits_commit(&fits, err);
    fits_close(&fits);
    return -1;
}

uint64_t array_checksum(const struct array *array)
{
    return XXH3_64bits(array->data, array->count * element_size(array->type));
}

size_t array_first_nonfinite(const struct array *array)
{
    for (size_t i = 0; array->type == ELEMENT_F32 && i < array->count; i++)
        if (!isfinite(array->f32[i]))
            return i;
    for (size_t i = 0; array->type == ELEMENT_F64 && i < array->count; i++)
        if (!isfinite(array->f64[i]))
            return i;
    return array->count;
}
