#include <string.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/spectrum.h"
#include "lib/util/interrupt.h"
#include "lib/util/json.h"
#include "tools/inverse/residents.h"
#include "tools/inverse/units.h"

#define FOLLOW_PERIOD_NS (10 * NS_PER_MS)

struct options {
    struct inverse_request request;
    const char *device;
    long max_modes;
    int precision;
    bool follow, json;
};

#define AT(field) offsetof(struct options, field)

static const struct flag flags[] = {
    {"cutoff", FLAG_REAL, AT(request.settings.cutoff), "RATIO",
     .help = "keep singular values above this times the largest [by the measured noise, and at "
             "least 1e-3; 0 with --prior]",
     .max = 1},
    {"max-modes", FLAG_INTEGER, AT(max_modes), "N", .help = "keep at most so many [all]", .min = 1,
     .max = 1e9},
    {"damping", FLAG_REAL, AT(request.settings.damping), "RATIO",
     .help = "Tikhonov damping, over the largest singular value [0]", .max = 1e6},
    {"method", FLAG_CHOICE, AT(request.settings.method), "auto|svd|eigen|polar",
     .help = "polar needs a GPU [auto: the fastest that resolves the cutoff]"},
    {"device", FLAG_TEXT, AT(device), "D", .help = "cpu or cuda:N [cpu]"},
    {"precision", FLAG_CHOICE, AT(precision), "float64|float32",
     .help = "of the arithmetic [float64]"},
    {"sensor-mask", FLAG_TEXT, AT(request.sensor_mask), "ARRAY",
     .help = "leave out the pixels where this is 0"},
    {"actuator-mask", FLAG_TEXT, AT(request.actuator_mask), "ARRAY",
     .help = "leave out the slices where this is 0"},
    {"noise", FLAG_TEXT, AT(request.noise), "ARRAY",
     .help = "the sensor's noise: one variance, one for each value, or a covariance"},
    {"prior", FLAG_TEXT, AT(request.prior), "ARRAY",
     .help = "the same of the actuators or modes; gives the minimum-variance matrix"},
    {"mirrors", FLAG_TEXT, AT(request.units[UNITS_MIRRORS]), "N,...",
     .help = "the slices of each mirror, if their units differ"},
    {"sensors", FLAG_TEXT, AT(request.units[UNITS_SENSORS]), "N,...",
     .help = "the values of each sensor, if their units differ"},
    {"layout", FLAG_CHOICE, AT(request.layout), RESPONSE_LAYOUT_WORDS,
     .help = "RESPONSE has a slice for each actuator [the default], or for each sensor value"},
    {"singular-values", FLAG_TEXT, AT(request.singular_values), "ARRAY",
     .help = "also save the singular values"},
    {"vt", FLAG_TEXT, AT(request.right_vectors), "ARRAY", .help = "also save V transposed"},
    {"solve", FLAG_TEXT, AT(request.targets), "F",
     .help = "make OUT the inverse times F, without forming the inverse"},
    {"follow", FLAG_SWITCH, AT(follow),
     .help = "invert again whenever the response stream changes"},
    {"json", FLAG_SWITCH, AT(json), .help = "report as JSON; with --follow, a line each time"},
    {0},
};

static void warn(const char *text)
{
    fprintf(stderr, "aortc pinv: warning: %s\n", text);
}

static void warn_of_resident_loop(struct device_id device)
{
    struct error warning;
    if (residents_check(device, &warning) < 0)
        warn(warning.text);
}

static int print_json_line(json_t *report, struct error *err)
{
    if (!report)
        return fail_memory(err);
    json_dumpf(report, stdout, JSON_REAL_PRECISION(15));
    json_decref(report);
    putchar('\n');
    return 0;
}

static int report(const struct options *options, const struct inverse_outcome *outcome,
                  struct error *err)
{
    const struct inverse_settings *settings = &options->request.settings;
    if (outcome->spectrum->warning[0])
        warn(outcome->spectrum->warning);
    if (outcome->spectrum->above_noise == 0)
        warn("every mode is weaker than the noise; check the units of --noise and --prior");
    if (options->json) {
        json_t *json = spectrum_json(settings, outcome);
        if (options->request.prior)
            json_object_set_new(json, "modes_above_noise",
                                json_integer((json_int_t)outcome->spectrum->above_noise));
        return (options->follow ? print_json_line : json_print)(json, err);
    }
    spectrum_print_summary(settings, outcome);
    if (options->request.prior)
        printf("%zu modes are stronger than the noise, and the others are damped by over half\n",
               outcome->spectrum->above_noise);
    if (!options->follow)
        spectrum_print_plot(outcome->spectrum);
    return 0;
}

/* A bad response is passed over, so that the last good matrix stays in force. */
static int follow(const struct options *options, struct inverse_job *job, struct error *err)
{
    interrupt_catch();
    struct error why = {.text = "it is being written"};
    if (!inverse_job_is_stale(job, &why))
        fprintf(stderr, "aortc pinv: waiting for %s (%s)\n", options->request.response, why.text);
    for (; !interrupt_requested(); clock_sleep(FOLLOW_PERIOD_NS)) {
        if (!inverse_job_is_stale(job, NULL))
            continue;
        warn_of_resident_loop(options->request.settings.device);
        struct inverse_outcome outcome;
        int result = inverse_job_run(job, &outcome, err);
        if (result < 0 && err->kind == ERROR_INPUT)
            warn(err->text);
        else if (result < 0 || report(options, &outcome, err) < 0)
            return -1;
        fflush(stdout);
    }
    return 0;
}

static int invert_once(const struct options *options, struct inverse_job *job, struct error *err)
{
    struct inverse_outcome outcome;
    return inverse_job_run(job, &outcome, err) < 0 ? -1 : report(options, &outcome, err);
}

static int run(const struct invocation *call, struct error *err)
{
    struct options options = *(const struct options *)call->options;
    struct inverse_request *request = &options.request;
    request->response = call->operands[0];
    request->output = call->operands[1];
    request->settings.max_modes = (size_t)options.max_modes;
    request->settings.single = options.precision != 0;
    request->drops_noise = request->settings.cutoff < 0 && !request->prior;
    if (request->settings.cutoff < 0)
        request->settings.cutoff = request->prior ? 0 : 1e-3;
    if (request->right_vectors && (request->noise || request->prior))
        return fail_input(err, "--vt cannot go with --noise or --prior, under which the vectors "
                               "are not the response's");
    for (size_t side = 0; side < 2; side++)
        if (request->units[side] && strchr(request->units[side], ',') &&
            (request->right_vectors || request->targets || request->noise || request->prior))
            return fail_input(err, "several --mirrors or --sensors cannot go with --vt, --solve, "
                                   "--noise or --prior; the last two can state the units instead");
    if (request->prior && !request->noise)
        warn("without --noise, each of the sensor's values is taken to have a variance of 1");
    const char *stream = array_stream_name(request->response);
    if (options.follow && !stream)
        return fail_input(err, "--follow needs a response of the form stream:NAME");
    if ((stream && stream_name_check(stream, err) < 0) ||
        device_parse(options.device, &request->settings.device, err) < 0)
        return -1;
    if (!options.follow)
        warn_of_resident_loop(request->settings.device);
    struct inverse_job *job = inverse_job_open(request, err);
    if (!job)
        return -1;
    int result = (options.follow ? follow : invert_once)(&options, job, err);
    inverse_job_close(job);
    return result;
}

const struct command cmd_pinv = {
    .name = "pinv",
    .summary = "Invert a response matrix into a control matrix",
    .operands = "RESPONSE OUT",
    .details =
        "RESPONSE has one sensor-shaped slice for each actuator or mode. OUT has the same\n"
        "shape and type, and is ready for reconstruct.matrix. Each is a FITS or .npy file, or\n"
        "stream:NAME.",
    .example = "aortc pinv response.fits control.fits --cutoff 0.01",
    .min_operands = 2,
    .max_operands = 2,
    .flags = flags,
    .defaults = &(const struct options){.request.settings.cutoff = -1, .device = "cpu"},
    .options_size = sizeof(struct options),
    .run = run,
};
