#include "daemon/reload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "daemon/loader.h"
#include "daemon/sampled_streams.h"
#include "daemon/service.h"
#include "daemon/stream_updates.h"
#include "lib/util/log.h"

struct reload {
    char *path;                     /* of the file that a reload reads */
    struct settings *settings;      /* in force */
    struct settings *file_settings; /* as the file last had them */
    uint64_t number;
    struct loop *loop;
    struct pipeline *pipeline;
    struct inputs *inputs;
    struct monitor *monitor;
    struct sampled_streams *sampled;

    struct change change;              /* its cause is CHANGE_NONE unless it is under way */
    const struct steer_request *asker; /* of that change, or NULL */
    struct arrays *arrays_before; /* that change, which may free the generation that has them */
    char *reply_text;             /* what has been written to that change's `reply` */
    size_t reply_length;
    int done_descriptor;
    const struct steer_request *queued[STEER_WAITING_MAX];
    size_t queued_count;

    struct stream_updates updates;
    bool streams_first, tuned;
    unsigned signals_taken; /* of service_reloads_requested */
    bool recovering;        /* the last change of plan was for a loss, and not for a return */
    int64_t plan_retry_ns;
};

struct reload *reload_create(const char *path, const struct settings *settings, struct error *err)
{
    struct reload *reload = calloc(1, sizeof *reload);
    if (!reload) {
        (void)fail_memory(err);
        return NULL;
    }
    reload->number = 1;
    reload->done_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (reload->done_descriptor < 0)
        (void)fail_errno(err, ERROR_RUNTIME, "cannot make an eventfd");
    else if (settings_set_text(&reload->path, path, err) == 0)
        reload->settings = settings_copy(settings, err);
    reload->file_settings = reload->settings ? settings_copy(settings, err) : NULL;
    if (reload->file_settings)
        return reload;
    reload_free(reload);
    return NULL;
}

void reload_free(struct reload *reload)
{
    if (!reload)
        return;
    sampled_streams_close(reload->sampled);
    stream_updates_close(&reload->updates);
    settings_free(reload->settings);
    settings_free(reload->file_settings);
    if (reload->done_descriptor >= 0)
        close(reload->done_descriptor);
    free(reload->path);
    free(reload);
}

const struct settings *reload_settings(const struct reload *reload)
{
    return reload->settings;
}

const struct arrays *reload_arrays(const struct reload *reload)
{
    return reload_is_busy(reload) ? reload->arrays_before
                                  : pipeline_generation(reload->pipeline)->arrays;
}

uint64_t reload_generation_number(const struct reload *reload)
{
    return reload->number;
}

static void replace_sampled(struct reload *reload, struct sampled_streams *sampled)
{
    sampled_streams_close(reload->sampled);
    reload->sampled = sampled;
}

struct sampled_streams *reload_open_sampled(struct reload *reload,
                                            const struct generation *generation, struct error *err)
{
    replace_sampled(reload, sampled_streams_open(generation, err));
    return err->kind ? NULL : reload->sampled;
}

void reload_attach(struct reload *reload, struct loop *loop, struct pipeline *pipeline,
                   struct inputs *inputs, struct monitor *monitor)
{
    reload->loop = loop;
    reload->pipeline = pipeline;
    reload->inputs = inputs;
    reload->monitor = monitor;
}

bool reload_is_busy(const struct reload *reload)
{
    return reload->change.cause != CHANGE_NONE;
}

bool reload_lags_loop(const struct reload *reload)
{
    return loop_adopted_number(reload->loop) > reload->number;
}

int reload_descriptor(const struct reload *reload)
{
    return reload->done_descriptor;
}

static bool has_slow_sensor(const struct settings *settings)
{
    for (size_t i = 0; i < settings->sensor_count; i++)
        if (settings_input(settings, i)->sync == INPUT_SYNC_LATEST)
            return true;
    return false;
}

int reload_vet_periods(struct reload *reload, struct error *err)
{
    if (!has_slow_sensor(reload->settings))
        return 0;
    if (reload_is_busy(reload))
        return fail_runtime(err, "a change of settings is being loaded; try again");
    struct generation *generation = pipeline_generation(reload->pipeline);
    double periods[SENSORS_MAX];
    monitor_refresh(reload->monitor);
    monitor_periods(reload->monitor, periods);
    slow_modes_set_periods(&generation->slow, periods);
    return generation_vet(generation, generation, err);
}

/* The end of a change. */

static void write_dropped(const struct reload *reload, FILE *out)
{
    struct settings_changes by_set, by_reload;
    settings_compare(reload->file_settings, reload->settings, &by_set);
    settings_compare(reload->settings, reload->change.settings, &by_reload);
    for (size_t i = 0; i < by_set.count; i++) {
        const char *key = by_set.items[i].key;
        bool dropped = false;
        for (size_t j = 0; j < by_reload.count; j++)
            dropped |= strcmp(key, by_reload.items[j].key) == 0;
        char *value = dropped ? settings_get(reload->settings, key, NULL) : NULL;
        if (!value)
            continue;
        fprintf(out, "dropped %s = %s", key, value);
        log_notice("reload dropped %s = %.*s", key, (int)strcspn(value, "\n"), value);
        free(value);
    }
}

/* The reply lists the values from `set` that the file has replaced. */
static void accept_file(struct reload *reload)
{
    if (reload->change.reply)
        write_dropped(reload, reload->change.reply);
    if (reload->change.request.verb == STEER_LOAD &&
        settings_set_text(&reload->path, reload->change.path, NULL) == 0)
        log_notice("the settings file is now %s", reload->path);
    struct settings *copy = settings_copy(reload->change.settings, NULL);
    if (copy) {
        settings_free(reload->file_settings);
        reload->file_settings = copy;
    }
}

static void accept_change(struct reload *reload)
{
    static const char *const causes[] = {
        [CHANGE_SET] = "set", [CHANGE_RELOAD] = "reload", [CHANGE_STREAM] = "a followed stream"};
    struct change *change = &reload->change;
    if (change->cause == CHANGE_RELOAD)
        accept_file(reload);
    settings_free(reload->settings);
    reload->settings = change->settings;
    change->settings = NULL;
    reload->number = change->number;
    stream_updates_accept(&reload->updates, change);
    replace_sampled(reload, change->sampled);
    inputs_try_again(reload->inputs);
    if (!change->routine)
        log_notice("generation %" PRIu64 " is in effect (%s)", reload->number,
                   causes[change->cause]);
    if (reload->asker) {
        monitor_refresh(reload->monitor);
        steer_reply(reload->asker,
                    change->reply && fflush(change->reply) == 0 ? reload->reply_text : NULL);
    }
}

static void refuse_change(struct reload *reload, const struct error *why)
{
    const struct change *change = &reload->change;
    if (change->cause == CHANGE_STREAM)
        stream_updates_refuse(&reload->updates, change);
    struct error report = *why;
    error_format_prefix(&report, "refused a change");
    /* A `set` that is refused is its sender's mistake, and leaves nothing wrong with the loop. */
    if (change->cause == CHANGE_SET)
        log_warning("%s", report.text);
    else
        monitor_error(reload->monitor, report.text);
    if (reload->asker) {
        monitor_refresh(reload->monitor);
        steer_refuse(reload->asker, why);
    }
}

static void conclude_recovery(struct reload *reload, const struct error *failure)
{
    if (!failure) {
        monitor_obstacle(reload->monitor, OBSTACLE_DEVICE, NULL);
        log_notice("a lost device's rows moved");
        return;
    }
    struct error report = *failure;
    error_format_prefix(&report, "cannot move a lost device's rows");
    monitor_obstacle(reload->monitor, OBSTACLE_DEVICE, &report);
}

static void conclude_plan(struct reload *reload, const struct error *failure)
{
    reload->plan_retry_ns = failure ? clock_now_ns() + NS_PER_S : 0;
    if (reload->recovering)
        conclude_recovery(reload, failure);
    else if (failure)
        log_warning("cannot take a worker back yet: %s", failure->text);
    else
        log_notice("took a worker back");
}

/* `failure` is NULL on success. */
static void conclude(struct reload *reload, const struct error *failure)
{
    struct change *change = &reload->change;
    if (change->sender >= 0)
        close(change->sender);
    if (change->cause == CHANGE_PLAN)
        conclude_plan(reload, failure);
    else if (failure)
        refuse_change(reload, failure);
    else if (!change->needless)
        accept_change(reload);
    if (change->cause == CHANGE_RELOAD)
        service_reload_ends();
    if (change->reply) {
        fclose(change->reply);
        free(reload->reply_text);
    }
    settings_free(change->settings);
    free(change->request_text);
    arrays_release(reload->arrays_before);
    change->cause = CHANGE_NONE;
}

void reload_finish(struct reload *reload)
{
    if (reload_is_busy(reload))
        conclude(reload, loader_finish(&reload->change) < 0 ? &reload->change.failure : NULL);
}

void reload_finish_unanswered(struct reload *reload)
{
    reload->asker = NULL;
    reload_finish(reload);
}

/* The start of one. */

/* The loader's thread may outlast the request. */
static int copy_request(struct change *change, const struct steer_request *request,
                        struct error *err)
{
    char *text = change->request_text = steer_request_format(request, err);
    if (!text || steer_request_parse(text, strlen(text) - 1, &change->request, err) < 0)
        return -1;
    if (request->verb == STEER_LOAD)
        change->path = change->request.key;
    return 0;
}

static void describe_change(struct reload *reload, enum change_cause cause,
                            const struct steer_request *asker)
{
    struct change *change = &reload->change;
    *change = (struct change){
        .cause = cause,
        .path = reload->path,
        .loop = reload->loop,
        .pipeline = reload->pipeline,
        .number = reload->number + 1,
        .sender = asker ? steer_sender_watch(asker) : -1,
        .reply = open_memstream(&reload->reply_text, &reload->reply_length),
        .done_descriptor = reload->done_descriptor,
    };
    reload->arrays_before = arrays_share(pipeline_generation(reload->pipeline)->arrays);
    memcpy(change->frames, inputs_frames(reload->inputs), sizeof change->frames);
    monitor_periods(reload->monitor, change->periods);
    if (cause == CHANGE_RELOAD) {
        stream_updates_give_all(&reload->updates, change);
        service_reload_begins();
    }
    reload->asker = asker;
}

void reload_expect_tuner(struct reload *reload, bool tuned)
{
    reload->tuned = tuned;
}

static bool is_tuners_update(const struct reload *reload, const struct steer_request *request)
{
    if (!reload->tuned || !request || request->verb != STEER_SET || request->more_count == 0)
        return false;
    bool dithers = strcmp(request->key, "control.dither") == 0;
    for (size_t i = 0; i < request->more_count; i++)
        dithers |= strcmp(request->more[i].key, "control.dither") == 0;
    return dithers;
}

static void start_loader(struct reload *reload, const struct steer_request *request)
{
    struct change *change = &reload->change;
    change->routine = is_tuners_update(reload, request);
    struct error err;
    if ((request && copy_request(change, request, &err) < 0) || loader_start(change, &err) < 0)
        conclude(reload, &err);
}

static void begin(struct reload *reload, enum change_cause cause, const struct steer_request *asker)
{
    describe_change(reload, cause, asker);
    start_loader(reload, asker);
}

void reload_set(struct reload *reload, const char *key, const char *value)
{
    describe_change(reload, CHANGE_SET, NULL);
    start_loader(reload, &(struct steer_request){STEER_SET, key, .value = value});
}

/* The server lets no more requests wait than the queue holds. */
void reload_queue(struct reload *reload, const struct steer_request *request)
{
    reload->queued[reload->queued_count++] = request;
}

static void begin_queued(struct reload *reload)
{
    const struct steer_request *request = reload->queued[0];
    reload->queued_count--;
    for (size_t i = 0; i < reload->queued_count; i++)
        reload->queued[i] = reload->queued[i + 1];
    begin(reload, request->verb == STEER_SET ? CHANGE_SET : CHANGE_RELOAD, request);
}

static void follow_sampled(struct reload *reload, const struct generation *generation)
{
    struct error why;
    if (sampled_streams_report(reload->sampled, generation, &why) < 0)
        monitor_error(reload->monitor, why.text);
    if (!sampled_streams_outdated(reload->sampled, generation))
        return;
    struct sampled_streams *fresh = sampled_streams_open(generation, &why);
    if (why.kind)
        log_warning("%s; its last value stands", why.text);
    if (!fresh)
        return;
    loop_set_sampled(reload->loop, fresh);
    replace_sampled(reload, fresh);
}

static void follow_streams(struct reload *reload)
{
    const struct generation *generation = pipeline_generation(reload->pipeline);
    follow_sampled(reload, generation);
    struct array_set due = stream_updates_due(&reload->updates, generation,
                                              loop_is_closed(reload->loop), reload->monitor);
    if (array_set_is_empty(&due))
        return;
    describe_change(reload, CHANGE_STREAM, NULL);
    stream_updates_give(&reload->updates, due, &reload->change);
    start_loader(reload, NULL);
}

static bool begin_plan_if_due(struct reload *reload)
{
    const struct device_pool *pool = pipeline_pool(reload->pipeline);
    if (!device_pool_wants_change(pool, !loop_is_closed(reload->loop)))
        return false;
    bool lost = device_pool_needs_recovery(pool);
    /* Frames fail after a loss, so a loss does not wait because a return has failed. */
    if (clock_now_ns() < reload->plan_retry_ns && (!lost || reload->recovering))
        return false;
    reload->recovering = lost;
    begin(reload, CHANGE_PLAN, NULL);
    return true;
}

void reload_start_next(struct reload *reload)
{
    if (reload_is_busy(reload) || begin_plan_if_due(reload))
        return;
    /* Commands and streams take turns, so that neither can starve the other. */
    reload->streams_first = !reload->streams_first;
    if (reload->streams_first)
        follow_streams(reload);
    while (!reload_is_busy(reload) && reload->queued_count > 0)
        begin_queued(reload);
    if (!reload_is_busy(reload) && reload->signals_taken != service_reloads_requested()) {
        reload->signals_taken = service_reloads_requested();
        begin(reload, CHANGE_RELOAD, NULL);
    }
    if (!reload_is_busy(reload) && !reload->streams_first)
        follow_streams(reload);
}
