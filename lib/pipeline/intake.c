#include "lib/pipeline/intake.h"

#include <string.h>

#include "base/memory.h"
#include "lib/stages/card_work.h"

static size_t slices_of(const struct sensor *sensor)
{
    return sensor->slicing ? sensor->slicing->slices : 1;
}

/* A sensor's first stage takes the pixels instead. */
static const float *input_of(const struct intake *intake, const struct sensor *sensor, size_t place)
{
    return place > sensor->first_stage ? intake->generation->parts[place - 1]->values[0] : NULL;
}

static void draft_next(struct intake *intake, const struct sensor *sensor,
                       struct sensor_progress *progress)
{
    size_t index = sensor->first_stage + progress->drafted++;
    struct stage *stage = generation_stage(intake->generation, index);
    struct pass *pass = &progress->pass;
    pass->input = input_of(intake, sensor, index);
    pass->verdict = stage_type(stage)->draft(stage, pass);
    if (pass->verdict == VERDICT_GOOD && progress->broken == index + 1)
        pass->verdict = VERDICT_NOT_FINITE;
    part_times_lap(intake->times, index);
}

static void draft_slice(struct intake *intake, const struct sensor *sensor,
                        struct sensor_progress *progress)
{
    for (size_t i = sensor->first_stage;
         i < (progress->broken ? progress->broken : sensor->end_stage); i++) {
        struct stage *stage = generation_stage(intake->generation, i);
        progress->pass.input = input_of(intake, sensor, i);
        if (!stage_type(stage)->draft_slice(stage, &progress->pass, progress->taken))
            progress->broken = i + 1;
        part_times_lap(intake->times, i);
    }
    progress->taken++;
}

/*
 * The devices wake while the only sensor's stages run. A whole frame that needs no more than
 * calibrating goes straight into x. All else is copied there, so that it can be stored again.
 */
static void wake_devices(const struct generation *generation, struct sensor_progress *progress)
{
    const struct sensor *sensor = &generation->sensors[0];
    if (sensor->slicing && generation->first_shared_stage < generation->stage_count) {
        struct stage *next = generation_stage(generation, generation->first_shared_stage);
        if (stage_type(next)->prepare_slices)
            stage_type(next)->prepare_slices(next);
    }
    float *x = multiply_begin(generation->first_multiply);
    if (sensor->slicing || sensor->end_stage > sensor->first_stage + 1)
        return;
    progress->pass.destination = x;
    progress->pass.route = split_route(generation->first_multiply->split);
    progress->stored = 1;
}

static void draft_slices(struct intake *intake, const struct sensor *sensor,
                         struct sensor_progress *progress)
{
    if (sensor->slicing) {
        while (progress->taken < progress->ordered)
            draft_slice(intake, sensor, progress);
    } else {
        progress->taken = 1;
        draft_next(intake, sensor, progress);
    }
}

static bool order_from_card(const struct intake *intake, const struct sensor *sensor,
                            struct sensor_progress *progress, const void *on_card)
{
    const struct pass *pass = &progress->pass;
    void *raw =
        pass->raw ? pass->raw : generation_stage(intake->generation, sensor->first_stage)->raw;
    return card_work_start(sensor->card, (struct pixel_source){pass->pixels, pass->type, raw},
                           on_card, progress->taken, progress->ordered);
}

enum intake_result intake_take(struct intake *intake, size_t index, const struct pass *pass,
                               const void *on_card, size_t end_slice)
{
    const struct generation *generation = intake->generation;
    const struct sensor *sensor = &generation->sensors[index];
    struct sensor_progress *progress = &intake->sensors[index];
    progress->ordered = min_size(end_slice, slices_of(sensor));
    if (progress->ordered <= progress->taken)
        return INTAKE_DONE;
    if (progress->taken == 0) {
        progress->pass = *pass;
        if (sensor->card && order_from_card(intake, sensor, progress, on_card))
            progress->pass.card = sensor->card;
        if (generation->sensor_count == 1 && generation->first_multiply)
            wake_devices(generation, progress);
    } else if (progress->pass.card && !order_from_card(intake, sensor, progress, on_card)) {
        return INTAKE_FAILED;
    }
    part_times_resume(intake->times);
    progress->ordered_ns = intake->times->lap_ns;
    if (progress->pass.card)
        return INTAKE_BUSY;
    draft_slices(intake, sensor, progress);
    return INTAKE_DONE;
}

enum intake_result intake_poll(struct intake *intake, size_t index, size_t *oldest_slice)
{
    const struct sensor *sensor = &intake->generation->sensors[index];
    enum card_progress progress = card_work_poll(sensor->card);
    if (progress != CARD_DONE)
        return progress == CARD_BUSY ? INTAKE_BUSY : INTAKE_FAILED;
    intake->times->lap_ns = intake->sensors[index].ordered_ns; /* the card's time is calibrate's */
    *oldest_slice = card_work_oldest_slice(sensor->card);
    draft_slices(intake, sensor, &intake->sensors[index]);
    /* The devices need not wait until the slopes are judged: no NaN from a card is UNSET_BITS. */
    intake->generation->parts[sensor->end_stage - 1]->values[0] = spots_slopes(sensor->card->spots);
    return INTAKE_DONE;
}

static bool is_finished(const struct sensor *sensor, const struct sensor_progress *progress)
{
    return sensor->first_stage + progress->drafted == sensor->end_stage;
}

void intake_finish(struct intake *intake, size_t index, bool closed)
{
    const struct sensor *sensor = &intake->generation->sensors[index];
    struct sensor_progress *progress = &intake->sensors[index];
    progress->pass.closed = closed;
    while (progress->taken == slices_of(sensor) && progress->pass.verdict == VERDICT_GOOD &&
           !is_finished(sensor, progress))
        draft_next(intake, sensor, progress);
}

static void store_runs(struct multiply *multiply, const struct sensor *sensor,
                       struct slice_runs runs, bool announce)
{
    float *x = multiply_begin(multiply);
    enum route route = split_route(multiply->split);
    for (const struct pixel_run *run = runs.items; runs.count > 0; runs.count--, run++) {
        size_t first = sensor->first_column + run->first;
        multiply->kernels->copy(sensor->last->values[0] + run->first, x + first, NULL, run->count,
                                route);
        if (announce)
            multiply_announce(multiply, first, first + run->count);
    }
}

void intake_store(struct intake *intake, bool announce)
{
    const struct generation *generation = intake->generation;
    for (size_t i = 0; generation->first_multiply && i < generation->sensor_count; i++) {
        const struct sensor *sensor = &generation->sensors[i];
        struct sensor_progress *progress = &intake->sensors[i];
        if (progress->broken || progress->pass.verdict != VERDICT_GOOD ||
            !(sensor->slicing || progress->pass.card || is_finished(sensor, progress)))
            continue;
        struct pixel_run all = {0, sensor->last->form.count};
        for (; progress->stored < progress->taken; progress->stored++)
            store_runs(generation->first_multiply, sensor,
                       sensor->slicing ? slicing_runs(sensor->last->form.slicing, progress->stored)
                                       : (struct slice_runs){&all, 1},
                       announce);
    }
}

void intake_withdraw(struct intake *intake)
{
    struct multiply *multiply = intake->generation->first_multiply;
    if (!multiply)
        return;
    multiply_cancel(multiply);
    multiply_rest(multiply);
    for (size_t i = 0; i < intake->generation->sensor_count; i++)
        intake->sensors[i].stored = 0;
}

void intake_forget(struct intake *intake, size_t index)
{
    const struct sensor *sensor = &intake->generation->sensors[index];
    struct sensor_progress *progress = &intake->sensors[index];
    if (progress->stored > 0 || intake->generation->sensor_count == 1)
        intake_withdraw(intake);
    *progress = (struct sensor_progress){0};
    for (size_t i = sensor->first_stage; i < sensor->end_stage; i++) {
        struct stage *stage = generation_stage(intake->generation, i);
        memset(stage->part.values, 0, sizeof stage->part.values);
    }
}

/* A verdict that opens the loop at once comes before those that are only counted. */
const struct sensor_progress *intake_culprit(const struct intake *intake)
{
    const struct sensor_progress *culprit = NULL;
    for (size_t i = 0; i < intake->generation->sensor_count; i++) {
        enum verdict verdict = intake->sensors[i].pass.verdict;
        if (verdict == VERDICT_LOW_FLUX)
            return &intake->sensors[i];
        if (verdict != VERDICT_GOOD && !culprit)
            culprit = &intake->sensors[i];
    }
    return culprit;
}

void intake_commit(struct intake *intake, enum verdict verdict, struct part_readings *readings)
{
    for (size_t index = 0; index < intake->generation->sensor_count; index++) {
        size_t first = intake->generation->sensors[index].first_stage;
        struct pass *pass = &intake->sensors[index].pass;
        pass->verdict = verdict;
        for (size_t i = first + intake->sensors[index].drafted; i-- > first;) {
            struct stage *stage = generation_stage(intake->generation, i);
            pass->readings = &readings[i];
            if (stage_type(stage)->commit)
                stage_type(stage)->commit(stage, pass);
        }
    }
}
