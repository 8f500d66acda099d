#include "tools/inverse/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/util/progress.h"
#include "shm/named_stream.h"
#include "tools/inverse/response_error.h"
#include "tools/inverse/units.h"
#include "tools/inverse/whitening.h"

enum { PHASE_READ, PHASE_DECOMPOSE, PHASE_INVERT, PHASE_WRITE, PHASES };

/* A mirror or a sensor that is this much weaker than another loses modes to the usual cutoffs. */
static const double OTHER_UNITS = 100;

struct inverse_job {
    const struct inverse_request *request;
    struct inverter *inverter;
    struct array sensor_mask, actuator_mask;
    /* Or NULL. If there is a whitening, it applies the masks, and the inverter has none. */
    struct whitening *whitening;
    struct array matrix; /* the response, and then its inverse */
    struct array targets, solution, values, vectors;
    struct array factors[2];      /* by enum units_side; empty unless the request has its sizes */
    struct named_stream response; /* unused if the response is a file */
    bool taken;                   /* whether a run has seen that stream, at `taken_count` */
    uint64_t taken_count;
    double error_share; /* of the response, or 0 */
    char checksum[17];  /* of the response as it is stored */
};

static int check_outputs(const struct inverse_request *request, struct error *err)
{
    const char *outputs[] = {request->output, request->singular_values, request->right_vectors};
    const char *inputs[] = {request->response,      request->targets, request->sensor_mask,
                            request->actuator_mask, request->noise,   request->prior};
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        if (!outputs[i])
            continue;
        if (array_check_output(outputs[i], inputs, COUNT_OF(inputs), err) < 0)
            return -1;
        for (size_t j = 0; j < i; j++)
            if (outputs[j] && array_same_place(outputs[i], outputs[j]))
                return fail_input(err, "%s is named for two outputs", outputs[i]);
    }
    return 0;
}

static int open_parts(struct inverse_job *job, struct error *err)
{
    const struct inverse_request *request = job->request;
    struct inverse_settings settings = request->settings;
    if (check_outputs(request, err) < 0 ||
        dense_load_mask(&job->sensor_mask, request->sensor_mask, &settings.sensor_mask, err) < 0 ||
        dense_load_mask(&job->actuator_mask, request->actuator_mask, &settings.actuator_mask, err) <
            0)
        return -1;
    if (request->noise || request->prior) {
        job->whitening = whitening_open(request->noise, request->prior, settings.sensor_mask,
                                        settings.actuator_mask, err);
        if (!job->whitening)
            return -1;
        settings.sensor_mask = settings.actuator_mask = NULL;
        settings.noise = request->prior ? 1 : 0;
    }
    job->inverter = inverter_open(&settings, err);
    return job->inverter ? 0 : -1;
}

struct inverse_job *inverse_job_open(const struct inverse_request *request, struct error *err)
{
    struct inverse_job *job = calloc(1, sizeof *job);
    if (!job) {
        fail_memory(err);
        return NULL;
    }
    job->request = request;
    if (open_parts(job, err) == 0)
        return job;
    inverse_job_close(job);
    return NULL;
}

void inverse_job_close(struct inverse_job *job)
{
    if (!job)
        return;
    inverter_close(job->inverter);
    whitening_close(job->whitening);
    named_stream_close(&job->response);
    struct array *arrays[] = {&job->sensor_mask, &job->actuator_mask, &job->matrix,
                              &job->targets,     &job->solution,      &job->values,
                              &job->vectors,     &job->factors[0],    &job->factors[1]};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        array_free(arrays[i]);
    free(job);
}

/* Reuses the memory of `array` if it has the right size. */
static int reserve(struct array *array, struct shape shape, enum element_type type,
                   struct error *err)
{
    if (array->data && array->type == type && array->count == shape_count(shape)) {
        array->shape = shape;
        return 0;
    }
    array_free(array);
    return array_create(array, shape, type, err);
}

static int attach(struct inverse_job *job, const char *name, struct error *err)
{
    if (!job->response.stream)
        job->response = named_stream(NULL, name, NAMED_READONLY);
    enum named_news news = named_stream_follow(&job->response, err);
    job->taken &= news == NAMED_UNCHANGED;
    return news == NAMED_GONE ? -1 : 0;
}

bool inverse_job_is_stale(struct inverse_job *job, struct error *why)
{
    const char *name = array_stream_name(job->request->response);
    struct stream_mark mark;
    if (!name || attach(job, name, why) < 0 || !stream_read_begin(job->response.stream, &mark))
        return false;
    return !job->taken || mark.count != job->taken_count;
}

static int read_response(struct inverse_job *job, struct error *err)
{
    const char *name = array_stream_name(job->request->response);
    if (!name) {
        array_free(&job->matrix);
        return dense_load(&job->matrix, job->request->response, ELEMENT_NONE, err);
    }
    if (attach(job, name, err) < 0)
        return -1;
    const struct stream_format *format = &stream_info(job->response.stream)->format;
    struct stream_mark mark;
    job->taken = true;
    job->taken_count = stream_count(job->response.stream);
    if (reserve(&job->matrix, format->shape, dense_type(format->type), err) < 0 ||
        stream_copy(job->response.stream, job->matrix.data, job->matrix.type, 10 * NS_PER_S, &mark,
                    err) < 0)
        return -1;
    job->taken_count = mark.count;
    return 0;
}

static int read_inputs(struct inverse_job *job, struct error *err)
{
    const char *targets = job->request->targets;
    array_free(&job->targets);
    if (read_response(job, err) < 0 ||
        (targets && dense_load(&job->targets, targets, ELEMENT_NONE, err) < 0))
        return -1;
    job->error_share = job->request->drops_noise ? response_error_read(job->request->response) : 0;
    snprintf(job->checksum, sizeof job->checksum, "%016" PRIx64, array_checksum(&job->matrix));
    if (compose_usual_response(&job->matrix, job->request->layout, err) < 0)
        return -1;
    return dense_check_axes(&job->matrix, job->request->response, &job->targets, targets, err);
}

static int set_floor(struct inverse_job *job, const struct array *matrix, struct error *err)
{
    const struct inverse_request *request = job->request;
    bool whole = job->whitening;
    double floor;
    if (response_error_floor(
            matrix, job->error_share, whole || !request->sensor_mask ? NULL : &job->sensor_mask,
            whole || !request->actuator_mask ? NULL : &job->actuator_mask, &floor, err) < 0)
        return -1;
    inverter_set_floor(job->inverter, floor);
    return 0;
}

static int find_levels(const struct inverse_job *job, enum units_side side, struct array *levels,
                       struct error *err)
{
    const struct array *mask = side == UNITS_MIRRORS ? &job->actuator_mask : &job->sensor_mask;
    return units_levels(levels, &job->matrix, side, mask->data ? mask : NULL, err);
}

static int balance_units(struct inverse_job *job, enum units_side side, struct error *err)
{
    const char *sizes = job->request->units[side];
    struct array levels;
    array_free(&job->factors[side]);
    if (!sizes)
        return 0;
    if (find_levels(job, side, &levels, err) < 0)
        return -1;
    int result = units_factors(&job->factors[side], &levels, side, sizes, err);
    array_free(&levels);
    units_scale(&job->matrix, side, &job->factors[side]);
    return result;
}

/* Units do harm only if modes were dropped. A noise or a prior states them, and an image has one.
 */
static int check_units(const struct inverse_job *job, const struct spectrum *spectrum,
                       enum units_side side, struct error *err)
{
    struct shape shape = job->matrix.shape;
    struct array levels;
    if (spectrum->kept == spectrum->count || job->request->units[side] || job->whitening ||
        (side == UNITS_SENSORS && shape.axes == 3 && shape.size[1] > 1))
        return 0;
    if (find_levels(job, side, &levels, err) < 0)
        return -1;
    int result = units_check(&levels, side, OTHER_UNITS, err);
    array_free(&levels);
    return result < 0 ? fail_prefix(err, "%s", job->request->response) : 0;
}

static const struct spectrum *decompose(struct inverse_job *job, struct error *err)
{
    const char *source = job->request->response;
    const struct array *matrix = &job->matrix;
    if (job->whitening && !(matrix = whitening_apply(job->whitening, matrix, source, err)))
        return NULL;
    const struct spectrum *spectrum =
        set_floor(job, matrix, err) < 0 ? NULL : inverter_decompose(job->inverter, matrix, err);
    if (!spectrum)
        (void)fail_prefix(err, "%s", source);
    return spectrum;
}

static int invert(struct inverse_job *job, struct error *err)
{
    if (job->whitening)
        return whitening_inverse(job->whitening, job->inverter, &job->matrix, err);
    if (inverter_inverse(job->inverter, &job->matrix, err) < 0)
        return -1;
    /* The inverse is stored transposed, so the same factors lead back to the response's units. */
    units_scale(&job->matrix, UNITS_MIRRORS, &job->factors[UNITS_MIRRORS]);
    units_scale(&job->matrix, UNITS_SENSORS, &job->factors[UNITS_SENSORS]);
    return 0;
}

static int solve(struct inverse_job *job, struct error *err)
{
    return job->whitening
               ? whitening_solve(job->whitening, job->inverter, &job->targets, &job->solution, err)
               : inverter_solve(job->inverter, &job->targets, &job->solution, err);
}

static int compute_results(struct inverse_job *job, const struct spectrum *spectrum,
                           struct error *err)
{
    size_t columns = dense_columns(&job->matrix);
    enum element_type type = job->matrix.type;
    if (reserve(&job->values, shape_1d(spectrum->count), ELEMENT_F64, err) < 0)
        return -1;
    memcpy(job->values.f64, spectrum->values, spectrum->count * sizeof(double));
    if (job->request->right_vectors &&
        (reserve(&job->vectors, shape_2d(spectrum->count, columns), type, err) < 0 ||
         inverter_right_vectors(job->inverter, &job->vectors, err) < 0))
        return -1;
    if (!job->request->targets)
        return invert(job, err);
    if (reserve(&job->solution, shape_2d(columns, dense_columns(&job->targets)), type, err) < 0 ||
        solve(job, err) < 0)
        return fail_prefix(err, "%s", job->request->targets);
    return 0;
}

static const char *or_none(const char *location)
{
    return location ? location : "none";
}

static int write_results(const struct inverse_job *job, const struct spectrum *spectrum,
                         struct error *err)
{
    const struct inverse_request *request = job->request;
    const struct inverse_settings *settings = &request->settings;
    char device[DEVICE_NAME_SIZE];
    const struct fits_keyword keywords[] = {
        {"RESPONSE", FITS_TEXT, .text = request->response, .comment = "the matrix inverted"},
        {"RESPXXH3", FITS_TEXT, .text = job->checksum, .comment = "checksum of its values"},
        {"SENSMASK", FITS_TEXT, .text = or_none(request->sensor_mask)},
        {"ACTMASK", FITS_TEXT, .text = or_none(request->actuator_mask)},
        {"TARGETS", FITS_TEXT, .text = or_none(request->targets)},
        {"NOISE", FITS_TEXT, .text = request->noise},
        {"PRIOR", FITS_TEXT, .text = request->prior},
        {"MIRRORS", FITS_TEXT, .text = request->units[UNITS_MIRRORS]},
        {"SENSORS", FITS_TEXT, .text = request->units[UNITS_SENSORS]},
        {"LAYOUT", FITS_TEXT, .text = request->layout ? "slice-per-output" : NULL,
         .comment = "of RESPONSE"},
        {"METHOD", FITS_TEXT, .text = inverse_method_name(spectrum->method)},
        {"DEVICE", FITS_TEXT, .text = device_name(settings->device, device)},
        {"PRECISN", FITS_TEXT, .text = settings->single ? "float32" : "float64"},
        {"CUTOFF", FITS_REAL, .real = spectrum->cutoff, .comment = "relative to SIGMAMAX"},
        {"DAMPING", FITS_REAL, .real = settings->damping, .comment = "relative to SIGMAMAX"},
        {"MAXMODES", FITS_INTEGER, .integer = settings->max_modes, .comment = "0: no limit"},
        {"NMODES", FITS_INTEGER, .integer = spectrum->kept, .comment = "modes kept"},
        {"SIGMAMAX", FITS_REAL, .real = spectrum->values[0], .comment = "largest singular value"},
        {"CONDNUM", FITS_REAL, .real = spectrum->values[0] / spectrum->values[spectrum->kept - 1],
         .comment = "of the modes kept"},
    };
    struct array_saving saving = {.keywords = keywords, .keyword_count = COUNT_OF(keywords)};
    /*
     * The main result is saved last, so that a program that waits for it finds the other results in
     * place.
     */
    if ((request->singular_values &&
         array_save(&job->values, request->singular_values, &saving, err) < 0) ||
        (request->right_vectors &&
         array_save(&job->vectors, request->right_vectors, &saving, err) < 0))
        return -1;
    return array_save(request->targets ? &job->solution : &job->matrix, request->output, &saving,
                      err);
}

static int run_phases(struct inverse_job *job, struct inverse_outcome *outcome, struct error *err)
{
    progress_show("reading", PHASE_READ, PHASES);
    if (read_inputs(job, err) < 0 || balance_units(job, UNITS_SENSORS, err) < 0 ||
        balance_units(job, UNITS_MIRRORS, err) < 0)
        return -1;
    progress_show("decomposing", PHASE_DECOMPOSE, PHASES);
    int64_t start = clock_now_ns();
    outcome->spectrum = decompose(job, err);
    if (!outcome->spectrum || check_units(job, outcome->spectrum, UNITS_MIRRORS, err) < 0 ||
        check_units(job, outcome->spectrum, UNITS_SENSORS, err) < 0)
        return -1;
    progress_show("inverting", PHASE_INVERT, PHASES);
    if (compute_results(job, outcome->spectrum, err) < 0)
        return -1;
    outcome->seconds = (double)(clock_now_ns() - start) / NS_PER_S;
    progress_show("writing", PHASE_WRITE, PHASES);
    return write_results(job, outcome->spectrum, err);
}

int inverse_job_run(struct inverse_job *job, struct inverse_outcome *outcome, struct error *err)
{
    int result = run_phases(job, outcome, err);
    progress_clear();
    return result;
}
