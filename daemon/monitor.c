#include "daemon/monitor.h"

#include <errno.h>
#include <math.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/card_watch.h"
#include "daemon/news.h"
#include "daemon/stream_version.h"
#include "lib/status/status.h"
#include "lib/util/log.h"

static const int64_t PERIOD_NS = 25 * NS_PER_MS, REPORT_WAIT_NS = 30 * NS_PER_MS;
static const int64_t RATE_SPAN_NS = 500 * NS_PER_MS;

/* A sensor's period is measured over at least so many of its frames. */
enum { PERIOD_FRAMES = 8 };

/* How a sensor that is on a card shows among the devices. */
struct sensor_line {
    size_t stage, rows;
    const struct device *told; /* the card whose loss has been told */
};

struct monitor {
    pthread_t thread;
    sem_t ending;
    atomic_bool hurried;
    _Atomic int64_t answered_ns; /* when the real-time thread last did */

    pthread_mutex_t mutex; /* for all that follows */
    struct status_writer *writer;
    struct status status;
    struct loop *loop;
    struct recorder *recorder;
    size_t parts[PARTS_MAX];                              /* behind each of the status's stages */
    const struct split *splits[PARTS_MAX][PART_JOBS_MAX]; /* of their jobs, or NULL */
    bool lost[PARTS_MAX][PART_JOBS_MAX][DEVICES_MAX];     /* their bands whose loss has been told */
    size_t sensor_parts[SENSORS_MAX + 1]; /* where each sensor's begin, and the last one's end */
    size_t mirror_parts[MIRRORS_MAX];
    const struct device_pool *pool;
    struct sensor_line sensor_lines[SENSORS_MAX];
    struct news news;
    struct loop_report report;
    struct error obstacles[OBSTACLES];
    int64_t rate_since_ns;
    uint64_t rate_frames;
    struct sensor_period {
        uint64_t sets, frames; /* the counts at which the next measurement began */
        double period;
    } periods[SENSORS_MAX];
};

static void write_trouble(char *text, size_t size, struct trouble trouble)
{
    if (trouble.frames)
        snprintf(text, size, "the mirror is holding: frame after frame is passed over because %s",
                 verdict_text(trouble.frames));
    else if (trouble.nearing == OPEN_SATURATION)
        snprintf(text, size, "saturated: many of the modes or actuators are at their limit");
    else
        snprintf(text, size, "%s", open_reason_text(trouble.nearing));
}

static void fill_sensor(struct monitor *monitor, size_t index, const struct loop_report *report)
{
    struct sensor_status *sensor = &monitor->status.sensors[index];
    const struct sensor_report *counts = &report->sensors[index];
    sensor->flowing = counts->flowing;
    sensor->frames = counts->frames;
    sensor->missed = counts->missed;
    sensor->rejected = report->rejected_for[index];
    sensor->overrun = counts->losses.overrun;
    sensor->abandoned = counts->losses.abandoned;
    sensor->misnumbered = counts->losses.misnumbered;
    sensor->flux = NAN;
    sensor->empty_subapertures = 0;
    sensor->time_us = 0;
    for (size_t part = monitor->sensor_parts[index]; part < monitor->sensor_parts[index + 1];
         part++) {
        if (isnan(sensor->flux))
            sensor->flux = report->readings.parts[part].flux;
        sensor->empty_subapertures += report->readings.parts[part].empty_subapertures;
        sensor->time_us += report->readings.time_us[part];
    }
}

static void fill_units(struct monitor *monitor, const struct loop_report *report)
{
    struct status *status = &monitor->status;
    for (size_t i = 0; i < status->sensor_count; i++)
        fill_sensor(monitor, i, report);
    status->flux = status->sensors[0].flux;
    for (size_t i = 0; i < status->mirror_count; i++) {
        status->mirrors[i].clipped = report->readings.parts[monitor->mirror_parts[i]].clipped;
        status->mirrors[i].time_us = report->readings.time_us[monitor->mirror_parts[i]];
    }
}

static void fill_counts(struct monitor *monitor, const struct loop_report *report)
{
    struct status *status = &monitor->status;
    status->closed = report->readings.open == OPEN_NOT;
    if (status->controlled)
        news_write_reason(status->open_reason, sizeof status->open_reason, report->readings.open,
                          report);
    status->generation = report->generation;
    status->frames = report->frames;
    status->missed = report->missed;
    status->rejected = report->rejected;
    status->held = report->held;
    status->fallen_back = report->fallen_back;
    status->locked = report->readings.locked;
    write_trouble(status->trouble, sizeof status->trouble, report->readings.trouble);
    status->saturated_frames = report->readings.limited_frames;
    status->saturated_modes = status->saturations = status->clipped = status->empty_subapertures =
        0;
    for (const struct part_readings *part = report->readings.parts;
         part < report->readings.parts + PARTS_MAX; part++) {
        status->saturated_modes += part->saturated_modes;
        status->saturations += part->saturations;
        status->clipped += part->clipped;
        status->empty_subapertures += part->empty_subapertures;
    }
    for (size_t i = 0; i < status->stage_count; i++)
        status->stages[i].time_us = report->readings.time_us[monitor->parts[i]];
    status_set_residuals(status, report->mean_squares, report->modes);
}

/* Where the list is full, a lost band takes the place of the last that is not. NULL for none. */
static struct device_status *place_for_band(struct status *status, bool lost)
{
    if (status->device_count < STATUS_DEVICES_MAX)
        return &status->devices[status->device_count++];
    for (size_t i = STATUS_DEVICES_MAX; lost && i-- > 0;)
        if (!status->devices[i].lost)
            return &status->devices[i];
    return NULL;
}

static void fill_device(struct monitor *monitor, size_t stage, bool *told, struct band_status band)
{
    if (band.failure && !*told) {
        char text[STATUS_TEXT_SIZE];
        snprintf(text, sizeof text, "%s: lost device %s: %s", monitor->status.stages[stage].name,
                 band.device, band.failure);
        news_error(&monitor->status, text);
    }
    *told = band.failure;
    struct device_status *device = place_for_band(&monitor->status, band.failure);
    if (!device)
        return;
    device->stage = stage;
    snprintf(device->name, sizeof device->name, "%s", band.device);
    snprintf(device->engine, sizeof device->engine, "%s", band.engine);
    device->rows = band.rows;
    device->time_us = band.time_us;
    device->lost = band.failure;
}

static void fill_sensor_card(struct monitor *monitor, size_t sensor, bool lost)
{
    const struct device *card =
        monitor->pool ? device_pool_sensor_card(monitor->pool, sensor, lost) : NULL;
    if (!card)
        return;
    struct sensor_line *line = &monitor->sensor_lines[sensor];
    struct band_status band = {
        .engine = "resident",
        .rows = lost ? 0 : line->rows,
        .time_us = lost ? 0 : monitor->report.readings.time_us[monitor->sensor_parts[sensor]],
        .failure = lost ? device_failure(card) : NULL};
    device_name(card->id, band.device);
    bool told = line->told == card;
    fill_device(monitor, line->stage, &told, band);
    line->told = lost ? card : line->told;
}

static void fill_devices(struct monitor *monitor)
{
    monitor->status.device_count = 0;
    for (size_t stage = 0; stage < monitor->status.stage_count; stage++) {
        for (size_t job = 0; job < PART_JOBS_MAX; job++) {
            const struct split *split = monitor->splits[stage][job];
            struct band_status bands[DEVICES_MAX];
            size_t count = split ? split_status(split, bands) : 0;
            for (size_t band = 0; band < count; band++)
                fill_device(monitor, stage, &monitor->lost[stage][job][band], bands[band]);
        }
    }
    for (size_t i = 0; i < monitor->status.sensor_count; i++) {
        fill_sensor_card(monitor, i, true);
        fill_sensor_card(monitor, i, false);
    }
}

static void fill_recording(struct monitor *monitor)
{
    struct record_report report;
    recorder_report(monitor->recorder, &report);
    monitor->status.recording = report.recording;
    monitor->status.recorded = report.recorded;
    monitor->status.dropped = report.dropped;
    if (report.failure.kind)
        news_error(&monitor->status, report.failure.text);
}

static enum status_state present_state(const struct monitor *monitor)
{
    for (enum obstacle obstacle = 0; obstacle < OBSTACLES; obstacle++)
        if (monitor->obstacles[obstacle].kind)
            return STATUS_FAULT;
    for (size_t i = 0; i < monitor->status.device_count; i++)
        if (monitor->status.devices[i].lost)
            return STATUS_DEGRADED;
    return monitor->report.flowing ? STATUS_RUNNING : STATUS_WAITING;
}

static void fill_rate(struct monitor *monitor, int64_t now)
{
    if (now - monitor->rate_since_ns < RATE_SPAN_NS)
        return;
    monitor->status.rate_hz = (double)(monitor->report.frames - monitor->rate_frames) * NS_PER_S /
                              (double)(now - monitor->rate_since_ns);
    monitor->rate_frames = monitor->report.frames;
    monitor->rate_since_ns = now;
}

static void measure_periods(struct monitor *monitor)
{
    const struct loop_report *report = &monitor->report;
    uint64_t sets = report->frames + report->rejected;
    for (size_t i = 0; i < SENSORS_MAX; i++) {
        struct sensor_period *last = &monitor->periods[i];
        uint64_t frames = report->sensors[i].frames;
        if (frames < last->frames || sets < last->sets)
            *last = (struct sensor_period){0};
        if (frames >= last->frames + PERIOD_FRAMES)
            *last = (struct sensor_period){
                sets, frames, (double)(sets - last->sets) / (double)(frames - last->frames)};
    }
}

static void fill_warning(struct monitor *monitor)
{
    char text[STATUS_TEXT_SIZE];
    card_watch_warning(&monitor->status, text);
    if (strcmp(text, monitor->status.card_warning) == 0)
        return;
    if (text[0])
        log_warning("%s", text);
    else
        log_notice("no other process computes on this loop's cards any more");
    memcpy(monitor->status.card_warning, text, strlen(text) + 1);
}

static void fill_tuner(struct status *status, const struct tuner_findings *findings)
{
    status->tuned = findings;
    status->tuner_updates = findings ? findings->updates : NAN;
    status->tuner_predicted_modes = findings ? findings->predicted_modes : NAN;
    status->tuner_sensor_gain = findings ? findings->sensor_gain : NAN;
    status->tuner_improvement = findings ? findings->improvement : NAN;
    struct mirror_pose pose = findings && findings->pose.magnification > 0
                                  ? findings->pose
                                  : (struct mirror_pose){NAN, NAN, NAN, NAN};
    status->tuner_shift_x = pose.shift_x;
    status->tuner_shift_y = pose.shift_y;
    status->tuner_rotation = pose.rotation;
    status->tuner_magnification = pose.magnification;
}

static void update(struct monitor *monitor, int64_t wait_ns)
{
    struct loop_report report;
    if (monitor->loop && loop_report(monitor->loop, wait_ns, &report)) {
        news_tell(&monitor->news, &monitor->report, &report, &monitor->status,
                  monitor->obstacles[OBSTACLE_OUTPUT].kind);
        fill_counts(monitor, &report);
        fill_units(monitor, &report);
        monitor->report = report;
        measure_periods(monitor);
        atomic_store(&monitor->answered_ns, clock_now_ns());
    }
    if (monitor->loop) {
        histogram_summarise(loop_latencies(monitor->loop), &monitor->status.latency);
        fill_devices(monitor);
        fill_warning(monitor);
        fill_rate(monitor, clock_now_ns());
        monitor->status.state = present_state(monitor);
    } else {
        atomic_store(&monitor->answered_ns, clock_now_ns());
    }
    fill_recording(monitor);
    if (monitor->status.state != STATUS_STOPPED)
        status_publish(monitor->writer, &monitor->status);
}

static void *run(void *argument)
{
    struct monitor *monitor = argument;
    pthread_setname_np(pthread_self(), "aortc-status");
    for (;;) {
        struct timespec deadline = clock_timespec(clock_now_ns() + PERIOD_NS);
        if (sem_clockwait(&monitor->ending, CLOCK_MONOTONIC, &deadline) == 0)
            return NULL;
        pthread_mutex_lock(&monitor->mutex);
        update(monitor, REPORT_WAIT_NS);
        pthread_mutex_unlock(&monitor->mutex);
    }
}

static void list_stages(struct monitor *monitor, const struct generation *generation)
{
    struct status *status = &monitor->status;
    status->controlled = generation->controller;
    status->projects = generation->mirror_count > 0;
    status->stage_count = 0;
    EACH_PART (part, generation) {
        if (!group_present(part->group))
            continue;
        size_t place = status->stage_count++;
        const char *output = generation_output_of(generation, part)->stream;
        snprintf(status->stages[place].name, sizeof status->stages[place].name, "%s", part->name);
        snprintf(status->stages[place].output, STATUS_NAME_SIZE, "%s", output ? output : "");
        monitor->parts[place] = part->place;
        if (part->place < generation->first_shared_stage)
            monitor->sensor_lines[part->group->unit] =
                (struct sensor_line){place, part->form.count, NULL};
        for (size_t job = 0; job < part->job_count; job++)
            monitor->splits[place][job] = part->jobs[job].multiply->split;
    }
}

static void list_units(struct monitor *monitor, const struct generation *generation)
{
    struct status *status = &monitor->status;
    const struct settings *settings = generation->settings;
    status->sensor_count = generation->sensor_count;
    for (size_t i = 0; i < generation->sensor_count; i++) {
        struct sensor_status *sensor = &status->sensors[i];
        *sensor = (struct sensor_status){.flux = NAN};
        snprintf(sensor->name, sizeof sensor->name, "%s", settings->sensor_names[i]);
        snprintf(sensor->stream, sizeof sensor->stream, "%s", generation->sensors[i].input->stream);
        monitor->sensor_parts[i] = generation->sensors[i].first_stage;
        monitor->sensor_parts[i + 1] = generation->sensors[i].end_stage;
    }
    for (size_t i = 0; i < generation->mirror_count; i++) {
        const struct part *part = mirror_part(generation->mirrors[i]);
        const struct vector *map = generation_output_of(generation, part);
        struct mirror_status *mirror = &status->mirrors[i];
        *mirror = (struct mirror_status){.actuators = shape_count(map->shape)};
        snprintf(mirror->name, sizeof mirror->name, "%s", settings->mirror_names[i]);
        snprintf(mirror->output, sizeof mirror->output, "%s", map->stream ? map->stream : "");
        monitor->mirror_parts[i] = part->place;
        status->mirror_count = i + 1;
    }
}

struct monitor *monitor_start(const struct settings *settings, struct recorder *recorder,
                              struct error *err)
{
    struct monitor *monitor = calloc(1, sizeof *monitor);
    if (!monitor) {
        (void)fail_memory(err);
        return NULL;
    }
    pthread_mutex_init(&monitor->mutex, NULL);
    monitor->recorder = recorder;
    monitor->hurried = true;
    snprintf(monitor->status.input, sizeof monitor->status.input, "%s",
             settings_input(settings, 0)->stream);
    monitor->status.flux = NAN;
    fill_tuner(&monitor->status, NULL);
    sem_init(&monitor->ending, 0, 0);
    struct streams_settings streams = settings->streams;
    streams.version = (char *)stream_version_for(settings);
    monitor->writer = status_writer_open(&streams, settings->name, err);
    if (monitor->writer) {
        errno = log_thread_create(&monitor->thread, run, monitor);
        if (errno == 0)
            return monitor;
        (void)fail_errno(err, ERROR_RUNTIME, "cannot start the status thread");
    }
    status_writer_close(monitor->writer);
    free(monitor);
    return NULL;
}

void monitor_stop(struct monitor *monitor)
{
    if (!monitor)
        return;
    sem_post(&monitor->ending);
    pthread_join(monitor->thread, NULL);
    monitor->status.state = STATUS_STOPPED;
    monitor->status.closed = monitor->status.locked = false;
    monitor->status.trouble[0] = '\0';
    status_publish(monitor->writer, &monitor->status);
    status_writer_close(monitor->writer);
    pthread_mutex_destroy(&monitor->mutex);
    free(monitor);
}

void monitor_abandon(struct monitor *monitor)
{
    pthread_mutex_lock(&monitor->mutex);
    status_writer_close(monitor->writer);
}

bool monitor_answered_since(const struct monitor *monitor, int64_t time_ns)
{
    return atomic_load(&monitor->answered_ns) >= time_ns;
}

void monitor_hurry(struct monitor *monitor)
{
    atomic_store(&monitor->hurried, true);
}

bool monitor_is_hurried(const struct monitor *monitor)
{
    return atomic_load(&monitor->hurried);
}

void monitor_watch(struct monitor *monitor, struct loop *loop, const struct pipeline *pipeline)
{
    pthread_mutex_lock(&monitor->mutex);
    monitor->loop = loop;
    monitor->pool = pipeline ? pipeline_pool(pipeline) : NULL;
    if (loop)
        atomic_store(&monitor->hurried, false);
    if (pipeline) {
        list_stages(monitor, pipeline_generation(pipeline));
        list_units(monitor, pipeline_generation(pipeline));
    }
    monitor->report = (struct loop_report){0};
    monitor->rate_frames = 0;
    monitor->rate_since_ns = clock_now_ns();
    update(monitor, NS_PER_S / 2);
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_refresh(struct monitor *monitor)
{
    pthread_mutex_lock(&monitor->mutex);
    update(monitor, 2 * REPORT_WAIT_NS);
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_tuner(struct monitor *monitor, const struct tuner_findings *findings)
{
    pthread_mutex_lock(&monitor->mutex);
    fill_tuner(&monitor->status, findings);
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_periods(struct monitor *monitor, double periods[SENSORS_MAX])
{
    pthread_mutex_lock(&monitor->mutex);
    for (size_t i = 0; i < SENSORS_MAX; i++)
        periods[i] = monitor->periods[i].period;
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_error(struct monitor *monitor, const char *text)
{
    log_error("%s", text);
    monitor_last_words(monitor, text);
}

void monitor_last_words(struct monitor *monitor, const char *text)
{
    pthread_mutex_lock(&monitor->mutex);
    snprintf(monitor->status.last_error, sizeof monitor->status.last_error, "%s", text);
    pthread_mutex_unlock(&monitor->mutex);
}

void monitor_obstacle(struct monitor *monitor, enum obstacle obstacle, const struct error *why)
{
    /* Each obstacle has one writer, which may read it without the mutex. */
    struct error *known = &monitor->obstacles[obstacle];
    if (why ? strcmp(known->text, why->text) == 0 : !known->kind)
        return;
    pthread_mutex_lock(&monitor->mutex);
    *known = why ? *why : (struct error){0};
    if (why)
        news_error(&monitor->status, why->text);
    pthread_mutex_unlock(&monitor->mutex);
}
