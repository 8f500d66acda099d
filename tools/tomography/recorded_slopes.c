#include "tools/tomography/recorded_slopes.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/control/history.h"
#include "lib/control/integrator.h"
#include "lib/record/load_generation.h"
#include "lib/util/progress.h"
#include "tools/inverse/dense.h"

/* So many frames are taken in one matrix product. */
enum { BATCH = 256 };

struct slope_reading {
    const struct optics *optics;
    struct slope_choice choice;
    struct block covariance;
    struct array response;         /* float64 [chosen slopes, modes] */
    struct array slopes, commands; /* float64, with a column for each frame of the batch */
    double *sums;
    size_t batched, frames;

    char columns[SENSORS_MAX][VECTOR_NAME_SIZE]; /* that hold each sensor's slopes */
    double delay;
    struct history history; /* of the commands */
    size_t known;           /* how many of the newest commands are those of a closed loop */
    bool has_closed;
};

static bool find_column(struct slope_reading *reading, const struct telemetry_file *file,
                        const struct settings *settings, size_t sensor)
{
    const char *name = settings->sensor_names[sensor];
    bool centroids = *(const bool *)settings_of_part(settings, "centroid", sensor);
    bool calibrates = *(const bool *)settings_of_part(settings, "calibrate", sensor);
    snprintf(reading->columns[sensor], VECTOR_NAME_SIZE, "%s%s%s", name, *name ? "_" : "",
             centroids    ? "centroid"
             : calibrates ? "calibrate"
                          : "input");
    int column = columns_find(&file->columns, reading->columns[sensor]);
    return column >= 0 && column_type(&file->columns, (size_t)column) == ELEMENT_F32;
}

static int take_settings(struct slope_reading *reading, const struct telemetry_file *file,
                         const struct settings *settings, struct error *err)
{
    if (settings->sensor_count != reading->optics->geometry->sensor_count)
        return fail_input(err, "the loop had %zu sensors, and the geometry has %zu",
                          settings->sensor_count, reading->optics->geometry->sensor_count);
    for (size_t s = 0; s < settings->sensor_count; s++)
        if (!find_column(reading, file, settings, s))
            return fail_input(err,
                              "it has no slopes in a column %s; record with record.stages = "
                              "[\"centroid\", \"control\"]",
                              reading->columns[s]);
    double delay = PART_SETTINGS(settings, control)->delay;
    if (reading->history.depth && (delay == reading->delay || isnan(delay)))
        return 0;
    reading->delay = delay;
    reading->known = 0;
    history_release(&reading->history);
    return history_init(&reading->history, reading->optics->modes,
                        isnan(delay) ? 1 : (size_t)delay + 2, err);
}

/* Frames may have been dropped before a file, so the commands before it are not known. */
static int begin_file(struct slope_reading *reading, const struct telemetry_file *file,
                      struct error *err)
{
    struct settings *settings = recorded_settings(file, err);
    int result = settings ? take_settings(reading, file, settings, err) : -1;
    settings_free(settings);
    reading->known = 0;
    return result;
}

static void add_batch(struct slope_reading *reading)
{
    int count = (int)reading->choice.count, modes = (int)reading->optics->modes;
    int frames = (int)reading->batched;
    double *slopes = reading->slopes.f64;
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, count, frames, modes, -1,
                reading->response.f64, count, reading->commands.f64, modes, 1, slopes, count);
    cblas_dsyrk(CblasColMajor, CblasLower, CblasNoTrans, count, frames, 1, slopes, count,
                reading->frames > 0, reading->covariance.data, (int)reading->covariance.stride);
    for (size_t i = 0; i < reading->batched * reading->choice.count; i++)
        reading->sums[i % reading->choice.count] += slopes[i];
    reading->frames += reading->batched;
    reading->batched = 0;
}

static int take_slopes(struct slope_reading *reading, const struct telemetry_record *record,
                       struct error *err)
{
    const struct optics *optics = reading->optics;
    double *slopes = reading->slopes.f64 + reading->batched * reading->choice.count;
    for (size_t s = 0, i = 0; s < optics->geometry->sensor_count; s++) {
        size_t count = 0, first = optics->first_slope[s], end = optics->first_slope[s + 1];
        const float *values = telemetry_values(record, reading->columns[s], &count);
        if (!values || count != end - first)
            return fail_input(err, "%s has %zu slopes, and %s of the geometry has %zu",
                              reading->columns[s], count, optics->sensors[s].sensor->group.path,
                              end - first);
        for (; i < reading->choice.count && reading->choice.places[i] < end; i++)
            slopes[i] = values[reading->choice.places[i] - first];
    }
    double *command = reading->commands.f64 + reading->batched * optics->modes;
    size_t whole = reading->has_closed ? (size_t)reading->delay : 0;
    double part = reading->has_closed ? reading->delay - (double)whole : 0;
    for (size_t k = 0; k < optics->modes; k++)
        command[k] = reading->has_closed ? (1 - part) * history_at(&reading->history, whole)[k] +
                                               part * history_at(&reading->history, whole + 1)[k]
                                         : 0;
    if (++reading->batched == BATCH)
        add_batch(reading);
    return 0;
}

/* What an open loop's mirrors hold is not recorded, so its frames cannot join a closed loop's. */
static int take_command(struct slope_reading *reading, const struct telemetry_record *record,
                        struct error *err)
{
    size_t count = 0, modes = reading->optics->modes;
    const float *command = telemetry_values(record, "control", &count);
    if (!command || record->file->every > 1)
        return fail_input(err, "it lacks commands; record \"control\", with record.every = 1");
    if (count != modes)
        return fail_input(err, "the loop had %zu modes, and the geometry has %zu", count, modes);
    if (isnan(reading->delay))
        return fail_input(err, "the loop had no control.delay, so the command that each frame saw "
                               "is not known");
    if (!reading->has_closed) {
        reading->frames = reading->batched = 0;
        memset(reading->sums, 0, reading->choice.count * sizeof(double));
    }
    reading->has_closed = true;
    memcpy(history_draft(&reading->history), command, modes * sizeof *command);
    history_push(&reading->history);
    reading->known++;
    return 0;
}

static int take_record(struct slope_reading *reading, const struct telemetry_record *record,
                       struct error *err)
{
    bool closed = record->fields[FIELD_CLOSED],
         good = record->fields[FIELD_VERDICT] == VERDICT_GOOD;
    if (record->begins && begin_file(reading, record->file, err) < 0)
        return -1;
    history_repeat(&reading->history, (uint64_t)record->fields[FIELD_MISSED] + !good);
    if (!closed)
        reading->known = 0;
    if (good && closed && take_command(reading, record, err) < 0)
        return -1;
    bool usable = closed ? reading->known >= reading->history.depth : !reading->has_closed;
    return good && usable ? take_slopes(reading, record, err) : 0;
}

static int read_all(struct slope_reading *reading, const char *recording, struct error *err)
{
    struct telemetry *telemetry = telemetry_open(recording, NULL, err);
    if (!telemetry)
        return -1;
    const struct telemetry_record *record;
    int result;
    while ((result = telemetry_next(telemetry, &record, err)) > 0) {
        telemetry_show_progress(telemetry, "profile");
        if (take_record(reading, record, err) < 0) {
            result = fail_prefix(err, "%s", recording);
            break;
        }
    }
    progress_clear();
    telemetry_close(telemetry);
    if (result == 0 && reading->batched > 0)
        add_batch(reading);
    return result;
}

static int allocate(struct slope_reading *reading, const struct array *response, struct error *err)
{
    size_t count = reading->choice.count, modes = reading->optics->modes;
    if (array_create(&reading->response, shape_2d(count, modes), ELEMENT_F64, err) < 0 ||
        array_create(&reading->slopes, shape_2d(count, BATCH), ELEMENT_F64, err) < 0 ||
        array_create(&reading->commands, shape_2d(modes, BATCH), ELEMENT_F64, err) < 0)
        return -1;
    for (size_t k = 0; k < modes; k++)
        for (size_t i = 0; i < count; i++)
            reading->response.f64[k * count + i] =
                real_get(response->data, dense_is_single(response),
                         k * reading->optics->slopes + reading->choice.places[i]);
    reading->sums = calloc(count, sizeof(double));
    return reading->sums ? 0 : fail_memory(err);
}

int recorded_covariance(const char *recording, const struct optics *optics,
                        const struct array *response, struct slope_choice choice,
                        struct block covariance, size_t *frames, struct error *err)
{
    struct slope_reading reading = {optics, choice, .covariance = covariance};
    int result = allocate(&reading, response, err) < 0 ? -1 : read_all(&reading, recording, err);
    double count = (double)(*frames = reading.frames);
    for (size_t j = 0; result == 0 && count > 0 && j < choice.count; j++)
        for (size_t i = j; i < choice.count; i++)
            dense_column(covariance, j)[i] =
                (dense_column(covariance, j)[i] - reading.sums[i] * reading.sums[j] / count) /
                count;
    array_free(&reading.response);
    array_free(&reading.slopes);
    array_free(&reading.commands);
    history_release(&reading.history);
    free(reading.sums);
    return result;
}
