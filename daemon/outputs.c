#include "daemon/outputs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/own_streams.h"
#include "daemon/stream_version.h"
#include "lib/io/axes.h"
#include "lib/io/location.h"
#include "lib/loop/statistics.h"
#include "lib/util/log.h"
#include "shm/named_stream.h"

struct output_state {
    struct output_plan plan;
    struct named_stream named; /* holds no file if the plan has no name */
    bool created;              /* by this process */
};

struct outputs {
    const struct settings *settings;
    bool driving;        /* the mirrors' driver locks are held */
    bool always_driving; /* the mirrors move without a closed loop too */
    size_t count;
    struct output *streams; /* what the loop is given of each item */
    struct output_state *items;
};

size_t output_count(const struct generation *generation)
{
    return generation->vector_count + STATISTICS_OUTPUTS;
}

static struct output_plan plan_statistics(const struct generation *generation, size_t which)
{
    const struct settings *settings = generation->settings;
    bool traces = which == OUTPUT_TRACE;
    struct output_plan plan = {
        .shape = traces ? shape_2d((size_t)settings->statistics.trace, generation->modes)
                        : shape_2d(generation->modes, STATISTICS_SCALES),
    };
    snprintf(plan.key, sizeof plan.key, "statistics.%s", traces ? "trace" : "averages");
    if (!settings->statistics.present ||
        (traces ? settings->statistics.trace == 0 : !settings->statistics.averages))
        return plan;
    const char *base = generation->measured->stream;
    if (!base)
        base = group_present(settings_group(settings, generation->measured->part->name))
                   ? settings->name
                   : generation->sensors[0].input->stream;
    const char *suffix = traces ? "trace" : which == OUTPUT_AVERAGES ? "ave" : "rms";
    snprintf(plan.name, sizeof plan.name, "%s_%s", base, suffix);
    return plan;
}

struct output_plan output_plan(const struct generation *generation, size_t index)
{
    if (index >= generation->vector_count)
        return plan_statistics(generation, index - generation->vector_count);
    const struct vector *vector = &generation->vectors[index];
    struct output_plan plan = {.shape = vector->shape, .drives_mirror = vector->drives_mirror};
    memcpy(plan.key, vector->key, sizeof plan.key);
    snprintf(plan.name, sizeof plan.name, "%s", vector->stream ? vector->stream : "");
    return plan;
}

static struct stream *open_stream(const struct output_plan *plan, const struct settings *settings,
                                  bool replace, struct error *err)
{
    struct stream_options options = stream_options_for(settings);
    struct stream_format format = {ELEMENT_F32, plan->shape, .keywords = STREAM_CACAO_KEYWORDS};
    struct stream *stream =
        (replace ? stream_create : stream_attach)(&options, plan->name, &format, err);
    if (stream && stream_info(stream)->format.ring &&
        stream_info(stream)->format.shape.size[2] > 1) {
        error_format(err, ERROR_INPUT, "stream %s is a ring, which an output cannot be",
                     plan->name);
        stream_close(stream);
        return NULL;
    }
    char source[STREAM_NAME_MAX + 16];
    snprintf(source, sizeof source, "stream '%s'", plan->name);
    if (!stream ||
        axes_check(plan->shape, plan->key, stream_info(stream)->format.shape, source, err) == 0)
        return stream;
    stream_close(stream);
    return NULL;
}

/* A mirror's driver may have mapped the stream, and would hold on to the old file. */
static bool is_stale(const struct output_plan *plan, const struct settings *settings)
{
    return !plan->drives_mirror && own_stream_is_stale(settings, plan->name, plan->shape);
}

int output_check(const struct output_plan *plan, const struct settings *settings, struct error *err)
{
    if (!plan->name[0])
        return 0;
    if (stream_name_check(plan->name, err) < 0 || shape_check(plan->shape, err) < 0)
        return fail_prefix(err, "%s", plan->key);
    if (!stream_exists(settings->streams.directory, plan->name) || is_stale(plan, settings))
        return 0;
    struct stream *stream = open_stream(plan, settings, false, err);
    stream_close(stream);
    return stream ? 0 : fail_prefix(err, "%s", plan->key);
}

/* The settings refuse two outputs of one name, but a link can give one stream two names. */
static int check_links(const struct generation *generation, size_t index, struct error *err)
{
    const char *directory = generation->settings->streams.directory;
    struct output_plan plan = output_plan(generation, index);
    for (size_t i = 0; plan.name[0] && i < index; i++) {
        struct output_plan other = output_plan(generation, i);
        if (strcmp(plan.name, other.name) == 0 || same_stream(directory, plan.name, other.name))
            return fail_input(err, "%s: stream %s is %s under another name", plan.key, plan.name,
                              other.key);
    }
    return 0;
}

void outputs_fill_row_lengths(struct settings *settings)
{
    for (size_t i = 0; i < settings->group_count; i++) {
        struct project_settings *mirror = settings->groups[i].values;
        if (settings->groups[i].kind->role != ROLE_MIRROR || !isfinite(mirror->max_difference) ||
            mirror->row_length > 0 || mirror->actuators || !mirror->output)
            continue;
        struct stream *stream =
            stream_open_readonly(settings->streams.directory, mirror->output, NULL);
        if (stream && shape_is_image(stream_info(stream)->format.shape))
            mirror->row_length = (long)stream_info(stream)->format.shape.size[0];
        stream_close(stream);
    }
}

int outputs_check(const struct generation *generation, struct error *err)
{
    for (size_t i = 0; i < output_count(generation); i++) {
        struct output_plan plan = output_plan(generation, i);
        if (output_check(&plan, generation->settings, err) < 0 ||
            check_links(generation, i, err) < 0)
            return -1;
    }
    return 0;
}

/* Gives `named` the output's file. With `replace`, a new stream takes the place of whatever is
 * there. */
static int open_output(struct outputs *outputs, size_t index, bool replace,
                       struct named_stream *named, struct error *err)
{
    struct output_state *item = &outputs->items[index];
    item->created = replace || !stream_exists(named->directory, named->name);
    if (named_stream_take(named, open_stream(&item->plan, outputs->settings, replace, err), err) <
        0)
        return fail_prefix(err, "%s", item->plan.key);
    if (item->created && !item->plan.drives_mirror)
        own_stream_mark(named->stream, outputs->settings);
    return 0;
}

static struct output output_for_loop(const struct named_stream *named)
{
    return (struct output){.stream = named->stream, .writer = named->writer};
}

static int open_all(struct outputs *outputs, const struct generation *generation, bool shapes_known,
                    struct error *err)
{
    outputs->streams = calloc(output_count(generation), sizeof *outputs->streams);
    outputs->items = calloc(output_count(generation), sizeof *outputs->items);
    if (!outputs->streams || !outputs->items)
        return fail_memory(err);
    outputs->count = output_count(generation);
    for (size_t i = 0; shapes_known && i < outputs->count; i++) {
        struct output_state *item = &outputs->items[i];
        item->plan = output_plan(generation, i);
        item->named =
            named_stream(outputs->settings->streams.directory, item->plan.name, NAMED_OWNER);
        if (check_links(generation, i, err) < 0)
            return -1;
        bool stale = item->plan.name[0] && is_stale(&item->plan, outputs->settings);
        if (stale)
            log_notice("%s: replacing stream %s, which an earlier run made with another shape",
                       item->plan.key, item->plan.name);
        if (item->plan.name[0] && open_output(outputs, i, stale, &item->named, err) < 0)
            return -1;
        outputs->streams[i] = output_for_loop(&item->named);
    }
    outputs->always_driving = !generation->controller;
    return shapes_known && outputs->always_driving ? outputs_take_mirrors(outputs, err) : 0;
}

struct outputs *outputs_open(const struct generation *generation, const struct settings *settings,
                             bool shapes_known, struct error *err)
{
    struct outputs *outputs = calloc(1, sizeof *outputs);
    if (!outputs) {
        (void)fail_memory(err);
        return NULL;
    }
    outputs->settings = settings;
    if (open_all(outputs, generation, shapes_known, err) == 0)
        return outputs;
    outputs_close(outputs);
    return NULL;
}

void outputs_close(struct outputs *outputs)
{
    if (!outputs)
        return;
    for (size_t i = 0; i < outputs->count; i++)
        named_stream_close(&outputs->items[i].named);
    free(outputs->streams);
    free(outputs->items);
    free(outputs);
}

const struct output *outputs_streams(const struct outputs *outputs)
{
    return outputs->streams;
}

int outputs_check_apart(const struct outputs *outputs, const struct stream *input,
                        struct error *err)
{
    for (size_t i = 0; i < outputs->count; i++) {
        if (named_stream_leads_to(&outputs->items[i].named, input))
            return fail_input(err, "%s: stream %s is the input stream under another name",
                              outputs->items[i].plan.key, outputs->items[i].plan.name);
    }
    return 0;
}

void outputs_compare_versions(const struct outputs *outputs, const struct stream *input)
{
    const struct stream_info *camera = stream_info(input);
    for (size_t i = 0; i < outputs->count; i++) {
        const struct stream *output = outputs->streams[i].stream;
        if (!output || strcmp(stream_info(output)->version, camera->version) == 0)
            continue;
        log_warning("input stream %s has version %s, but output stream %s has %s, and milk opens "
                    "only its own; "
                    "set streams.version = \"input\", and remove the outputs that exist",
                    camera->name, camera->version, stream_info(output)->name,
                    stream_info(output)->version);
        return;
    }
}

static bool has_guessed_version(const struct outputs *outputs, size_t index)
{
    const struct stream *stream = outputs->streams[index].stream;
    return stream && outputs->items[index].created &&
           strcmp(stream_info(stream)->version, stream_version_for(outputs->settings)) != 0;
}

bool outputs_guessed_version(const struct outputs *outputs)
{
    for (size_t i = 0; i < outputs->count; i++)
        if (has_guessed_version(outputs, i))
            return true;
    return false;
}

void outputs_remove_misfits(const struct outputs *outputs, const struct generation *fitted)
{
    for (size_t i = 0; i < outputs->count; i++) {
        const struct output_state *item = &outputs->items[i];
        if ((item->created && !shape_equal(item->plan.shape, output_plan(fitted, i).shape)) ||
            has_guessed_version(outputs, i))
            stream_remove(outputs->settings->streams.directory, item->plan.name, NULL);
    }
}

static void release_mirrors(struct outputs *outputs)
{
    for (size_t i = 0; i < outputs->count; i++)
        if (outputs->items[i].plan.drives_mirror)
            stream_unlock(outputs->streams[i].stream, STREAM_LOCK_DRIVER);
    outputs->driving = false;
}

static int take_mirror(struct stream *mirror, struct error *err)
{
    enum stream_health health = stream_check(mirror);
    if (health != STREAM_CURRENT)
        return fail_runtime(err, "stream %s %s, and cannot be written yet",
                            stream_info(mirror)->name, stream_health_text(health));
    return stream_lock(mirror, STREAM_LOCK_DRIVER, err);
}

int outputs_take_mirrors(struct outputs *outputs, struct error *err)
{
    for (size_t i = 0; i < outputs->count; i++) {
        if (outputs->items[i].plan.drives_mirror &&
            take_mirror(outputs->streams[i].stream, err) < 0) {
            if (!outputs->driving)
                release_mirrors(outputs);
            return -1;
        }
    }
    outputs->driving = true;
    return 0;
}

/* An output that has become a link to a camera, or to another output, must not be followed. */
static int check_still_apart(const struct outputs *outputs, size_t index, struct error *err)
{
    const struct settings *settings = outputs->settings;
    const struct output_plan *plan = &outputs->items[index].plan;
    for (size_t i = 0; i < settings->sensor_count; i++)
        if (same_stream(settings->streams.directory, plan->name,
                        settings_input(settings, i)->stream))
            return fail_input(err, "%s: stream %s is the input stream under another name",
                              plan->key, plan->name);
    for (size_t i = 0; i < outputs->count; i++)
        if (i != index &&
            same_stream(settings->streams.directory, plan->name, outputs->items[i].plan.name))
            return fail_input(err, "%s: stream %s is %s under another name", plan->key, plan->name,
                              outputs->items[i].plan.key);
    return 0;
}

static int reopen(struct outputs *outputs, size_t index, bool replace, struct loop *loop,
                  struct error *err)
{
    struct output_state *item = &outputs->items[index];
    bool drives = outputs->driving && item->plan.drives_mirror;
    if (check_still_apart(outputs, index, err) < 0)
        return -1;
    struct named_stream fresh = named_stream_successor(&item->named);
    if (open_output(outputs, index, false, &fresh, err) < 0 &&
        (!replace || open_output(outputs, index, true, &fresh, err) < 0))
        return -1;
    if (drives && stream_lock(fresh.stream, STREAM_LOCK_DRIVER, err) < 0) {
        named_stream_close(&fresh);
        return -1;
    }
    outputs->streams[index] = output_for_loop(&fresh);
    loop_set_output(loop, index, outputs->streams[index]);
    named_stream_replace(&item->named, &fresh);
    return 0;
}

static void stop_driving(const struct output_state *item, enum stream_health health,
                         struct loop *loop)
{
    char culprit[CULPRIT_SIZE];
    snprintf(culprit, sizeof culprit, "%s %s%s", item->plan.name, stream_health_text(health),
             health == STREAM_REPLACED ? ", or its link was pointed elsewhere" : "");
    loop_open(loop, EVENT_OUTPUT_LOST, culprit);
}

/*
 * Moves to the file that the output's name now leads to. A new stream is created only if the name
 * has stayed absent or the loop's own file has stayed damaged, so that another program's stream is
 * never replaced.
 */
static int follow(struct outputs *outputs, size_t index, struct loop *loop, struct error *err)
{
    struct output_state *item = &outputs->items[index];
    enum stream_health health =
        item->named.stream ? named_stream_check(&item->named) : STREAM_CURRENT;
    if (health == STREAM_CURRENT)
        return 0;
    if (item->plan.drives_mirror && loop_is_driving(loop))
        stop_driving(item, health, loop);
    bool overdue = named_stream_overdue(&item->named);
    if (health == STREAM_REMOVED && !overdue)
        return 0;
    if (reopen(outputs, index, health == STREAM_DAMAGED && overdue, loop, err) < 0)
        return overdue ? -1 : 0;
    log_warning("output stream %s %s; writing to the new one", item->plan.name,
                stream_health_text(health));
    return 0;
}

void outputs_follow(struct outputs *outputs, struct loop *loop, struct monitor *monitor)
{
    struct error why = {0}, err;
    if (outputs->driving && !outputs->always_driving && !loop_is_driving(loop))
        release_mirrors(outputs);
    for (size_t i = 0; i < outputs->count; i++)
        if (follow(outputs, i, loop, &err) < 0)
            why = err;
    monitor_obstacle(monitor, OBSTACLE_OUTPUT, why.kind ? &why : NULL);
}
