#include "tools/inverse/mode_series.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/record/telemetry.h"
#include "lib/util/progress.h"
#include "tools/inverse/dense.h"

struct collection {
    struct mode_series *series;
    size_t modes, count, capacity;
    const char *column; /* that the last vector came from */
    uint64_t skew;      /* added to frame numbers, to make gaps */
};

static const char *const columns[] = {"open_loop", "reconstruct", NULL};

/* While the loop is open, the measured modes are the open-loop ones. */
static const char *column_of(const struct telemetry_record *record)
{
    bool measured = !record->fields[FIELD_CLOSED] && !telemetry_values(record, columns[0], NULL);
    return columns[measured];
}

static int grow(struct collection *collection, struct error *err)
{
    struct mode_series *series = collection->series;
    size_t capacity = max_size(2 * collection->capacity, 1024);
    uint64_t *frames = reallocarray(series->frames, capacity, sizeof *frames);
    if (!frames)
        return fail_memory(err);
    series->frames = frames;
    float *vectors =
        reallocarray(series->vectors.f32, capacity, collection->modes * sizeof *vectors);
    if (!vectors)
        return fail_memory(err);
    series->vectors.f32 = vectors;
    collection->capacity = capacity;
    return 0;
}

static int append(struct collection *collection, const struct telemetry_record *record,
                  struct error *err)
{
    const struct telemetry_file *file = record->file;
    const char *column = column_of(record);
    size_t modes;
    const float *values = telemetry_values(record, column, &modes);
    if (!values)
        return 0;
    if (file->every != 1)
        return fail_input(err, "%s holds one frame in %ld; record with record.every = 1",
                          file->path, file->every);
    if (collection->modes && modes != collection->modes)
        return fail_input(err, "%s has %zu modes, but the files before it have %zu", file->path,
                          modes, collection->modes);
    collection->modes = modes;
    if (collection->count == collection->capacity && grow(collection, err) < 0)
        return -1;
    struct mode_series *series = collection->series;
    /*
     * The two columns differ by the command that the mirror held. So a change of column makes a gap
     * in the frame numbers, and no run of frames spans both columns.
     */
    collection->skew += column != collection->column;
    collection->column = column;
    series->frames[collection->count] = (uint64_t)record->fields[FIELD_FRAME] + collection->skew;
    memcpy(series->vectors.f32 + collection->count++ * modes, values, modes * sizeof(float));
    return 0;
}

static int load_recording(struct mode_series *series, const char *path, struct error *err)
{
    struct telemetry *telemetry = telemetry_open(path, columns, err);
    if (!telemetry)
        return -1;
    struct collection collection = {.series = series};
    const struct telemetry_record *record;
    int result = 0;
    while (result == 0 && (result = telemetry_next(telemetry, &record, err)) > 0) {
        telemetry_show_progress(telemetry, "reading");
        result = append(&collection, record, err);
    }
    progress_clear();
    telemetry_close(telemetry);
    if (result < 0)
        return -1;
    if (collection.count == 0)
        return fail_input(err, "%s has no open-loop modes; add \"open_loop\" to record.stages",
                          path);
    struct array *vectors = &series->vectors;
    vectors->shape = shape_2d(collection.modes, collection.count);
    vectors->count = shape_count(vectors->shape);
    vectors->type = vectors->source_type = ELEMENT_F32;
    return array_first_nonfinite(vectors) == vectors->count
               ? 0
               : fail_input(err, "%s holds modes that are not finite", path);
}

static int load_array(struct mode_series *series, const char *location, struct error *err)
{
    if (dense_load_finite(&series->vectors, location, ELEMENT_F32, err) < 0)
        return -1;
    if (series->vectors.shape.axes == 1)
        series->vectors.shape = shape_2d(1, series->vectors.count);
    return 0;
}

int mode_series_load(struct mode_series *series, const char *location, struct error *err)
{
    *series = (struct mode_series){0};
    bool recording = !array_stream_name(location) && telemetry_is_at(location);
    if ((recording ? load_recording : load_array)(series, location, err) == 0)
        return 0;
    mode_series_free(series);
    return -1;
}

void mode_series_free(struct mode_series *series)
{
    array_free(&series->vectors);
    free(series->frames);
    series->frames = NULL;
}
