#include "shm/file_format.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

enum { USUAL_SEMAPHORES = 10, USUAL_TRACES = 10 };

/* Two of milk's build options make its stream files longer by these numbers of bytes. */
enum { DAO_EXTRA = 4112, WRITE_HISTORY_EXTRA = 3216 };

static int check_version(const char *version, struct error *err)
{
    if (strcmp(version, "2.00") == 0 || strcmp(version, "2.01") == 0)
        return 0;
    size_t length = strspn(version, "0123456789.");
    if (length < 3 || version[length] || version[1] != '.')
        return fail_input(err, "not a milk stream: it does not start with a version");
    return fail_input(err, "format version %s is not supported, only 2.00 and 2.01%s", version,
                      version[0] < '2' ? "; create it with a newer milk" : "");
}

static int read_format(const struct milk_header *header, struct stream_file *file,
                       struct error *err)
{
    struct stream_format *format = &file->format;
    format->shape = (struct shape){header->naxis, {1, 1, 1}};
    for (size_t axis = 0; axis < min_size(header->naxis, SHAPE_MAX_AXES); axis++)
        format->shape.size[axis] = header->size[axis];
    if (shape_check(format->shape, err) < 0)
        return -1;
    format->type = (enum element_type)header->datatype;
    if (!element_size(format->type))
        return fail_input(err, "unknown element type %d", header->datatype);
    format->keywords = header->nb_kw;
    format->history = header->cb_size;
    format->ring = (header->imagetype & 0xf) == 1 && header->naxis == 3;
    file->pixel_bytes = shape_count(format->shape) * element_size(format->type);
    file->semaphores = header->sem;
    file->traces = header->nb_proctrace;
    file->slice_arrays = (header->imagetype & 0xf000f) == IMAGE_TIME_RING && header->naxis == 3;
    if (file->semaphores > FILE_MAX_SEMAPHORES || file->traces > FILE_MAX_TRACES)
        return fail_input(err, "%zu semaphores and %zu trace records; the limits are %d and %d",
                          file->semaphores, file->traces, FILE_MAX_SEMAPHORES, FILE_MAX_TRACES);
    if (format->history >= FILE_MAX_BYTES / file->pixel_bytes)
        return fail_input(err, "a history of %zu frames is beyond the limit of 1 TiB",
                          format->history);
    return 0;
}

/* Fills in the offsets, and returns the length that the file would have without padding. */
static size_t place_sections(struct stream_file *file)
{
    size_t slices = file->slice_arrays ? file->format.shape.size[2] : 0;
    size_t table = sizeof(int32_t) * file->semaphores;
    const size_t length[SECTION_END] = {
        [SECTION_PIXELS] = file->pixel_bytes,
        [SECTION_KEYWORDS] = sizeof(struct milk_keyword) * file->format.keywords,
        [SECTION_SEMAPHORES] = sizeof(sem_t) * file->semaphores,
        [SECTION_LOG_SEMAPHORE] = sizeof(sem_t),
        [SECTION_READER_PIDS] = table,
        [SECTION_WRITER_PIDS] = table,
        [SECTION_SEMAPHORE_CONTROL] = table,
        [SECTION_SEMAPHORE_STATUS] = table,
        [SECTION_TRACE] = sizeof(struct milk_trace) * file->traces,
        [SECTION_SLICE_ATIMES] = sizeof(struct milk_time) * slices,
        [SECTION_SLICE_WRITETIMES] = sizeof(struct milk_time) * slices,
        [SECTION_SLICE_COUNTS] = sizeof(uint64_t) * slices,
        [SECTION_HISTORY_RECORDS] = sizeof(struct milk_history) * file->format.history,
        [SECTION_HISTORY_PIXELS] = file->pixel_bytes * file->format.history,
    };
    size_t unpadded = file->offset[0] = sizeof(struct milk_header);
    for (size_t section = 0; section < SECTION_END; section++) {
        file->offset[section + 1] = file->offset[section] + round_up(length[section], 8);
        unpadded += length[section];
    }
    return unpadded;
}

/* The variants of 2.00 all carry the same version, and only their length tells them apart. */
static int check_length(struct stream_file *file, uint64_t file_size, struct error *err)
{
    size_t unpadded = place_sections(file), expected = file->offset[SECTION_END];
    if (file_size == expected)
        return 0;
    const char *variant = file_size == unpadded                         ? "unpadded (mid-2023)"
                          : file_size == expected + DAO_EXTRA           ? "DAO"
                          : file_size == expected + WRITE_HISTORY_EXTRA ? "write-history"
                                                                        : NULL;
    if (variant)
        return fail_input(err,
                          "the %s layout of 2.00 is not supported; create it with a current, "
                          "standard build of milk",
                          variant);
    return fail_input(err, "the file is %s: it has %" PRIu64 " bytes, and its header implies %zu",
                      file_size < expected ? "truncated" : "too long", file_size, expected);
}

static int check_consistency(const struct milk_header *header, const struct stream_file *file,
                             struct error *err)
{
    const char *fault = NULL;
    if (!header->name[0])
        fault = "the name is empty";
    else if (header->location < -1 || header->shared > 1)
        fault = "location or shared is out of range";
    else if ((header->imagetype & 0xf0001) == 1 && header->naxis != 3)
        fault = "a ring needs three axes";
    else if (header->nelement != shape_count(file->format.shape))
        fault = "nelement does not match the size";
    else if (header->imdatamemsize != file->pixel_bytes)
        fault = "imdatamemsize does not match the size and type";
    return fault ? fail_input(err, "damaged header: %s", fault) : 0;
}

int stream_file_parse(const void *bytes, size_t size, uint64_t file_size, struct stream_file *file,
                      struct error *err)
{
    struct milk_header header;
    if (size < sizeof header)
        return fail_input(err, "the file is truncated or not a milk stream: it has only %zu bytes",
                          size);
    memcpy(&header, bytes, sizeof header);
    *file = (struct stream_file){0};
    memcpy(file->version, header.version, sizeof file->version - 1);
    if (!file->version[0])
        return fail_input(err, "its header has no version yet: it is still being created");
    if (check_version(file->version, err) < 0)
        return -1;
    if (header.location >= 0)
        return fail_input(err,
                          "its pixels are in the memory of GPU %d, which is not supported; "
                          "create it in host memory",
                          header.location);
    if (read_format(&header, file, err) < 0)
        return fail_prefix(err, "damaged header");
    if (check_length(file, file_size, err) < 0)
        return -1;
    return check_consistency(&header, file, err);
}

int stream_file_plan(const struct stream_format *format, const char *version,
                     struct milk_header *header, struct stream_file *file, struct error *err)
{
    if (strcmp(version, "2.00") != 0 && strcmp(version, "2.01") != 0)
        return fail_input(err, "version '%s' is neither 2.00 nor 2.01", version);
    if (shape_check(format->shape, err) < 0)
        return -1;
    if (!element_size(format->type))
        return fail_input(err, "unknown element type %d", (int)format->type);
    if (format->keywords > UINT16_MAX || format->history > UINT32_MAX)
        return fail_input(err, "the limits are 65535 keyword slots and 2^32 frames of history");
    if (format->ring && format->shape.axes != 3)
        return fail_input(err, "a ring needs three axes, and %s has %zu",
                          shape_text(format->shape).text, format->shape.axes);
    memset(header, 0, sizeof *header);
    *file = (struct stream_file){0};
    snprintf(header->version, sizeof header->version, "%s", version);
    snprintf(file->version, sizeof file->version, "%s", version);
    header->naxis = (uint8_t)format->shape.axes;
    for (size_t axis = 0; axis < format->shape.axes; axis++)
        header->size[axis] = (uint32_t)format->shape.size[axis];
    header->nelement = shape_count(format->shape);
    header->datatype = (uint8_t)format->type;
    header->imagetype = format->ring ? IMAGE_TIME_RING : IMAGE_PLAIN;
    header->shared = 1;
    header->location = -1;
    header->sem = USUAL_SEMAPHORES;
    header->nb_proctrace = USUAL_TRACES;
    header->nb_kw = (uint16_t)format->keywords;
    header->cb_size = (uint32_t)format->history;
    header->imdatamemsize = header->nelement * element_size(format->type);
    if (read_format(header, file, err) < 0)
        return -1;
    place_sections(file);
    return 0;
}
