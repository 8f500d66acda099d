#include "tools/mi/input.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/io/array.h"
#include "lib/record/telemetry.h"
#include "lib/util/progress.h"

enum { SIDE_VARIABLES_MAX = 256 };
/* The largest value that is taken, so that no difference of two values can overflow. */
#define VALUE_MAX 1e300

struct picks {
    size_t count;
    size_t index[2 * SIDE_VARIABLES_MAX]; /* those of X first */
};

static bool parse_index(const char **text, size_t *index)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    *index = strtoul(*text, &end, 10);
    *text = end;
    return true;
}

/* Appends a list such as "0,1,4:8", and returns its length. */
static long parse_side(const char *list, char side, size_t available, struct picks *picks,
                       struct error *err)
{
    size_t count = 0;
    for (const char *at = list;; at++) {
        size_t first = 0, end = 0;
        bool valid = parse_index(&at, &first), range = valid && *at == ':';
        at += range;
        if (!valid || (range && (!parse_index(&at, &end) || end <= first)) || (*at && *at != ','))
            return fail_input(err, "--%c: '%s' is not a list such as 0,1,4:8", side, list);
        size_t last = range ? end - 1 : first;
        if (last >= available)
            return fail_input(err, "--%c: there is no variable %zu; the last is %zu", side, last,
                              available - 1);
        if (count + (last - first) >= SIDE_VARIABLES_MAX)
            return fail_input(err, "--%c: more than %d variables", side, SIDE_VARIABLES_MAX);
        for (size_t index = first; index <= last; index++, count++)
            picks->index[picks->count++] = index;
        if (!*at)
            return (long)count;
    }
}

static int parse_sides(struct mi_series *series, const struct mi_selection *selection,
                       const size_t variables[2], struct picks *picks, struct error *err)
{
    long x_count = parse_side(selection->variables[0], 'x', variables[0], picks, err);
    long y_count =
        x_count < 0 ? -1 : parse_side(selection->variables[1], 'y', variables[1], picks, err);
    series->x_count = (size_t)x_count;
    series->y_count = (size_t)y_count;
    return y_count < 0 ? -1 : 0;
}

/* Sizes the series for the selection, out of the `length` that there is. */
static int start_series(struct mi_series *series, const struct mi_selection *selection,
                        size_t length, struct error *err)
{
    if (selection->first >= length)
        return fail_input(err, "there are %zu samples, so none from %zu on", length,
                          selection->first);
    series->length =
        min_size(length - selection->first, selection->count ? selection->count : SIZE_MAX);
    series->values = calloc(series->length, (series->x_count + series->y_count) * sizeof(double));
    return series->values ? 0 : fail_memory(err);
}

static int check_values(const struct mi_series *series, const struct picks *picks, size_t first,
                        struct error *err)
{
    for (size_t v = 0; v < picks->count; v++)
        for (size_t i = 0; i < series->length; i++)
            if (!(fabs(series->values[v * series->length + i]) <= VALUE_MAX))
                return fail_input(err, "variable %zu is %g at sample %zu", picks->index[v],
                                  series->values[v * series->length + i], first + i);
    return 0;
}

static int pick_from_array(struct mi_series *series, const struct array *array,
                           const struct mi_selection *selection, struct picks *picks,
                           struct error *err)
{
    if (selection->stages[0] || selection->stages[1])
        return fail_input(err, "it is an array, and only a recording has stages");
    size_t length = array->shape.size[selection->time_last ? array->shape.axes - 1 : 0];
    size_t variables = array->count / length;
    if (parse_sides(series, selection, (size_t[]){variables, variables}, picks, err) < 0 ||
        start_series(series, selection, length, err) < 0)
        return -1;
    size_t time_stride = selection->time_last ? variables : 1;
    size_t variable_stride = selection->time_last ? 1 : length;
    for (size_t v = 0; v < picks->count; v++)
        for (size_t i = 0; i < series->length; i++)
            series->values[v * series->length + i] =
                array
                    ->f64[picks->index[v] * variable_stride + (selection->first + i) * time_stride];
    return check_values(series, picks, selection->first, err);
}

/* The selected records of a recording, whose number is not known until its end. */
struct gathering {
    const char *columns[3]; /* ends with NULL */
    size_t seen, count, capacity;
    double *values; /* [sample][variable] */
    int64_t frame, time;
};

static int make_room(struct gathering *gathering, struct mi_series *series, size_t variables,
                     struct error *err)
{
    if (gathering->count < gathering->capacity)
        return 0;
    gathering->capacity = 2 * gathering->capacity + 1024;
    double *values =
        reallocarray(gathering->values, gathering->capacity, variables * sizeof(double));
    if (values)
        gathering->values = values;
    int64_t *times = reallocarray(series->times, gathering->capacity, sizeof(int64_t));
    if (times)
        series->times = times;
    return values && times ? 0 : fail_memory(err);
}

/*
 * Time follows the frame number. Where the camera started counting anew, time leaps by more than
 * any lag, so that no pair spans the restart.
 */
static void advance_time(struct gathering *gathering, int64_t frame)
{
    uint64_t gap = (uint64_t)frame - (uint64_t)gathering->frame, leap = 2ULL * MI_LENGTH_MAX;
    gathering->time += (int64_t)(gap > 0 && gap < leap ? gap : leap);
    gathering->frame = frame;
}

static int gather(struct gathering *gathering, struct mi_series *series,
                  const struct telemetry_record *record, const struct mi_selection *selection,
                  struct picks *picks, struct error *err)
{
    const struct columns *columns = &record->file->columns;
    size_t places[2], lengths[2];
    for (size_t side = 0; side < 2; side++) {
        places[side] = (size_t)columns_find(columns, gathering->columns[side]);
        lengths[side] = shape_count(columns->items[places[side]].shape);
    }
    if (picks->count == 0 && parse_sides(series, selection, lengths, picks, err) < 0)
        return -1;
    if (gathering->seen++ < selection->first)
        return 0;
    if (make_room(gathering, series, picks->count, err) < 0)
        return -1;
    for (size_t v = 0; v < picks->count; v++) {
        size_t side = v >= series->x_count, index = picks->index[v];
        enum element_type type = column_type(columns, places[side]);
        if (index >= lengths[side])
            return fail_input(err, "%s has no variable %zu", record->file->path, index);
        const char *values = record->values[places[side]];
        elements_convert(&gathering->values[gathering->count * picks->count + v], ELEMENT_F64,
                         values + index * element_size(type), type, 1);
    }
    advance_time(gathering, record->fields[FIELD_FRAME]);
    series->times[gathering->count++] = gathering->time;
    return 0;
}

static int gather_all(struct gathering *gathering, struct mi_series *series, const char *path,
                      const struct mi_selection *selection, struct picks *picks, struct error *err)
{
    const char *x = gathering->columns[0], *y = gathering->columns[1];
    struct telemetry *telemetry = telemetry_open(path, gathering->columns, err);
    const struct telemetry_record *record;
    int status = telemetry ? 1 : -1;
    while (status > 0 && (selection->count == 0 || gathering->count < selection->count)) {
        status = telemetry_next(telemetry, &record, err);
        if (status > 0 && telemetry_values(record, x, NULL) && telemetry_values(record, y, NULL) &&
            record->fields[FIELD_VERDICT] == 0 &&
            gather(gathering, series, record, selection, picks, err) < 0)
            status = -1;
        telemetry_show_progress(telemetry, "reading");
    }
    progress_clear();
    telemetry_close(telemetry);
    if (status >= 0 && gathering->seen == 0)
        return fail_input(err, "%s: no frame has both %s and %s; see record.stages", path, x, y);
    return status < 0 ? -1 : 0;
}

static int pick_from_recording(struct mi_series *series, const char *path,
                               const struct mi_selection *selection, struct picks *picks,
                               struct error *err)
{
    struct gathering gathering = {.columns = {NULL}};
    for (size_t side = 0; side < 2; side++) {
        gathering.columns[side] = selection->stages[side] ? selection->stages[side] : "reconstruct";
        if (column_check_stage(gathering.columns[side], err) < 0)
            return -1;
    }
    int result = gather_all(&gathering, series, path, selection, picks, err);
    if (result == 0)
        result = start_series(series, selection, gathering.seen, err);
    for (size_t i = 0; result == 0 && i < gathering.count; i++)
        for (size_t v = 0; v < picks->count; v++)
            series->values[v * series->length + i] = gathering.values[i * picks->count + v];
    free(gathering.values);
    return result < 0 ? -1 : check_values(series, picks, selection->first, err);
}

int mi_series_load(struct mi_series *series, const char *location,
                   const struct mi_selection *selection, struct error *err)
{
    *series = (struct mi_series){0};
    struct picks picks = {0};
    if (!array_stream_name(location) && telemetry_is_at(location))
        return pick_from_recording(series, location, selection, &picks, err);
    struct array array;
    if (array_load(&array, location, NULL, ELEMENT_F64, err) < 0)
        return -1;
    int result = pick_from_array(series, &array, selection, &picks, err);
    array_free(&array);
    return result < 0 ? fail_prefix(err, "%s", location) : 0;
}

void mi_series_release(struct mi_series *series)
{
    free(series->values);
    free(series->times);
}
