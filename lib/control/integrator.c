#include "lib/control/integrator.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/control/command_dither.h"
#include "lib/control/control_jobs.h"
#include "lib/control/control_law.h"
#include "lib/control/offloaded.h"
#include "lib/control/predictor_guard.h"
#include "lib/control/stability.h"
#include "lib/control/stability_check.h"

enum { OUTPUT_COMMAND, OUTPUT_OPEN_LOOP, OUTPUT_GAIN };

/* An adapted gain stays above this share of max_gain, so that it can soon rise again. */
static const float LEAST_GAIN_SHARE = 1e-3F;
/* With a filter, an adapted gain stays this factor away from a gain that is unstable. */
static const double GAIN_MARGIN = 1.5;

/* The settings, with a value for each mode. */
struct modal_values {
    size_t modes;
    float *gain, *mult, *limit, *max_step, *setpoint, *sensor_gain, *least_gain, *most_gain;
    float *error_gain; /* the share of the true error in what is integrated */
    float *rounded_mix, *dither;
    double *mix;
};
enum { MODAL_VECTORS = 11 };

struct integrator {
    struct controller controller;
    const struct control_settings *settings;
    struct control_jobs jobs;
    struct error_filter *filter;
    struct auto_gain *auto_gain;
    struct control *law;
    struct offloaded
        *offloaded; /* NULL unless the pseudo-open loop has slow mirrors to allow for */
    size_t added_offloaded;
    struct command_dither *dither;           /* or NULL */
    struct predictor_guard *predictor_guard; /* or NULL */
    size_t added_tuning;
    double *no_mix; /* zeros, with that guard */
    struct modal_values values;
    struct control_design design;
    const float *measured; /* of the step under way, or NULL for one between frames */
    bool closed;           /* and whether it follows them */
    size_t added_gains;    /* the place of the automatic gains' added state */
    float *expanded;       /* room for a sampled value with its ranges laid over it */
};

#define SETTINGS struct control_settings
#define WHILE_ABSENT(value) .may_be_absent = true, .neutral = (value)
static const struct option options[] = {
    {KEY(loop_gain), OPTION_REAL, LIVE, .fallback = 1, RANGE(-FLT_MAX, FLT_MAX),
     .help = "Multiplies every gain. A negative one reverses the feedback"},
    {KEY(loop_mult), OPTION_REAL, LIVE, .fallback = 1, RANGE(0, 1),
     .help = "Multiplies every mult, or 1 − leak"},
    {KEY(loop_limit), OPTION_REAL, LIVE, .fallback = 1, RANGE(0, FLT_MAX),
     .help = "Multiplies every limit"},
    {KEY(gain), OPTION_PER_MODE, LIVE, WHILE_ABSENT(1), RANGE(0, FLT_MAX),
     .help = "The share of the error that is corrected each frame"},
    {KEY(leak), OPTION_PER_MODE, LIVE, .fallback = 0.01, RANGE(0, 1),
     .help = "The share of the command that is forgotten each frame"},
    {KEY(mult), OPTION_PER_MODE, LIVE, .replaces = "leak", WHILE_ABSENT(1), .fallback = NAN,
     RANGE(0, FLT_MAX), .unset = "from leak",
     .help = "1 − leak, as cacao has it. Give one of the two. Times loop_mult it may be at most 1"},
    {KEY(limit), OPTION_PER_MODE, LIVE, WHILE_ABSENT(1), .any_value = true, .fallback = INFINITY,
     RANGE(0, FLT_MAX), .unset = "none", .help = "The largest size of the command"},
    {KEY(max_step), OPTION_PER_MODE, LIVE, .any_value = true, .fallback = INFINITY,
     RANGE(0, FLT_MAX), .unset = "none", .help = "The largest change of the command in one frame"},
    {KEY(setpoint), OPTION_PER_MODE, LIVE, WHILE_ABSENT(0), .sampled = "setpoint",
     RANGE(-FLT_MAX, FLT_MAX),
     .help = "What the measured modes are driven to. A stream is read on every frame"},
    {KEY(delay), OPTION_REAL, LIVE, .fallback = NAN, RANGE(0, 1000), .unset = "none",
     .help = "Frames from a command to its measurement, as `aortc measure latency` gives it"},
    {KEY(sensor_gain), OPTION_PER_MODE, LIVE, WHILE_ABSENT(1), .fallback = 1, RANGE(1e-4, 1e4),
     .help = "The share of the true error that the sensor reports. The pseudo-open loop divides y "
             "by it"},
    {KEY(open_loop_output), OPTION_OUTPUT, .unset = "none",
     .help = "Receives the pseudo-open-loop modes. Needs delay"},
    {KEY(auto_gain), OPTION_BOOL, LIVE,
     .help =
         "Each mode's gain adapts while the loop is closed, from loop_gain·gain on. Needs delay"},
    {KEY(max_gain), OPTION_PER_MODE, LIVE, .fallback = 1, RANGE(0, FLT_MAX),
     .help = "The largest size of an adapted gain, with loop_gain in it"},
    {KEY(gain_output), OPTION_OUTPUT, .unset = "none",
     .help = "Receives the gains in force, with loop_gain in them"},
    {KEY(filter), OPTION_ARRAY, LIVE, .unset = "none",
     .help = "Second-order sections on the error, as SciPy's sos: [6, sections], or [6, sections, "
             "modes]"},
    {KEY(predictor), OPTION_ARRAY, LIVE, .unset = "none",
     .help = "A filter over past pseudo-open-loop modes, newest first. Needs delay"},
    {KEY(predictor_mix), OPTION_PER_MODE, LIVE, .fallback = 1, RANGE(0, 1),
     .help = "The prediction's share of the command. A mode with no gain gets none"},
    {KEY(predictor_guard), OPTION_BOOL, LIVE,
     .help = "When the residual jumps, the integrator takes over until predictor or predictor_mix "
             "changes"},
    {KEY(dither), OPTION_PER_MODE, LIVE, RANGE(0, FLT_MAX),
     .help = "The size of a random ± step that is added to a closed loop's command on each frame"},
    {KEY(modal_response), OPTION_ARRAY, LIVE, .unset = "none",
     .help = "The control matrix times the response, [modes, modes]. Turns on pseudo-open-loop "
             "control. Needs delay"},
    {KEY(devices), OPTION_DEVICES, .unset = "by size",
     .help = "Where a predictor across modes and modal_response are multiplied. As "
             "reconstruct.devices, without workers"},
    POLICY_OPTIONS,
    {KEY(output), OPTION_OUTPUT, .unset = "none", .help = "Receives the modal command"},
    {0},
};

/* A factor that was meant to undo loop_mult is off by a rounding. */
static bool grows(const struct control_settings *settings, double mult)
{
    return settings->loop_mult * mult > 1 + FLT_EPSILON;
}

static int check(const void *values, const char *path, bool controlled, struct error *err)
{
    (void)path, (void)controlled;
    const struct control_settings *settings = values;
    const char *needs_delay = settings->predictor          ? "predictor"
                              : settings->modal_response   ? "modal_response"
                              : settings->open_loop_output ? "open_loop_output"
                              : settings->auto_gain        ? "auto_gain"
                                                           : NULL;
    if (needs_delay && isnan(settings->delay))
        return fail_input(err, "control.%s needs control.delay; 'aortc measure latency' gives it",
                          needs_delay);
    for (size_t i = 0; i < settings->devices.count; i++)
        if (settings->devices.items[i].host[0])
            return fail_input(err,
                              "control.devices names the worker at %s; name this host's devices",
                              settings->devices.items[i].host);
    if (settings->auto_gain && settings->delay > AUTO_GAIN_DELAY_MAX)
        return fail_input(err, "control.auto_gain needs a control.delay of at most %d frames",
                          AUTO_GAIN_DELAY_MAX);
    if (!settings->mult.array && !settings->mult.list && grows(settings, settings->mult.number))
        return fail_input(err, "control.mult times loop_mult is %g; the most is 1",
                          settings->loop_mult * settings->mult.number);
    return 0;
}

static void destroy(struct part *part)
{
    struct integrator *self = (struct integrator *)part;
    control_free(self->law);
    command_dither_free(self->dither);
    predictor_guard_free(self->predictor_guard);
    free(self->no_mix);
    offloaded_free(self->offloaded);
    free(self->controller.offloaded);
    error_filter_free(self->filter);
    auto_gain_free(self->auto_gain);
    control_jobs_release(&self->jobs);
    free(self->values.gain); /* which begins the room of all its vectors */
    free(self->values.mix);
    free(self->expanded);
    free(self);
}

static struct modal_values lay_out(size_t modes, float *room, double *mix)
{
    struct modal_values values = {.modes = modes};
    float **vectors[MODAL_VECTORS] = {&values.gain,       &values.mult,      &values.limit,
                                      &values.max_step,   &values.setpoint,  &values.sensor_gain,
                                      &values.least_gain, &values.most_gain, &values.rounded_mix,
                                      &values.error_gain, &values.dither};
    for (size_t i = 0; room && i < MODAL_VECTORS; i++)
        *vectors[i] = room + i * modes;
    values.mix = mix;
    return values;
}

static int expand_settings(const struct part_setup *setup, const struct modal_values *values,
                           struct error *err)
{
    const struct control_settings *settings = setup->settings;
    size_t modes = values->modes;
    float *gain = values->gain, *mult = values->mult, *limit = values->limit;
    bool divided = part_values(setup, "modal_response");
    bool leaks = !per_mode_is_set(&settings->mult);
    if (part_expand(setup, "gain", modes, gain, err) < 0 ||
        part_expand(setup, leaks ? "leak" : "mult", modes, mult, err) < 0 ||
        part_expand(setup, "limit", modes, limit, err) < 0 ||
        part_expand(setup, "max_step", modes, values->max_step, err) < 0 ||
        part_expand(setup, "setpoint", modes, values->setpoint, err) < 0 ||
        part_expand(setup, "sensor_gain", modes, values->sensor_gain, err) < 0 ||
        part_expand(setup, "max_gain", modes, values->most_gain, err) < 0 ||
        part_expand(setup, "dither", modes, values->dither, err) < 0 ||
        part_expand(setup, "predictor_mix", modes, values->rounded_mix, err) < 0)
        return -1;
    for (size_t i = 0; i < modes; i++) {
        gain[i] = (float)(settings->loop_gain * gain[i]);
        if (!isfinite(gain[i]))
            return fail_input(err, "control.gain times loop_gain overflows for mode %zu", i);
        /* The law with a modal response has divided the sensor's gain out already. */
        values->error_gain[i] = divided ? 1 : values->sensor_gain[i];
        if (leaks)
            mult[i] = 1 - mult[i];
        if (grows(settings, mult[i]))
            return fail_input(err, "control.mult times loop_mult is %g for mode %zu; the most is 1",
                              settings->loop_mult * mult[i], i);
        mult[i] = fminf((float)(settings->loop_mult * mult[i]), 1);
        limit[i] = settings->loop_limit > 0 ? (float)(settings->loop_limit * limit[i]) : 0;
        /* One number for all modes keeps its precision, on which recorded commands depend. */
        double number = settings->predictor_mix.number;
        values->mix[i] = values->rounded_mix[i] == (float)number ? number : values->rounded_mix[i];
    }
    return 0;
}

static void fix_gain(const struct modal_values *values, size_t mode)
{
    values->least_gain[mode] = values->most_gain[mode] =
        fminf(fabsf(values->gain[mode]), values->most_gain[mode]);
}

/*
 * The error of a predicted mode, or one that a slow sensor holds for many frames, says little about
 * its gain. That of a mode with a limit of 0 says nothing.
 */
static void bound_gains(const struct integrator *self, const struct modal_values *values,
                        const float *periods)
{
    for (size_t i = 0; i < values->modes; i++) {
        values->least_gain[i] =
            fminf(fabsf(values->gain[i]), LEAST_GAIN_SHARE * values->most_gain[i]);
        if ((self->jobs.predictor && values->mix[i] > 0) || values->limit[i] == 0 ||
            (periods && periods[i] > 0))
            fix_gain(values, i);
    }
}

/* A filter can make a loop ring slowly, which the automatic gains would take for too low a gain. */
static void bound_filtered_gains(struct integrator *self, const struct modal_values *values)
{
    struct stability stability = {0};
    for (size_t i = 0; i < values->modes; i++) {
        struct loop_model model = {.mult = values->mult[i], .delay = self->settings->delay};
        model.section_count = error_filter_sections(self->filter, i, model.sections);
        if (model.section_count == 0)
            continue;
        stability_analyse(&stability, &model);
        double start = fabsf(values->gain[i]), sensor = values->error_gain[i], low, high;
        if (!stability_range(&stability, start * sensor, &low, &high)) {
            fix_gain(values, i);
            continue;
        }
        low = fmin(start, low * GAIN_MARGIN / sensor);
        high = fmax(start, high / GAIN_MARGIN / sensor);
        values->most_gain[i] = fminf(values->most_gain[i], (float)high);
        values->least_gain[i] =
            fminf(fmaxf(values->least_gain[i], (float)low), values->most_gain[i]);
    }
}

static int make_law(struct integrator *self, const struct part_setup *setup,
                    struct modal_values values, struct error *err)
{
    const struct held_array *sos = part_array(setup, "filter")->held;
    double delay = self->settings->delay;
    if (expand_settings(setup, &values, err) < 0)
        return -1;
    bound_gains(self, &values, setup->periods);
    if (sos) {
        self->filter =
            error_filter_create(sos->array.f32, sos->array.shape, values.modes, values.gain, err);
        if (!self->filter)
            return -1;
        if (self->settings->auto_gain)
            bound_filtered_gains(self, &values);
    }
    if (self->settings->auto_gain) {
        struct auto_gain_setup gains = {.modes = values.modes,
                                        .delay = delay,
                                        .start = values.gain,
                                        .least = values.least_gain,
                                        .most = values.most_gain,
                                        .mult = values.mult,
                                        .sensor_gain = values.error_gain,
                                        .filter = self->filter};
        self->auto_gain = auto_gain_create(&gains, err);
        if (!self->auto_gain)
            return -1;
    }
    struct control_setup law = {.modes = values.modes,
                                .gain = values.gain,
                                .mult = values.mult,
                                .limit = values.limit,
                                .max_step = values.max_step,
                                .setpoint = values.setpoint,
                                .delay = delay,
                                .predictor = self->jobs.predictor,
                                .response = self->jobs.response,
                                .mix = values.mix,
                                .sensor_gain = values.sensor_gain,
                                .filter = self->filter,
                                .auto_gain = self->auto_gain};
    self->law = control_create(&law, err);
    return self->law ? 0 : -1;
}

static void note_design(struct integrator *self, const struct part_setup *setup)
{
    const struct modal_values *values = &self->values;
    self->design = (struct control_design){
        .modes = values->modes,
        .delay = self->settings->delay,
        .gain = values->gain,
        .mult = values->mult,
        .limit = values->limit,
        .sensor_gain = values->error_gain,
        .mix = values->mix,
        .filter = self->filter,
        .filter_array = part_array(setup, "filter")->held,
        .predictor_array = part_array(setup, "predictor")->held,
        .predictor_order = self->jobs.predictor ? predictor_order(self->jobs.predictor) : 0,
    };
}

static int follow_slow_mirrors(struct integrator *self, const struct part_setup *setup,
                               struct error *err)
{
    const struct loop_policy *policy = setup->settings;
    size_t modes = setup->input.count;
    if (!setup->offloads || isnan(self->settings->delay) || !policy->counts_offload)
        return 0;
    self->controller.offloaded = padded_alloc(modes);
    if (!self->controller.offloaded)
        return fail_memory(err);
    self->offloaded =
        offloaded_create(modes, self->settings->delay, part_values(setup, "modal_response"), err);
    if (!self->offloaded)
        return -1;
    self->added_offloaded =
        part_add_state(&self->controller.part, "offloaded", offloaded_state_size(self->offloaded));
    return 0;
}

static int add_dither(struct integrator *self, struct error *err)
{
    const struct modal_values *values = &self->values;
    bool any = false;
    for (size_t i = 0; i < values->modes; i++) {
        if (!control_in_use(self->law)[i])
            values->dither[i] = 0;
        any |= values->dither[i] > 0;
    }
    if (!any)
        return 0;
    self->dither =
        command_dither_create(values->modes, values->dither, values->limit, values->max_step, err);
    return self->dither ? 0 : -1;
}

static int add_predictor_guard(struct integrator *self, struct error *err)
{
    size_t modes = self->values.modes;
    if (!self->settings->predictor_guard)
        return 0;
    self->no_mix = calloc(modes, sizeof *self->no_mix);
    if (!self->no_mix)
        return fail_memory(err);
    self->predictor_guard = predictor_guard_create(modes, control_in_use(self->law), err);
    return self->predictor_guard ? 0 : -1;
}

/* The dither and the predictor's guard share a piece of state, in which an absent one has zeros. */
struct tuning_piece {
    size_t fallen_back, guard, dither, size;
};

static struct tuning_piece tuning_piece(size_t modes)
{
    size_t dither = 1 + predictor_guard_state_size(modes);
    return (struct tuning_piece){0, 1, dither, dither + command_dither_state_size(modes)};
}

static int set_up(struct integrator *self, const struct part_setup *setup, struct error *err)
{
    size_t modes = setup->input.count;
    self->settings = setup->settings;
    if (control_jobs_init(&self->jobs, &self->controller.part, setup, &self->settings->devices,
                          err) < 0)
        return -1;
    self->expanded = padded_alloc(modes);
    self->values =
        lay_out(modes, calloc(MODAL_VECTORS * modes, sizeof(float)), calloc(modes, sizeof(double)));
    if (!self->values.gain || !self->values.mix || !self->expanded)
        return fail_memory(err);
    if (make_law(self, setup, self->values, err) < 0)
        return -1;
    note_design(self, setup);
    controller_set_output(
        &self->controller, modes,
        (struct command_traits){control_in_use(self->law), control_max_steps(self->law)});
    if (!isnan(self->settings->delay))
        self->controller.part.shapes[OUTPUT_OPEN_LOOP] = shape_2d(modes, 1);
    self->controller.part.shapes[OUTPUT_GAIN] = shape_2d(modes, 1);
    self->controller.part.state_size = control_state_size(self->law);
    if (self->auto_gain)
        self->added_gains =
            part_add_state(&self->controller.part, "gains", auto_gain_added_size(self->auto_gain));
    if (add_dither(self, err) < 0 || add_predictor_guard(self, err) < 0)
        return -1;
    if (self->dither || self->predictor_guard)
        self->added_tuning =
            part_add_state(&self->controller.part, "tuning", tuning_piece(modes).size);
    return follow_slow_mirrors(self, setup, err);
}

static struct part *create(const struct part_setup *setup, struct error *err)
{
    struct integrator *self = buffer_alloc(1, sizeof *self);
    if (!self) {
        (void)fail_memory(err);
        return NULL;
    }
    if (set_up(self, setup, err) == 0)
        return &self->controller.part;
    destroy(&self->controller.part);
    return NULL;
}

/* Settings whose values are all single numbers do not tell how many modes there are. */
static bool guess_input(const struct part_setup *setup, size_t outputs, struct shape *input)
{
    (void)outputs;
    size_t modes = 0;
    for (const struct named_array *array = setup->arrays;
         array < setup->arrays + setup->array_count; array++) {
        if (array->option->type != OPTION_PER_MODE)
            continue;
        const struct per_mode *value =
            (const void *)((const char *)setup->settings + array->option->offset);
        modes = max_size(modes, array->held ? array->held->array.count : value->list_count);
    }
    const struct held_array *predictor = part_array(setup, "predictor")->held;
    if (predictor)
        modes = predictor->array.shape.size[predictor->array.shape.size[2] > 1 ? 2 : 1];
    const struct held_array *response = part_array(setup, "modal_response")->held;
    if (response)
        modes = response->array.shape.size[0];
    const struct held_array *filter = part_array(setup, "filter")->held;
    if (filter)
        modes = max_size(modes, filter->array.shape.size[2]);
    *input = shape_2d(modes, 1);
    return modes > 1;
}

static void describe(const struct part *part, char *text, size_t size)
{
    const struct integrator *self = (const struct integrator *)part;
    char predictor[48] = "", filter[48] = "";
    if (self->jobs.predictor)
        snprintf(predictor, sizeof predictor, "; predictor of order %zu",
                 predictor_order(self->jobs.predictor));
    if (self->filter)
        snprintf(filter, sizeof filter, "; filter of order %zu",
                 2 * error_filter_length(self->filter));
    snprintf(text, size, "%zu modes; starts open%s%s%s%s", part->form.count,
             self->jobs.response ? "; pseudo-open-loop control" : "", predictor, filter,
             self->auto_gain ? "; automatic gains" : "");
}

static struct control_design without_predictor(const struct integrator *self)
{
    struct control_design design = self->design;
    design.mix = self->no_mix;
    return design;
}

static int vet_fall_back(const struct integrator *self, const struct integrator *previous,
                         const float *periods, struct error *err)
{
    if (!self->predictor_guard || !self->jobs.predictor)
        return 0;
    bool was_checked = previous && previous->predictor_guard;
    struct control_design design = without_predictor(self),
                          checked = without_predictor(was_checked ? previous : self);
    if (stability_check(&design, was_checked ? &checked : NULL, periods, err) < 0)
        return fail_prefix(err, "control.predictor_guard needs a stable integrator");
    return 0;
}

static int vet(const struct part *part, const struct part_setup *setup, struct error *err)
{
    const struct integrator *self = (const struct integrator *)part,
                            *previous = (const struct integrator *)setup->previous;
    if (previous == self)
        return stability_check_slow_modes(&self->design, setup->periods, err);
    if (stability_check(&self->design, previous ? &previous->design : NULL, setup->periods, err) <
        0)
        return -1;
    return vet_fall_back(self, previous, setup->periods, err);
}

static struct control *law_of(const void *integrator)
{
    return ((const struct integrator *)integrator)->law;
}

static const float *command(const struct controller *controller)
{
    const struct integrator *self = (const struct integrator *)controller;
    const float *dithered = self->dither ? command_dither_sent(self->dither) : NULL;
    return dithered ? dithered : control_command(self->law);
}

/* The mirrors keep the last dither, so the law has to carry on from a command that includes it. */
static void absorb_dither(struct integrator *self)
{
    if (!self->dither || !command_dither_sent(self->dither))
        return;
    control_take_command(self->law, command_dither_sent(self->dither));
    command_dither_forget(self->dither);
}

static void begin_step(struct integrator *self, const float *modes, bool closed)
{
    self->measured = modes;
    self->closed = closed;
    if (!closed)
        absorb_dither(self);
}

static const float *draft(struct controller *controller, const float *modes, bool closed)
{
    struct integrator *self = (struct integrator *)controller;
    begin_step(self, modes, closed);
    const float *drafted = control_draft(self->law, modes, closed);
    return drafted && closed && self->dither
               ? command_dither_draft(self->dither, drafted, command(controller))
               : drafted;
}

static const float *ramp(struct controller *controller, const float *modes, uint32_t writes)
{
    begin_step((struct integrator *)controller, modes, false);
    return control_draft_ramp(law_of(controller), modes, writes);
}

static void correct(struct controller *controller, size_t first, size_t count, const float *reached,
                    bool wild)
{
    const struct integrator *self = (const struct integrator *)controller;
    if (self->dither && self->closed)
        reached = command_dither_remove(self->dither, first, count, reached);
    control_correct(self->law, first, count, reached, wild);
}

static size_t count_limited(const struct controller *controller)
{
    return control_saturated(law_of(controller));
}

static bool lacks_device(const struct controller *controller)
{
    return control_lacks_device(law_of(controller));
}

static const float *open_loop(const struct integrator *self)
{
    const float *values = control_open_loop(self->law);
    return self->offloaded ? offloaded_remove(self->offloaded, values) : values;
}

/* A ringing that grows too slowly for the predictor's guard ends at the limits. */
static void guard_predictor(const struct integrator *self)
{
    bool jumped = predictor_guard_take(self->predictor_guard, self->measured, self->closed);
    if (self->closed && (jumped || runaway_guard_suspicion(self->controller.guard)))
        control_fall_back(self->law);
}

static void commit(struct controller *controller, bool saturated)
{
    const struct integrator *self = (const struct integrator *)controller;
    const float **values = controller->part.values;
    control_commit(self->law, saturated);
    if (self->offloaded)
        offloaded_note(self->offloaded, controller->offloaded, self->measured);
    /* The draft's memory now holds what reached the mirrors, but the output is what was asked. */
    if (self->dither && self->closed)
        command_dither_commit(self->dither, control_command(self->law));
    else if (values[OUTPUT_COMMAND])
        values[OUTPUT_COMMAND] = control_asked(self->law);
    values[OUTPUT_OPEN_LOOP] = self->measured ? open_loop(self) : NULL;
    values[OUTPUT_GAIN] = self->measured ? control_gains(self->law) : NULL;
    if (self->predictor_guard && self->measured)
        guard_predictor(self);
}

static void take_command(struct controller *controller, const float *values)
{
    absorb_dither((struct integrator *)controller);
    control_take_command(law_of(controller), values);
}

static void hold(struct controller *controller, uint64_t frames)
{
    const struct integrator *self = (const struct integrator *)controller;
    control_hold(self->law, frames);
    if (self->predictor_guard)
        predictor_guard_skip(self->predictor_guard);
    if (self->offloaded)
        offloaded_hold(self->offloaded, frames);
}

static void repeat(struct controller *controller)
{
    controller->part.values[OUTPUT_OPEN_LOOP] = open_loop((const struct integrator *)controller);
    controller->part.values[OUTPUT_GAIN] = control_gains(law_of(controller));
}

static const float *adapted_gains(const struct controller *controller)
{
    const struct integrator *self = (const struct integrator *)controller;
    return self->auto_gain && self->settings->loop_gain != 0 ? auto_gain_values(self->auto_gain)
                                                             : NULL;
}

static size_t gains_as_setting(const struct controller *controller, float *gains)
{
    const struct integrator *self = (const struct integrator *)controller;
    size_t moved = stability_restrain(&self->design, gains);
    for (size_t i = 0; i < self->values.modes; i++)
        gains[i] = (float)fabs(gains[i] / self->settings->loop_gain);
    return moved;
}

static const float *setpoint(const struct controller *controller)
{
    return control_setpoint(law_of(controller));
}

static void rest(struct controller *controller)
{
    const struct integrator *self = (const struct integrator *)controller;
    control_prepare(self->law);
    if (self->dither)
        command_dither_prepare(self->dither);
}

static bool sample(struct part *part, const struct option *option, float *values, size_t count)
{
    struct integrator *self = (struct integrator *)part;
    const struct per_mode *setting = &self->settings->setpoint;
    if (setting->range_count > 0 || count != part->form.count) {
        if (per_mode_expand(setting, option, option->name, values, count, part->form.count,
                            self->expanded, NULL) < 0)
            return false;
        values = self->expanded;
    }
    control_set_setpoint(self->law, values);
    return true;
}

/* Comparing checksums spares the loop's thread a pass over a large predictor. */
static bool predicts_alike(const struct control_design *a, const struct control_design *b)
{
    return a->predictor_array && b->predictor_array &&
           a->predictor_array->checksum == b->predictor_array->checksum &&
           memcmp(a->mix, b->mix, a->modes * sizeof *a->mix) == 0;
}

static void inherit(struct part *part, const struct part *old)
{
    const struct integrator *self = (const struct integrator *)part,
                            *before = (const struct integrator *)old;
    if (self->predictor_guard && before->predictor_guard) {
        predictor_guard_inherit(self->predictor_guard, before->predictor_guard);
        control_set_fallen_back(self->law, control_has_fallen_back(before->law) &&
                                               predicts_alike(&self->design, &before->design));
    }
    control_inherit(self->law, before->law);
    if (self->dither && before->dither)
        command_dither_inherit(self->dither, before->dither);
    else if (before->dither)
        control_take_command(self->law, command(&before->controller));
    if (self->offloaded && before->offloaded)
        offloaded_inherit(self->offloaded, before->offloaded);
}

static void warm(struct part *part)
{
    struct integrator *self = (struct integrator *)part;
    rest(&self->controller);
    /* A predictor's matrix is mostly that of the last generation, and may take long. */
    control_draft(self->law, self->expanded, !self->jobs.predictor);
}

static void save_tuning(const struct integrator *self, float *state)
{
    struct tuning_piece piece = tuning_piece(self->values.modes);
    memset(state, 0, piece.size * sizeof *state);
    state[piece.fallen_back] = control_has_fallen_back(self->law);
    if (self->predictor_guard)
        predictor_guard_save(self->predictor_guard, state + piece.guard);
    if (self->dither)
        command_dither_save(self->dither, state + piece.dither);
}

static void restore_tuning(const struct integrator *self, const float *state)
{
    struct tuning_piece piece = tuning_piece(self->values.modes);
    if (self->predictor_guard) {
        control_set_fallen_back(self->law, state[piece.fallen_back] > 0);
        predictor_guard_restore(self->predictor_guard, state + piece.guard);
    }
    if (self->dither)
        command_dither_restore(self->dither, state + piece.dither);
}

static void save(const struct part *part, float *state)
{
    const struct integrator *self = (const struct integrator *)part;
    control_save(self->law, state);
    if (self->dither || self->predictor_guard)
        save_tuning(self, state + self->added_tuning);
    if (self->offloaded)
        offloaded_save(self->offloaded, state + self->added_offloaded);
    if (self->auto_gain)
        auto_gain_save_added(self->auto_gain, state + self->added_gains);
}

static void restore(struct part *part, const float *state)
{
    struct integrator *self = (struct integrator *)part;
    if (self->auto_gain)
        auto_gain_restore_added(self->auto_gain, state + self->added_gains);
    control_restore(self->law, state);
    restore_tuning(self, state + self->added_tuning);
    if (self->offloaded)
        offloaded_restore(self->offloaded, state + self->added_offloaded);
}

bool integrator_dithers(const struct controller *controller)
{
    return controller_type(controller) == &integrator_controller &&
           ((const struct integrator *)controller)->dither;
}

struct integrator_view integrator_view(const struct controller *controller)
{
    if (controller_type(controller) != &integrator_controller)
        return (struct integrator_view){.command = controller_command(controller)};
    const struct control *law = law_of(controller);
    return (struct integrator_view){control_command(law), integrator_dithers(controller),
                                    control_was_cut(law), control_has_fallen_back(law)};
}

const struct controller_type integrator_controller = {
    .part.group = {"control", sizeof(SETTINGS), options, .check = check,
                   .help =
                       "c ← clip((1 − leak)·c + loop_gain·gain·(setpoint − y), ±limit). The loop "
                       "starts open.",
                   .role = ROLE_CONTROLLER,
                   .outputs = {{"control", .option = "output"},
                               {"open_loop", .option = "open_loop_output", .closed_only = true},
                               {"gain", .option = "gain_output"}}},
    .part.create = create,
    .part.destroy = destroy,
    .part.guess_input = guess_input,
    .part.describe = describe,
    .part.vet = vet,
    .part.sample = sample,
    .part.inherit = inherit,
    .part.warm = warm,
    .part.save = save,
    .part.restore = restore,
    .draft = draft,
    .ramp = ramp,
    .correct = correct,
    .commit = commit,
    .command = command,
    .take_command = take_command,
    .count_limited = count_limited,
    .lacks_device = lacks_device,
    .hold = hold,
    .repeat = repeat,
    .setpoint = setpoint,
    .rest = rest,
    .adapted_gains = adapted_gains,
    .gains_as_setting = gains_as_setting,
};
