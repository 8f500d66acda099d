#include "tools/tune/tuner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/tune/gain_tracker.h"

/* The share of itself that a running mean keeps at an update. */
static const double MEMORY = 0.8;
/* One block can add this much to a predictor's lead, as the logarithm of a ratio of variances. */
static const double LEAD_STEP_MAX = 0.5;
/* The dither adds this share to the residual's variance, of which noise is at most the second. */
static const double DITHER_SHARE = 0.02, NOISE_SHARE_MAX = 0.95;
/* After a retreat, a gain is at most the first one, and this share of the top gain. */
static const double RETREAT_SHARE = 0.6;
enum { TUNING_VECTORS = 5 + DESIGN_TAPS };

struct tuned_mode {
    float first_gain; /* as the operator gave it; 0 for a mode that is left alone */
    bool has_power;
    double power[SPECTRUM_BINS]; /* of the pseudo-open loop, in true units */
    struct integrator_choice best;
    struct predictor_fit fit;
    double residual;              /* the last block's measured variance, in true units */
    double lead;                  /* the predictor is used while this is positive */
    double integrator_cost, cost; /* running means, on frames that came after the choice */
};

struct tuner {
    size_t modes;
    bool keeps_controller;
    struct team *team;
    struct design *design;
    double delay_power[SPECTRUM_BINS];
    struct frame_block block;
    struct tuned_mode *items;
    struct tracked_gain *gains;
    struct tuning tuning;
    struct dither_evidence evidence; /* its arrays are NULL unless it is kept */
};

static int make_evidence(struct dither_evidence *evidence, size_t modes, struct error *err)
{
    size_t bins = modes * SPECTRUM_BINS;
    evidence->errors = calloc(4 * bins, sizeof *evidence->errors);
    evidence->weights = calloc(2 * bins, sizeof *evidence->weights);
    if (!evidence->errors || !evidence->weights)
        return fail_memory(err);
    evidence->probes = evidence->errors + 2 * bins;
    evidence->probe_powers = evidence->weights + bins;
    return 0;
}

static int set_up(struct tuner *tuner, const struct tuner_setup *setup, struct error *err)
{
    size_t modes = setup->modes;
    tuner->design = design_create(setup->delay, setup->range, err);
    if (!tuner->design || frame_block_init(&tuner->block, modes, setup->delay, err) < 0)
        return -1;
    tuner->items = calloc(modes, sizeof *tuner->items);
    tuner->gains = calloc(modes, sizeof *tuner->gains);
    float *room = tuner->tuning.gain = calloc(TUNING_VECTORS * modes, sizeof *room);
    if (!tuner->items || !tuner->gains || !room)
        return fail_memory(err);
    tuner->tuning = (struct tuning){.gain = room,
                                    .leak = room + modes,
                                    .sensor_gain = room + 2 * modes,
                                    .predictor_mix = room + 3 * modes,
                                    .dither = room + 4 * modes,
                                    .predictor = room + 5 * modes,
                                    .improvement = 1};
    for (size_t mode = 0; mode < modes; mode++) {
        tuner->items[mode].first_gain = setup->gain[mode];
        tuner->gains[mode] = gain_tracker_start(setup->sensor_gain[mode]);
        tuner->tuning.gain[mode] = setup->gain[mode];
        tuner->tuning.leak[mode] = setup->leak[mode];
        tuner->tuning.sensor_gain[mode] = setup->sensor_gain[mode];
    }
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        tuner->delay_power[bin] = squared_size(spectrum_delay(bin, setup->delay));
    return setup->keeps_evidence ? make_evidence(&tuner->evidence, modes, err) : 0;
}

struct tuner *tuner_create(const struct tuner_setup *setup, struct error *err)
{
    struct tuner *tuner = malloc(sizeof *tuner);
    if (!tuner) {
        (void)fail_memory(err);
        return NULL;
    }
    *tuner = (struct tuner){
        .modes = setup->modes, .keeps_controller = setup->keeps_controller, .team = setup->team};
    if (set_up(tuner, setup, err) < 0) {
        tuner_free(tuner);
        return NULL;
    }
    return tuner;
}

void tuner_free(struct tuner *tuner)
{
    if (!tuner)
        return;
    design_free(tuner->design);
    frame_block_release(&tuner->block);
    free(tuner->items);
    free(tuner->gains);
    free(tuner->evidence.errors);
    free(tuner->evidence.weights);
    free(tuner->tuning.gain); /* which begins the room of all its vectors */
    free(tuner);
}

const struct tuning *tuner_tuning(const struct tuner *tuner)
{
    return &tuner->tuning;
}

const struct dither_evidence *tuner_evidence(const struct tuner *tuner)
{
    return &tuner->evidence;
}

bool tuner_add(struct tuner *tuner, const struct tuner_frame *frame)
{
    return frame_block_add(&tuner->block, frame);
}

void tuner_skip(struct tuner *tuner)
{
    frame_block_clear(&tuner->block);
}

/* What the controller that the loop has been given leaves of a disturbance. */
static void find_left(const struct tuner *tuner, size_t mode, double complex *left)
{
    const struct tuning *tuning = &tuner->tuning;
    struct integrator_choice running = {(double)tuning->gain[mode] * tuning->sensor_gain[mode],
                                        tuning->leak[mode]};
    if (tuning->predictor_mix[mode] > 0)
        design_predictor_leaves(tuner->design, tuning->predictor + mode * DESIGN_TAPS, left);
    else
        design_integrator_leaves(tuner->design, running, left);
}

static void find_open_loop(const struct tuner *tuner, size_t mode, float *series)
{
    float command[BLOCK_FRAMES];
    frame_block_series(&tuner->block, SERIES_MEASURED, mode, series);
    frame_block_series(&tuner->block, SERIES_COMMAND, mode, command);
    for (size_t i = 0; i < BLOCK_FRAMES; i++)
        series[i] = series[i] / tuner->tuning.sensor_gain[mode] - command[i];
}

/* A bin's own power is too uncertain to divide by. */
static double smoothed(const double *power, size_t bin)
{
    enum { WIDTH = 7 };
    size_t first = bin < WIDTH / 2 ? 0 : bin - WIDTH / 2;
    first = first + WIDTH > SPECTRUM_BINS ? SPECTRUM_BINS - WIDTH : first;
    double sum = 0;
    for (size_t i = 0; i < WIDTH; i++)
        sum += power[first + i];
    return sum / WIDTH;
}

/* With no `weights`, the mode says nothing. */
static void keep_evidence(struct dither_evidence *evidence, size_t mode, const double *weights,
                          const struct block_spectrum *errors, const struct block_spectrum *probes)
{
    for (size_t bin = 0; evidence->errors && bin < SPECTRUM_BINS; bin++) {
        size_t at = mode * SPECTRUM_BINS + bin;
        evidence->weights[at] = weights ? (float)weights[bin] : 0;
        evidence->probe_powers[at] = 0;
        for (size_t i = 0; i < 2; i++) {
            double complex probe = weights ? probes->segments[i][bin] : 0;
            evidence->errors[2 * at + i] =
                weights ? (float complex)(weights[bin] * errors->segments[i][bin]) : 0;
            evidence->probes[2 * at + i] = (float complex)probe;
            evidence->probe_powers[at] += (float)squared_size(probe);
        }
    }
}

/*
 * With the right sensor gain, the pseudo-open loop less the dither holds no trace of the dither.
 * The weights come from earlier frames, since these ones would bias the estimate.
 */
static void weigh_dither(void *context, size_t mode, size_t member)
{
    (void)member;
    struct tuner *tuner = context;
    const struct tuned_mode *item = &tuner->items[mode];
    struct tracked_gain *gain = &tuner->gains[mode];
    gain->score = gain->information = 0;
    keep_evidence(&tuner->evidence, mode, NULL, NULL, NULL);
    if (!item->has_power)
        return;
    float unexplained[BLOCK_FRAMES], dither[BLOCK_FRAMES];
    find_open_loop(tuner, mode, unexplained);
    frame_block_series(&tuner->block, SERIES_DITHER, mode, dither);
    for (size_t i = 0; i < BLOCK_FRAMES; i++)
        unexplained[i] -= dither[i];
    struct block_spectrum errors, probes;
    spectrum_of_block(unexplained, &errors);
    spectrum_of_block(dither, &probes);
    double complex left[SPECTRUM_BINS];
    find_left(tuner, mode, left);
    double score = 0, information = 0, excess = 0, weights[SPECTRUM_BINS];
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++) {
        double weight = weights[bin] = spectrum_share(bin) / (2 * smoothed(item->power, bin));
        for (size_t i = 0; i < 2; i++) {
            double complex error = errors.segments[i][bin],
                           probe = probes.segments[i][bin] *= left[bin];
            score += weight * creal(error * conj(probe));
            information += weight * squared_size(probe);
            excess += weight * squared_size(error);
        }
    }
    if (!isfinite(score + information + excess))
        return;
    double scale = TUNER_UPDATE_FRAMES / fmax(excess, 1);
    gain->score = scale * score;
    gain->information = scale * information;
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        weights[bin] *= scale;
    keep_evidence(&tuner->evidence, mode, weights, &errors, &probes);
}

/* Scores the last choices on frames that neither has seen. */
static void score_choices(struct tuner *tuner, size_t mode, const double *fresh)
{
    struct tuned_mode *item = &tuner->items[mode];
    double complex left[SPECTRUM_BINS];
    design_integrator_leaves(tuner->design, item->best, left);
    double integrated = design_cost(left, fresh), predicted = integrated;
    if (item->fit.found) {
        design_predictor_leaves(tuner->design, item->fit.taps, left);
        predicted = design_cost(left, fresh);
    }
    double step = fmin(fmax(log(integrated / predicted), -LEAD_STEP_MAX), LEAD_STEP_MAX);
    item->lead = MEMORY * item->lead + step;
    item->integrator_cost = MEMORY * item->integrator_cost + integrated;
    item->cost =
        MEMORY * item->cost + (tuner->tuning.predictor_mix[mode] > 0 ? predicted : integrated);
}

static void cap_gain(struct tuner *tuner, size_t mode, double share)
{
    double most = share * design_top_gain(tuner->design) / tuner->tuning.sensor_gain[mode];
    tuner->tuning.gain[mode] = fminf(tuner->tuning.gain[mode], (float)most);
}

/* Until the sensor's gain is known, no design can be trusted to be stable. */
static void choose_controller(struct tuner *tuner, size_t mode)
{
    struct tuned_mode *item = &tuner->items[mode];
    struct tuning *tuning = &tuner->tuning;
    double cost;
    item->best = design_best_integrator(tuner->design, item->power, &cost);
    design_fit_predictor(tuner->design, item->power, cost, &item->fit);
    if (!tuner->gains[mode].known)
        return;
    tuning->gain[mode] = (float)(item->best.gain / tuning->sensor_gain[mode]);
    tuning->leak[mode] = (float)item->best.leak;
    tuning->predictor_mix[mode] = item->lead > 0 ? 1 : 0;
    memcpy(tuning->predictor + mode * DESIGN_TAPS, item->fit.taps, sizeof item->fit.taps);
}

/* The mean power in the top quarter of frequencies, without the bins of any vibration there. */
static double noise_level(const double *power)
{
    double level = INFINITY;
    for (int pass = 0; pass < 3; pass++) {
        double sum = 0, count = 0;
        for (size_t bin = 3 * SPECTRUM_BINS / 4; bin < SPECTRUM_BINS; bin++) {
            bool quiet = power[bin] <= 4 * level;
            sum += quiet ? power[bin] : 0;
            count += quiet;
        }
        level = sum / count;
    }
    return level;
}

static void size_dither(struct tuner *tuner, size_t mode)
{
    const double *power = tuner->items[mode].power;
    double complex left[SPECTRUM_BINS];
    find_left(tuner, mode, left);
    double measured = design_cost(left, power);
    double residual = measured - fmin(noise_level(power), NOISE_SHARE_MAX * measured);
    tuner->tuning.dither[mode] =
        (float)sqrt(DITHER_SHARE * residual / design_cost(left, tuner->delay_power));
}

static double find_residual(const struct tuner *tuner, size_t mode)
{
    float measured[BLOCK_FRAMES];
    frame_block_series(&tuner->block, SERIES_MEASURED, mode, measured);
    double sum = 0;
    for (size_t i = BLOCK_FRAMES - TUNER_UPDATE_FRAMES; i < BLOCK_FRAMES; i++)
        sum += (double)measured[i] * measured[i];
    return sum / TUNER_UPDATE_FRAMES / pow(tuner->tuning.sensor_gain[mode], 2);
}

static void retune(void *context, size_t mode, size_t member)
{
    (void)member;
    struct tuner *tuner = context;
    struct tuned_mode *item = &tuner->items[mode];
    if (item->first_gain == 0)
        return;
    tuner->tuning.sensor_gain[mode] = (float)tuner->gains[mode].value;
    if (!tuner->keeps_controller)
        cap_gain(tuner, mode, 1);
    item->residual = find_residual(tuner, mode);
    float series[BLOCK_FRAMES];
    struct block_spectrum spectrum;
    double fresh[SPECTRUM_BINS];
    find_open_loop(tuner, mode, series);
    spectrum_of_block(series, &spectrum);
    spectrum_power(&spectrum, fresh);
    if (!isnormal(spectrum_mean(fresh)))
        return;
    if (item->has_power && !tuner->keeps_controller)
        score_choices(tuner, mode, fresh);
    double kept = item->has_power ? MEMORY : 0;
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        item->power[bin] = kept * item->power[bin] + (1 - kept) * fresh[bin];
    item->has_power = true;
    if (!tuner->keeps_controller)
        choose_controller(tuner, mode);
    size_dither(tuner, mode);
}

static void sum_up(struct tuner *tuner)
{
    double integrator_cost = 0, cost = 0;
    tuner->tuning.predicted = 0;
    tuner->evidence.residual = 0;
    for (size_t mode = 0; mode < tuner->modes; mode++) {
        integrator_cost += tuner->items[mode].integrator_cost;
        cost += tuner->items[mode].cost;
        tuner->evidence.residual += tuner->items[mode].residual;
        tuner->tuning.predicted += tuner->tuning.predictor_mix[mode] > 0;
    }
    tuner->tuning.improvement = cost > 0 ? integrator_cost / cost : 1;
}

void tuner_update(struct tuner *tuner)
{
    team_run(tuner->team, tuner->modes, weigh_dither, tuner);
    gain_tracker_update(tuner->gains, tuner->modes);
    team_run(tuner->team, tuner->modes, retune, tuner);
    tuner->evidence.frames = tuner->block.fresh;
    frame_block_mark_used(&tuner->block);
    tuner->tuning.updates++;
    sum_up(tuner);
}

void tuner_retreat(struct tuner *tuner)
{
    for (size_t mode = 0; mode < tuner->modes; mode++) {
        float first_gain = tuner->items[mode].first_gain;
        tuner->tuning.gain[mode] = fminf(tuner->tuning.gain[mode], first_gain);
        tuner->items[mode] = (struct tuned_mode){.first_gain = first_gain};
        tuner->tuning.predictor_mix[mode] = tuner->tuning.dither[mode] = 0;
        gain_tracker_doubt(&tuner->gains[mode]);
        if (!tuner->keeps_controller)
            cap_gain(tuner, mode, RETREAT_SHARE);
    }
    frame_block_clear(&tuner->block);
    sum_up(tuner);
}
