#include "tools/measure/sensor_gain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/spread.h"
#include "lib/control/integrator.h"
#include "lib/util/interrupt.h"
#include "lib/util/log.h"
#include "lib/util/progress.h"
#include "shm/reader.h"
#include "tools/measure/dither.h"

static const double USUAL_DELAY = 2.5;

/* For white noise, this times the median change between two frames is three times the rms. */
static const double AMPLITUDE_IN_CHANGES = 3.1;
enum { WATCHED_CHANGES = 101 };

/*
 * A gain counts as measured if both the gain and the dither on the mirror are this many standard
 * errors above 0.
 */
static const double SIGNIFICANT = 4;
/* A gain draws a warning if its relative standard error is above this. */
static const double POOR = 0.05;
/* The mirror must follow at least this share of the dither. */
static const double LEAST_FOLLOWED = 0.02;

/* How soon a wait notices a signal, or a loop that has opened. */
static const int64_t LOOK_NS = 20 * NS_PER_MS;

struct run {
    const struct sensor_gain_job *job;
    struct sensor_gains *result;
    struct running_loop loop;
    const struct control_settings *control;
    double delay; /* as far as the settings know it */
    struct dither *dither;
    struct stream *stream; /* of the measured modes */
    struct reader *reader;
    struct array measured;
    int64_t deadline_ns; /* for the next frame that is of use */
    size_t *chosen, chosen_count;
    size_t reversed; /* modes whose gain is clearly below 0 */
    double delay_sum;
};

/* Modes that are dithered together. */
struct turn {
    size_t count, modes[GAIN_FIT_MOST_MODES];
    double amplitudes[GAIN_FIT_MOST_MODES];
};

static void extend_deadline(struct run *run)
{
    run->deadline_ns = clock_now_ns() + (int64_t)(run->job->timeout * 1e9);
}

/* Gives the turn's modes in the next frame, and the camera's count for it. */
static int next_frame(struct run *run, const struct turn *turn, double *measured, uint64_t *origin,
                      struct error *err)
{
    while (!interrupt_requested()) {
        struct frame frame;
        struct stream_mark mark;
        bool came =
            reader_wait(run->reader, clock_now_ns() + LOOK_NS, NULL, &frame) == READER_FRAME &&
            stream_copy(run->stream, run->measured.data, ELEMENT_F64, 0, &mark, NULL) == 0;
        if (!came &&
            (dither_check(run->dither, err) < 0 || stream_require_current(run->stream, err) < 0))
            return -1;
        if (clock_now_ns() > run->deadline_ns)
            return fail_runtime(err,
                                "stream %s gave no run of consecutive frames for %g s; see that "
                                "the camera runs, and that loop %s misses few frames",
                                stream_info(run->stream)->name, run->job->timeout, run->loop.name);
        if (!came)
            continue;
        for (size_t i = 0; i < turn->count; i++)
            measured[i] = run->measured.f64[turn->modes[i]];
        *origin = mark.origin_count;
        return 0;
    }
    return fail_runtime(err, "interrupted");
}

/*
 * Chooses each amplitude from the mode's change over one lag, which measures the residual near the
 * dither's band. The median is used, since it ignores wild frames.
 */
static int choose_amplitudes(struct run *run, struct turn *turn, struct error *err)
{
    double changes[GAIN_FIT_MOST_MODES][WATCHED_CHANGES], before[GAIN_FIT_MOST_MODES] = {0};
    uint64_t last = 0, lag = gain_fit_lag(run->delay);
    for (size_t taken = 0; taken <= WATCHED_CHANGES;) {
        double now[GAIN_FIT_MOST_MODES];
        uint64_t origin;
        extend_deadline(run);
        if (next_frame(run, turn, now, &origin, err) < 0)
            return -1;
        if (taken && origin - last < lag)
            continue;
        for (size_t i = 0; i < turn->count; i++) {
            if (taken)
                changes[i][taken - 1] = fabs(now[i] - before[i]);
            before[i] = now[i];
        }
        last = origin;
        taken++;
    }
    for (size_t i = 0; i < turn->count; i++) {
        spread_sort(changes[i], WATCHED_CHANGES);
        turn->amplitudes[i] = AMPLITUDE_IN_CHANGES * changes[i][WATCHED_CHANGES / 2];
    }
    return 0;
}

static bool is_precise(const struct run *run, const struct turn *turn,
                       const struct gain_estimate *estimate)
{
    for (size_t i = 0; i < turn->count; i++)
        if (turn->amplitudes[i] > 0 &&
            (estimate->errors[i] > run->job->precision * fabs(estimate->gains[i]) ||
             estimate->strengths[i] < SIGNIFICANT))
            return false;
    return true;
}

static int play(struct run *run, const struct turn *turn, struct gain_fit *fit,
                struct gain_estimate *estimate, struct error *err)
{
    double measured[GAIN_FIT_MOST_MODES], sent[GAIN_FIT_MOST_MODES], next[GAIN_FIT_MOST_MODES];
    uint64_t first, origin;
    extend_deadline(run);
    if (next_frame(run, turn, measured, &first, err) < 0)
        return -1;
    do {
        if (next_frame(run, turn, measured, &origin, err) < 0)
            return -1;
        bool paired = dither_read(run->dither, origin, turn->modes, sent, turn->count);
        for (size_t i = 0; i < turn->count; i++)
            next[i] = turn->amplitudes[i] * gain_fit_dither(fit, i, origin - first + 1);
        if ((!paired && dither_check(run->dither, err) < 0) ||
            dither_send(run->dither, turn->modes, next, turn->count, err) < 0)
            return -1;
        if (paired && gain_fit_add(fit, origin - first, measured, sent))
            extend_deadline(run);
        run->result->frames++;
    } while (!gain_fit_solve(fit, estimate) ||
             !(gain_fit_is_full(fit) || is_precise(run, turn, estimate)));
    return dither_send(run->dither, NULL, NULL, 0, err);
}

static void take_estimate(struct run *run, const struct turn *turn,
                          const struct gain_estimate *estimate)
{
    for (size_t i = 0; i < turn->count; i++) {
        double gain = estimate->gains[i], error = estimate->errors[i];
        bool clear = turn->amplitudes[i] > 0 && fabs(gain) > SIGNIFICANT * error &&
                     estimate->strengths[i] > SIGNIFICANT &&
                     estimate->sent[i] > LEAST_FOLLOWED * turn->amplitudes[i];
        bool measured = clear && gain > 0;
        run->result->modes[turn->modes[i]] =
            (struct mode_gain){gain, error, turn->amplitudes[i], measured};
        run->result->measured += measured;
        run->reversed += clear && gain < 0;
        run->delay_sum += measured ? estimate->delay : 0;
    }
}

static int measure_turn(struct run *run, struct turn *turn, struct error *err)
{
    if (run->job->amplitude == 0 && choose_amplitudes(run, turn, err) < 0)
        return -1;
    struct gain_fit *fit = gain_fit_create(turn->count, run->delay, run->job->frames, err);
    struct gain_estimate estimate;
    int status = fit ? play(run, turn, fit, &estimate, err) : -1;
    gain_fit_free(fit);
    if (status == 0)
        take_estimate(run, turn, &estimate);
    return status;
}

/*
 * A dither adds to the residual, on which a pyramid's gain depends. So only an eighth of the modes
 * are dithered at a time. Neighbouring modes are of like strength, and go into different turns.
 */
static int measure_turns(struct run *run, struct error *err)
{
    size_t together = run->job->together
                          ? run->job->together
                          : min_size(GAIN_FIT_MOST_MODES, (run->result->count + 7) / 8);
    size_t turns = (run->chosen_count + together - 1) / together;
    for (size_t done = 0; done < turns; done++) {
        progress_show("sensor gain", done, turns);
        struct turn turn = {0};
        for (size_t i = done; i < run->chosen_count; i += turns) {
            turn.amplitudes[turn.count] = run->job->amplitude;
            turn.modes[turn.count++] = run->chosen[i];
        }
        if (measure_turn(run, &turn, err) < 0)
            return -1;
    }
    return 0;
}

static int expand(const struct run *run, const char *key, float *values, struct error *err)
{
    struct setting setting;
    if (!settings_find(run->loop.settings, key, &setting))
        return settings_refuse_unknown(run->loop.settings, key, err);
    const char *location = setting_array(&setting);
    struct array array = {0};
    int status = location ? array_load(&array, location, NULL, ELEMENT_F32, err) : 0;
    if (status == 0)
        status = per_mode_expand(setting.field, setting.option, key, array.f32, array.count,
                                 run->result->count, values, err);
    array_free(&array);
    return status;
}

/*
 * Modes that are switched off are not dithered. Of the other modes, the first and the last are
 * always chosen.
 */
static int choose_modes(struct run *run, struct error *err)
{
    size_t count = run->result->count, in_use = 0;
    float *gains = calloc(2 * count, sizeof *gains);
    run->chosen = calloc(count, sizeof *run->chosen);
    run->result->modes = calloc(count, sizeof *run->result->modes);
    int status = gains && run->chosen && run->result->modes ? 0 : fail_memory(err);
    if (status == 0 && (expand(run, "control.gain", gains, err) < 0 ||
                        expand(run, "control.limit", gains + count, err) < 0))
        status = -1;
    for (size_t mode = 0; status == 0 && mode < count; mode++)
        if (gains[mode] > 0 && gains[count + mode] > 0 && dither_has_mode(run->dither, mode))
            run->chosen[in_use++] = mode;
    free(gains);
    for (size_t i = 0; i < in_use; i++)
        if (i % run->job->every == 0 || i == in_use - 1)
            run->chosen[run->chosen_count++] = run->chosen[i];
    if (status == 0 && in_use == 0)
        return fail_input(err, "loop %s has no mode in use; set its control.gain", run->loop.name);
    return status;
}

static int check_output(const struct run *run, struct error *err)
{
    const struct settings *settings = run->loop.settings;
    int status = array_check_output(run->job->output, NULL, 0, err);
    for (struct setting setting = {0}; status == 0 && settings_next(settings, &setting);) {
        const char *array = setting_array(&setting);
        if (array && strcmp(setting.key, "control.sensor_gain") != 0 &&
            array_same_place(array, run->job->output))
            status = fail_input(err, "%s is %s of loop %s; choose another name for the result",
                                run->job->output, setting.key, run->loop.name);
    }
    return status;
}

static int open_run(struct run *run, struct error *err)
{
    if (running_loop_open(&run->loop, run->job->loop, err) < 0 || check_output(run, err) < 0)
        return -1;
    if (!settings_controlled(run->loop.settings))
        return fail_input(err, "loop %s has no control group, and so cannot be closed",
                          run->loop.name);
    run->control = PART_SETTINGS(run->loop.settings, control);
    run->delay = isnan(run->control->delay) ? USUAL_DELAY : run->control->delay;
    const char *name = running_loop_modes_stream(&run->loop, err);
    run->dither = name ? dither_open(&run->loop, err) : NULL;
    run->stream = run->dither ? stream_open(NULL, name, err) : NULL;
    run->reader = run->stream ? reader_open(run->stream, NULL, err) : NULL;
    if (!run->reader ||
        array_create(&run->measured, stream_info(run->stream)->format.shape, ELEMENT_F64, err) < 0)
        return -1;
    run->result->count = run->measured.count;
    return choose_modes(run, err);
}

static int judge(const struct run *run, struct error *err)
{
    struct sensor_gains *result = run->result;
    if (result->measured == 0 && run->reversed)
        return fail_runtime(err, "the sensor answers with the opposite sign, which "
                                 "control.sensor_gain cannot hold; negate the matrix");
    if (result->measured == 0)
        return fail_runtime(err,
                            "the dither could not be told from noise in any mode; give a "
                            "larger --amplitude, and see that the mirror is not at its limits");
    size_t lost = 0, first_lost = 0, poor = 0;
    for (size_t i = run->chosen_count; i-- > 0;) {
        const struct mode_gain *mode = &result->modes[run->chosen[i]];
        lost += !mode->measured;
        first_lost = mode->measured ? first_lost : run->chosen[i];
        poor += mode->measured && mode->error > fmax(POOR, run->job->precision) * mode->gain;
    }
    if (lost)
        log_warning("%zu modes, from mode %zu on, showed no gain above 0 (%zu clearly below), and "
                    "have their neighbours'; raise --amplitude, or check their response",
                    lost, first_lost, run->reversed);
    if (poor)
        log_warning("%zu modes have a standard error above %.0f%%; raise --amplitude or --frames",
                    poor, 100 * fmax(POOR, run->job->precision));
    result->delay = run->delay_sum / (double)result->measured;
    if (fabs(result->delay - run->control->delay) > 0.5)
        log_warning("the dither shows a delay of %.1f frames, but control.delay is %g; measure the "
                    "latency again",
                    result->delay, run->control->delay);
    return 0;
}

/*
 * Gives the other modes gains on a straight line between the measured modes. Beyond the first and
 * the last measured mode the gain is constant.
 */
static void interpolate(struct sensor_gains *result)
{
    struct mode_gain *modes = result->modes;
    for (size_t gap = 0, end = 0; end <= result->count; end++) {
        if (end < result->count && !modes[end].measured)
            continue;
        double low = modes[gap ? gap - 1 : end].gain;
        double high = end < result->count ? modes[end].gain : low;
        for (size_t i = gap; i < end; i++)
            modes[i].gain = low + (high - low) * (double)(i - gap + 1) / (double)(end - gap + 1);
        gap = end + 1;
    }
}

static int save(const struct sensor_gain_job *job, const struct sensor_gains *result,
                struct error *err)
{
    struct array gains;
    if (array_create(&gains, shape_1d(result->count), ELEMENT_F32, err) < 0)
        return -1;
    for (size_t i = 0; i < result->count; i++)
        gains.f32[i] = (float)result->modes[i].gain;
    const struct fits_keyword cards[] = {
        {"MEASURE", FITS_TEXT, .text = "sensor-gain", .comment = "what was measured"},
        {"LOOP", FITS_TEXT, .text = job->loop, .comment = "the loop that was dithered"},
        {"NMEASURE", FITS_INTEGER, .integer = (int64_t)result->measured,
         .comment = "modes that are not interpolated"},
        {"NFRAMES", FITS_INTEGER, .integer = (int64_t)result->frames, .comment = "frames dithered"},
        {"DELAY", FITS_REAL, .real = result->delay, .comment = "[frames] as the dither showed it"},
    };
    struct array_saving saving = {.keywords = cards, .keyword_count = COUNT_OF(cards)};
    int status = array_save(&gains, job->output, &saving, err);
    array_free(&gains);
    return status;
}

int measure_sensor_gain(const struct sensor_gain_job *job, struct sensor_gains *result,
                        struct error *err)
{
    *result = (struct sensor_gains){0};
    struct run run = {.job = job, .result = result};
    bool done = open_run(&run, err) == 0 && dither_start(run.dither, err) == 0 &&
                measure_turns(&run, err) == 0;
    progress_clear();
    dither_close(run.dither);
    done = done && judge(&run, err) == 0;
    reader_close(run.reader);
    stream_close(run.stream);
    array_free(&run.measured);
    free(run.chosen);
    running_loop_close(&run.loop);
    if (!done)
        return -1;
    interpolate(result);
    return save(job, result, err);
}
