/* The input is the length of the file in 8 bytes, and then its start. */
#include <stdlib.h>
#include <string.h>

#include "shm/file_format.h"
#include "tests/fuzz/fuzz.h"

static void require(bool promise)
{
    if (!promise)
        abort();
}

static bool holds(const struct stream_file *file, enum section section, size_t count, size_t size)
{
    return count <= (file->offset[section + 1] - file->offset[section]) / size;
}

/* Whatever the readers and writers will touch must lie inside the file. */
static void check(const struct stream_file *file, uint64_t file_size)
{
    const struct stream_format *format = &file->format;
    size_t slices = file->slice_arrays ? format->shape.size[2] : 0;
    require(file->offset[0] == 384 && file->offset[SECTION_END] == file_size);
    for (size_t section = 0; section < SECTION_END; section++)
        require(file->offset[section] % 8 == 0 &&
                file->offset[section] <= file->offset[section + 1]);
    require(shape_check(format->shape, NULL) == 0 && (!format->ring || format->shape.axes == 3));
    require(holds(file, SECTION_PIXELS, shape_count(format->shape), element_size(format->type)));
    require(holds(file, SECTION_KEYWORDS, format->keywords, 128));
    require(holds(file, SECTION_SEMAPHORES, file->semaphores, 32));
    require(holds(file, SECTION_READER_PIDS, file->semaphores, 4));
    require(holds(file, SECTION_WRITER_PIDS, file->semaphores, 4));
    require(holds(file, SECTION_TRACE, file->traces, 64));
    require(holds(file, SECTION_SLICE_ATIMES, slices, 16));
    require(holds(file, SECTION_SLICE_COUNTS, slices, 8));
    require(holds(file, SECTION_HISTORY_RECORDS, format->history, 48));
    require(holds(file, SECTION_HISTORY_PIXELS, format->history, file->pixel_bytes));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint64_t file_size;
    if (size < sizeof file_size)
        return 0;
    memcpy(&file_size, data, sizeof file_size);
    struct stream_file file;
    struct error err = {0};
    if (stream_file_parse(data + sizeof file_size, size - sizeof file_size, file_size, &file,
                          &err) < 0)
        require(err.kind == ERROR_INPUT && err.text[0] && !strchr(err.text, '\n'));
    else
        check(&file, file_size);
    return 0;
}
