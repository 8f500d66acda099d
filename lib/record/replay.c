#include "lib/record/replay.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/isa.h"
#include "lib/record/replay_output.h"
#include "lib/record/state_pieces.h"
#include "lib/util/interrupt.h"
#include "lib/util/progress.h"
#include "lib/util/team.h"

struct replay {
    const struct replay_options *options;
    struct replay_result *result;
    struct pipeline *pipeline;
    struct replay_output *output; /* or NULL */
    fenv_t loading;     /* the daemon builds generations on a thread that keeps denormals */
    int64_t generation; /* the number of the pipeline's generation */
    bool follows;       /* the pipeline's state is that after the record before */
    uint64_t next_sequence, unseen;
    bool was_closed; /* in the record before */
};

bool replay_is_trial(const struct replay_options *options)
{
    return options->settings || options->change_count > 0;
}

/* The threads that a multiply on one CPU thread could keep busy, with a megabyte for each. */
static double threads_wanted(const struct split_request *request)
{
    if (request->device_count != 1 || request->devices->kind != DEVICE_CPU ||
        request->devices->host[0])
        return 0;
    return (double)(request->rows * request->columns * precision_bytes(request->precision)) / 1e6;
}

/*
 * `--device cpu` stands for up to half of the processors, since a loop may need the others. The
 * multiplies run in turn, so their total time is least if they share by the roots of their sizes.
 * The number of threads changes no bit.
 */
static struct device_pool *plan(const struct replay_options *options,
                                const struct generation *generation, struct error *err)
{
    static const struct device_id cpus[DEVICES_MAX] = {{.kind = DEVICE_CPU}};
    struct loop_demand demand;
    jobs_demand(generation, &demand);
    struct split_request *end = demand.requests + (options->device ? demand.request_count : 0);
    size_t threads = min_size(max_size(team_processors() / 2, 1), DEVICES_MAX);
    double roots = 0;
    for (struct split_request *request = demand.requests; request < end; request++)
        roots += sqrt(threads_wanted(request));
    for (struct split_request *request = demand.requests; request < end; request++) {
        double wanted = threads_wanted(request);
        if (wanted < 2)
            continue;
        /* The replay's own thread takes a band of each multiply. */
        double share = 1 + round((double)(threads - 1) * sqrt(wanted) / roots);
        request->devices = cpus;
        request->device_count = min_size((size_t)fmin(share, wanted), request->rows);
    }
    return device_pool_plan_alone(&demand, err);
}

/* Takes over `generation`, on failure too. */
static int open_pipeline(struct replay *replay, struct generation *generation, const char *storages,
                         struct error *err)
{
    struct device_pool *pool = plan(replay->options, generation, err);
    if (!pool) {
        generation_free(generation);
        return fail_prefix(err, "cannot use the recorded devices (see --device)");
    }
    if (storages)
        device_pool_fix_storages(pool, storages);
    struct replay_result *result = replay->result;
    result->stage_count = generation->vector_count;
    for (size_t i = 0; i < generation->vector_count; i++)
        memcpy(result->stages[i].name, generation->vectors[i].name, VECTOR_NAME_SIZE);
    struct error warning;
    replay->pipeline = pipeline_create(generation, pool, &warning, err);
    if (!replay->pipeline)
        return -1;
    pipeline_warm_up(replay->pipeline);
    replay->follows = false;
    return 0;
}

/* Takes over `next`. Other mirror modes are adopted only while open, as they were in the loop. */
static int adopt(struct replay *replay, struct generation *next, struct error *err)
{
    if (settings_check_live(pipeline_generation(replay->pipeline)->settings, next->settings, err) <
            0 ||
        pipeline_prepare(replay->pipeline, next, true, err) < 0) {
        generation_free(next);
        return -1;
    }
    cpu_flush_denormals();
    struct generation *old = pipeline_adopt(replay->pipeline, next);
    if (!old) {
        pipeline_signal(replay->pipeline, EVENT_OPEN);
        replay->was_closed = false;
        old = pipeline_adopt(replay->pipeline, next);
    }
    generation_free(old);
    return 0;
}

static int change_generation(struct replay *replay, const struct telemetry_record *record,
                             struct error *err)
{
    const struct telemetry_file *file = record->file;
    const struct generation *present =
        replay->pipeline ? pipeline_generation(replay->pipeline) : NULL;
    fesetenv(&replay->loading);
    struct generation *next = load_generation(file, replay->options, present, err);
    if (!next)
        return -1;
    replay->generation = record->fields[FIELD_GENERATION];
    replay->result->generations++;
    return present ? adopt(replay, next, err) : open_pipeline(replay, next, file->storages, err);
}

static int check_file(const struct generation *generation, const struct telemetry_file *file,
                      struct error *err)
{
    if (generation->controller && file->every > 1)
        return fail_input(err, "%s holds one frame in %ld, and the controller needs them all",
                          file->path, file->every);
    const struct columns *columns = &file->columns;
    bool fits = columns->inputs == generation->sensor_count;
    for (size_t i = 0; fits && i < columns->inputs; i++)
        fits = shape_equal(generation->sensors[i].frame, columns->items[i].shape);
    for (size_t i = 0; fits && i < generation->sample_count; i++) {
        int column = columns_find(columns, generation->samples[i].name);
        fits = column >= 0 &&
               generation->samples[i].count == shape_count(columns->items[column].shape);
    }
    return fits ? 0 : fail_input(err, "%s does not fit %s", file->path, file->settings);
}

/* Returns 1 if the record's state fits and is now the pipeline's, 0 if it does not fit, or -1. */
static int restore(struct pipeline *pipeline, const struct telemetry_record *record,
                   struct error *err)
{
    const struct generation *generation = pipeline_generation(pipeline);
    float *state = calloc(saved_state_size(generation), sizeof *state);
    if (!state)
        return fail_memory(err);
    bool fits = state_pieces_convert(record, generation, state);
    if (fits)
        pipeline_restore(pipeline, state);
    free(state);
    return fits;
}

/* Since the last frame, the recorded ramp to zero made either one move or all that were left. */
static void follow_zero(struct pipeline *pipeline, const struct telemetry_record *record)
{
    bool arrived = record->file->version == 1 || !record->state ||
                   !saved_state_is_zeroing(record->state, record->state_size);
    pipeline_signal(pipeline, EVENT_ZERO);
    do
        pipeline_move(pipeline);
    while (arrived && pipeline_is_zeroing(pipeline));
}

/* A trial goes on from its own state, and takes the recorded state only at the start or after a
 * gap. */
static int set_state(struct replay *replay, const struct telemetry_record *record,
                     struct error *err)
{
    const struct generation *generation = pipeline_generation(replay->pipeline);
    const struct telemetry_file *file = record->file;
    bool trial = replay_is_trial(replay->options);
    if (file->every > 1)
        return 0;
    int restored = trial && replay->follows ? 0 : restore(replay->pipeline, record, err);
    if (restored < 0)
        return -1;
    if (restored) {
        replay->unseen = 0;
        replay->was_closed = pipeline_open_reason(replay->pipeline) == OPEN_NOT;
    } else if (!trial && (record->state || record->row == 0)) {
        return fail_input(err, "%s: its state does not fit %s", file->path, file->settings);
    } else if (record->zeroed && generation->controller) {
        follow_zero(replay->pipeline, record);
    }
    pipeline_rest(replay->pipeline);
    return 0;
}

/* The loop is opened and closed when the recorded loop was, and may also open by itself. */
static void follow_steering(struct replay *replay, const struct telemetry_record *record)
{
    bool closed = record->fields[FIELD_CLOSED];
    bool differs = closed != (pipeline_open_reason(replay->pipeline) == OPEN_NOT);
    if (closed != replay->was_closed && differs && (!closed || pipeline_resume(replay->pipeline)))
        pipeline_signal(replay->pipeline, closed ? EVENT_CLOSE : EVENT_OPEN);
    replay->was_closed = closed;
}

/* For the first record of a file, or after a change. */
static int begin(struct replay *replay, const struct telemetry_record *first, struct error *err)
{
    const struct telemetry_file *file = first->file;
    if (file->columns.inputs == 0)
        return fail_input(err, "%s has no frames to replay: record.stages lacked \"input\"",
                          file->path);
    replay->follows =
        first->row > 0 || (uint64_t)first->fields[FIELD_SEQUENCE] == replay->next_sequence;
    replay->result->gaps += replay->result->frames > 0 && !replay->follows;
    if (((!replay->pipeline || replay->generation != first->fields[FIELD_GENERATION]) &&
         change_generation(replay, first, err) < 0) ||
        check_file(pipeline_generation(replay->pipeline), file, err) < 0 ||
        set_state(replay, first, err) < 0)
        return -1;
    follow_steering(replay, first);
    return replay->output ? replay_output_begin(replay->output, replay->pipeline, first, err) : 0;
}

static void feed_samples(struct generation *generation, const struct telemetry_record *record)
{
    for (struct sample *sample = generation->samples;
         sample < generation->samples + generation->sample_count; sample++) {
        const void *values = telemetry_values(record, sample->name, NULL);
        if (!values)
            continue;
        memcpy(sample->incoming, values, sample->count * sizeof(float));
        generation_take_sample(generation, sample);
    }
}

/* Returns whether any bit differs. */
static bool compare_vector(struct stage_comparison *stage, const void *recorded_bytes,
                           const void *replayed_bytes, size_t count)
{
    const float *recorded = recorded_bytes, *replayed = replayed_bytes;
    for (size_t i = 0; i < count; i++) {
        double a = recorded[i], b = replayed[i];
        stage->recorded_squares += a * a;
        stage->replayed_squares += b * b;
        stage->error_squares += (a - b) * (a - b);
    }
    bool different = memcmp(recorded_bytes, replayed_bytes, count * sizeof(float)) != 0;
    stage->frames++;
    stage->values += count;
    stage->different += different;
    return different;
}

static void compare(struct replay *replay, const struct telemetry_record *record,
                    enum verdict verdict)
{
    struct replay_result *result = replay->result;
    const struct generation *generation = pipeline_generation(replay->pipeline);
    bool different = verdict != record->fields[FIELD_VERDICT] ||
                     (pipeline_open_reason(replay->pipeline) == OPEN_NOT) !=
                         (record->fields[FIELD_REASON] == OPEN_NOT);
    result->unlike += different;
    for (size_t i = 0; i < generation->vector_count; i++) {
        const struct vector *vector = &generation->vectors[i];
        size_t count;
        const void *recorded = telemetry_values(record, vector->name, &count);
        const float *replayed =
            recorded && count == shape_count(vector->shape) ? vector_values(vector) : NULL;
        if (replayed)
            different |= compare_vector(&result->stages[i], recorded, replayed, count);
    }
    /* A folder may hold files of several releases, so the first difference names its own. */
    if (result->different == 0)
        memcpy(result->recorded_by, record->file->creator, sizeof result->recorded_by);
    if (different && result->different++ == 0)
        result->first_different = record->fields[FIELD_FRAME];
    result->frames++;
}

static int run_frame(struct replay *replay, const struct telemetry_record *record,
                     struct error *err)
{
    struct pipeline *pipeline = replay->pipeline;
    int64_t fields[FIELDS];
    memcpy(fields, record->fields, sizeof fields);
    fields[FIELD_MISSED] = (int64_t)replay->unseen;
    fields[FIELD_CLOSED] = pipeline_open_reason(pipeline) == OPEN_NOT;

    feed_samples(pipeline_generation(pipeline), record);
    for (size_t i = 0; i < pipeline_generation(pipeline)->sensor_count; i++)
        pipeline_take(pipeline, i, record->values[i], record->file->columns.input_types[i], NULL);
    /* A frame's age is not recorded, but only what the loop made of it. */
    if (record->fields[FIELD_VERDICT] == VERDICT_STALE)
        pipeline_mark_stale(pipeline);
    enum verdict verdict = pipeline_compute(pipeline, replay->unseen);
    pipeline_complete(pipeline);
    replay->unseen = 0;
    fields[FIELD_VERDICT] = verdict;
    compare(replay, record, verdict);
    int result = replay->output
                     ? replay_output_add(replay->output, pipeline, fields, record->values, err)
                     : 0;
    pipeline_rest(pipeline);
    return verdict == VERDICT_NO_DEVICE ? fail_runtime(err, "a device failed") : result;
}

static int run_record(struct replay *replay, const struct telemetry_record *record,
                      struct error *err)
{
    if (interrupt_requested())
        return fail_runtime(err, "interrupted");
    if (record->begins && begin(replay, record, err) < 0)
        return -1;
    if (!record->values[0])
        return fail_input(err, "%s: row %zu has no frame", record->file->path, record->row + 1);
    replay->next_sequence =
        (uint64_t)record->fields[FIELD_SEQUENCE] + (uint64_t)record->file->every;
    replay->unseen += (uint64_t)record->fields[FIELD_MISSED];
    /* To the controller, a frame on which a device failed was just another missed frame. */
    if (record->fields[FIELD_VERDICT] != VERDICT_NO_DEVICE)
        return run_frame(replay, record, err);
    replay->unseen++;
    return 0;
}

int replay_run(const char *path, const struct replay_options *options, struct replay_result *result,
               struct error *err)
{
    *result = (struct replay_result){0};
    struct replay replay = {.options = options, .result = result};
    fegetenv(&replay.loading);
    struct telemetry *telemetry = telemetry_open(path, NULL, err);
    if (telemetry && options->output)
        replay.output = replay_output_open(options->output, err);
    int status = telemetry && (replay.output || !options->output) ? 1 : -1;
    const struct telemetry_record *record;
    while (status > 0 && (status = telemetry_next(telemetry, &record, err)) > 0) {
        status = run_record(&replay, record, err) < 0 ? -1 : 1;
        telemetry_show_progress(telemetry, "replaying");
    }
    progress_clear();
    if (telemetry && telemetry_damage(telemetry))
        error_format(&result->damage, ERROR_INPUT, "%s", telemetry_damage(telemetry));
    fesetenv(&replay.loading);
    if (status == 0 && result->frames == 0)
        status = fail_input(err, "%s holds no recorded frames", path);
    if (status == 0 && replay.output)
        status = replay_output_commit(replay.output, err);
    replay_output_close(replay.output);
    pipeline_free(replay.pipeline);
    telemetry_close(telemetry);
    return status;
}
