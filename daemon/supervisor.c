#include "daemon/supervisor.h"

#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "daemon/channel_notes.h"
#include "daemon/channels.h"
#include "daemon/commands.h"
#include "daemon/describe.h"
#include "daemon/factor_streams.h"
#include "daemon/misfits.h"
#include "daemon/service.h"
#include "lib/util/log.h"

enum { TURN_MS = 20 };

struct supervisor {
    const char *path;
    struct division *division;
    size_t place;              /* among the loops of the division */
    struct settings *settings; /* as at the start, for the keys that need a restart */
    struct recorder *recorder;
    struct monitor *monitor;
    struct steer_server *server;
    struct commands commands;
    struct ring_service ring;
    struct reload *reload;
    struct inputs *inputs;
    struct channel_notes channel_notes;
    /* These are made anew if the first camera's frames are not those that were guessed. */
    struct generation *first;        /* until the pipeline has it */
    struct device_pool *pool;        /* likewise */
    struct sampled_streams *sampled; /* until the loop has them */
    struct outputs *outputs;
    struct pipeline *pipeline;
    struct loop *loop;
};

struct supervisor *supervisor_create(const char *path, struct error *err)
{
    struct settings *settings = settings_load(path, err);
    if (settings && stream_directory_check(settings->streams.directory, err) < 0) {
        settings_free(settings);
        return NULL;
    }
    struct supervisor *self = settings ? malloc(sizeof *self) : NULL;
    if (self) {
        outputs_fill_row_lengths(settings);
        *self = (struct supervisor){.path = path, .settings = settings};
    } else if (settings) {
        (void)fail_memory(err);
        settings_free(settings);
    }
    return self;
}

const struct settings *supervisor_settings(const struct supervisor *self)
{
    return self->settings;
}

int supervisor_claim(struct supervisor *self, struct error *err)
{
    const struct settings *settings = self->settings;
    self->reload = reload_create(self->path, settings, err);
    self->recorder = self->reload ? recorder_create(err) : NULL;
    self->monitor = self->recorder ? monitor_start(settings, self->recorder, err) : NULL;
    if (!self->monitor)
        return -1;
    service_add(self->monitor);
    self->server = steer_server_open(settings->streams.directory, settings->name,
                                     settings->streams.group, err);
    return self->server ? 0 : -1;
}

/* The first generation is then built again, so that it has them. */
static int make_factor_streams(struct supervisor *self, const struct arrays *loaded,
                               struct error *err)
{
    struct array_set made = {0};
    if (factor_streams_make(self->settings, loaded, self->first->modes, &made, err) < 0)
        return -1;
    if (array_set_is_empty(&made))
        return 0;
    struct arrays *arrays = arrays_load(self->settings, loaded, &made, err);
    struct generation *without = self->first;
    self->first = arrays ? generation_create(self->settings, arrays, inputs_frames(self->inputs),
                                             without, err)
                         : NULL;
    arrays_release(arrays);
    generation_free(without);
    return self->first ? 0 : -1;
}

int supervisor_load(struct supervisor *self, struct error *err)
{
    struct arrays *arrays = arrays_load(self->settings, NULL, NULL, err);
    self->inputs = arrays ? inputs_open(self->settings, arrays, err) : NULL;
    if (self->inputs)
        self->first = misfits_create_first(self->settings, arrays, inputs_frames(self->inputs),
                                           inputs_known(self->inputs), err);
    /* A loop that is only being checked has claimed nothing, and changes nothing. */
    bool loaded = self->first && (!self->server || !inputs_known(self->inputs) ||
                                  make_factor_streams(self, arrays, err) == 0);
    arrays_release(arrays);
    return loaded ? generation_vet(self->first, NULL, err) : -1;
}

const struct generation *supervisor_first(const struct supervisor *self)
{
    return self->first;
}

void supervisor_join(struct supervisor *self, struct division *division, size_t place)
{
    self->division = division;
    self->place = place;
}

static int plan(struct supervisor *self, struct error *err)
{
    struct loop_demand demand;
    jobs_demand(self->first, &demand);
    self->pool = device_pool_plan_within(self->division, self->place, &demand, err);
    return self->pool ? 0 : -1;
}

int supervisor_check(struct supervisor *self, struct error *err)
{
    if (inputs_known(self->inputs) && outputs_check(self->first, err) < 0)
        return -1;
    return channels_check(self->first, err) < 0 ? -1 : plan(self, err);
}

void supervisor_print_plan(const struct supervisor *self, FILE *out)
{
    print_plan(out, self->first, self->pool, self->inputs);
}

static void warn(struct error *warning)
{
    if (warning->kind)
        log_warning("%s", warning->text);
    *warning = (struct error){0};
}

int supervisor_open(struct supervisor *self, struct error *err)
{
    struct generation *generation = self->first;
    uint64_t number = reload_generation_number(self->reload);
    if (recorder_prepare(self->recorder, generation, number, err) < 0 || plan(self, err) < 0)
        return -1;
    self->outputs = outputs_open(generation, self->settings, inputs_known(self->inputs), err);
    if (!self->outputs || channels_create(generation, NULL, err) < 0)
        return -1;
    channel_notes_read(&self->channel_notes, generation, self->outputs);
    self->sampled = reload_open_sampled(self->reload, generation, err);
    if (!self->sampled)
        return -1;
    self->ring.modes = generation->modes;
    log_generation(generation, NULL);
    log_plan(generation, self->pool);
    struct error warning = {0};
    self->pipeline = pipeline_create(generation, self->pool, &warning, err);
    self->first = NULL;
    self->pool = NULL;
    warn(&warning);
    return self->pipeline ? 0 : -1;
}

int supervisor_start(struct supervisor *self, struct error *err)
{
    struct error warning = {0};
    if (self->settings->realtime.lock_memory)
        realtime_lock_memory(&warning);
    warn(&warning);
    self->loop = loop_start(self->pipeline, outputs_streams(self->outputs), self->sampled,
                            self->recorder, reload_generation_number(self->reload), &warning, err);
    warn(&warning);
    if (!self->loop ||
        inputs_attach(self->inputs, self->loop, self->outputs, self->monitor, err) < 0)
        return -1;
    reload_attach(self->reload, self->loop, self->pipeline, self->inputs, self->monitor);
    monitor_watch(self->monitor, self->loop, self->pipeline);
    return 0;
}

static void end_loop(struct supervisor *self)
{
    if (self->monitor)
        monitor_watch(self->monitor, NULL, NULL);
    loop_free(self->loop);
    ring_service_withdraw(&self->ring);
    pipeline_free(self->pipeline);
    outputs_close(self->outputs);
    self->loop = NULL;
    self->pipeline = NULL;
    self->outputs = NULL;
}

void supervisor_say_ready(const struct supervisor *self)
{
    const struct settings *settings = self->settings;
    size_t absent = 0, first = 0;
    for (size_t i = settings->sensor_count; i-- > 0;) {
        absent += !inputs_seen(self->inputs, i);
        first = inputs_seen(self->inputs, i) ? first : i;
    }
    if (absent == 0 || settings->sensor_count == 1)
        log_notice("%s is ready%s", settings->name,
                   absent ? ", and waiting for its input stream" : "");
    else
        log_notice("%s is ready, and waiting for %zu of its %zu input streams, first for %s",
                   settings->name, absent, settings->sensor_count,
                   settings_input(settings, first)->stream);
}

/* Fails only if the loop cannot go on. */
static int follow_streams(struct supervisor *self, struct error *err)
{
    struct generation *fitted = inputs_follow(
        self->inputs, reload_is_busy(self->reload) ? NULL : pipeline_generation(self->pipeline));
    if (fitted) {
        outputs_remove_misfits(self->outputs, fitted);
        end_loop(self);
        self->first = fitted;
        if (supervisor_open(self, err) < 0 || supervisor_start(self, err) < 0)
            return -1;
    }
    outputs_follow(self->outputs, self->loop, self->monitor);
    return 0;
}

int supervisor_serve(struct supervisor *self, struct error *err)
{
    int64_t streams_due_ns = 0;
    while (!service_stop_requested()) {
        struct pollfd events[] = {{.fd = reload_descriptor(self->reload), .events = POLLIN},
                                  {.fd = steer_server_fd(self->server), .events = POLLIN}};
        poll(events, COUNT_OF(events), TURN_MS);
        if (events[0].revents)
            reload_finish(self->reload);
        if (clock_now_ns() >= streams_due_ns) {
            streams_due_ns = clock_now_ns() + TURN_MS * NS_PER_MS / 2;
            if (follow_streams(self, err) < 0)
                return -1;
        }
        /* A change under way may replace the generation, and free it, at any moment. */
        if (!reload_is_busy(self->reload))
            channel_notes_write(&self->channel_notes, pipeline_generation(self->pipeline),
                                self->outputs);
        commands_serve(&self->commands, self->server,
                       &(struct command_targets){self->loop, self->pipeline, self->inputs,
                                                 self->outputs, self->reload, self->monitor,
                                                 &self->ring});
        ring_service_follow(&self->ring, self->pipeline, self->reload, self->monitor);
        reload_start_next(self->reload);
    }
    return 0;
}

/* What others can see goes first, as the service may cut the rest short. */
void supervisor_stop(struct supervisor *self, const struct error *why)
{
    if (why && self->monitor)
        monitor_last_words(self->monitor, why->text);
    if (self->loop) {
        monitor_refresh(self->monitor);
        loop_stop(self->loop);
        channel_notes_write(&self->channel_notes, pipeline_generation(self->pipeline),
                            self->outputs);
    }
    if (self->inputs)
        inputs_release(self->inputs);
    steer_server_close(self->server);
    recorder_finish(self->recorder);
    if (self->reload && reload_is_busy(self->reload)) {
        monitor_hurry(self->monitor);
        reload_finish_unanswered(self->reload);
    }
    end_loop(self);
    device_pool_close(self->pool);
    generation_free(self->first);
    reload_free(self->reload);
    inputs_close(self->inputs);
    channel_notes_close(&self->channel_notes);
    service_remove(self->monitor);
    monitor_stop(self->monitor);
    recorder_free(self->recorder);
    settings_free(self->settings);
    free(self);
}
