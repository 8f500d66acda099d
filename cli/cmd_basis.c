#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cli/command.h"
#include "lib/util/json.h"
#include "tools/basis/kl.h"
#include "tools/basis/series.h"
#include "tools/inverse/residents.h"

enum kind { KIND_KL, KIND_ZERNIKE, KIND_FOURIER };
static const char *const kind_names[] = {"kl", "zernike", "fourier"};

struct options {
    enum kind kind;
    long modes;
    double outer_scale, cutoff, pitch;
    const char *slave, *influence, *pupil, *variances, *device;
    bool packed, json;
};

struct job {
    const struct options *options;
    const char *mask, *output;
    struct actuators actuators;
    struct influence influence;
    struct calculator calculator;
    struct kl_basis kl;
    struct series_basis series;
    struct array images;
};

#define AT(field) offsetof(struct options, field)

// clang-format off
#define COMMON_FLAGS                                                                              \
    {"modes", FLAG_INTEGER, AT(modes), "N", "how many to make [all]", 1, .max = 1e9},             \
    {"slave", FLAG_TEXT, AT(slave), "ARRAY",                                                      \
     .help = "actuators that follow their neighbours: a map, or a distance from the mask"},       \
    {"influence", FLAG_TEXT, AT(influence), "ARRAY",                                              \
     .help = "a coupling such as 0.15, one poke's image, or a surface for each actuator"},        \
    {"pitch", FLAG_REAL, AT(pitch), "PIXELS", "from one actuator to the next in that image [1]",  \
     1, .max = 1e6},                                                                              \
    {"pupil", FLAG_TEXT, AT(pupil), "ARRAY",                                                      \
     .help = "a mask for those surfaces [where they are not 0 or NaN]"},                          \
    {"cutoff", FLAG_REAL, AT(cutoff), "RATIO",                                                    \
     "leave out shapes that the mirror makes so much more weakly than its best [1e-3]", 1e-6,     \
     .max = 1},                                                                                   \
    {"packed", FLAG_SWITCH, AT(packed),                                                           \
     .help = "save the actuators in use alone, for a mirror whose stream is a vector"},           \
    {"json", FLAG_SWITCH, AT(json), .help = "report as JSON"}
// clang-format on

static const struct flag series_flags[] = {COMMON_FLAGS, {0}};

static const struct flag kl_flags[] = {
    COMMON_FLAGS,
    {"outer-scale", FLAG_REAL, AT(outer_scale), "DIAMETERS", "of the turbulence [none]", 0.01,
     .max = 1e9},
    {"variances", FLAG_TEXT, AT(variances), "ARRAY",
     .help = "also save each mode's variance, for 'aortc pinv --prior'"},
    {"device", FLAG_TEXT, AT(device), "D", .help = "cpu or cuda:N [cpu]"},
    {0},
};

static int check_request(const struct job *job, struct error *err)
{
    const struct options *options = job->options;
    const char *inputs[] = {job->mask, options->slave, options->influence, options->pupil};
    if (options->pupil && !options->influence)
        return fail_input(err, "--pupil needs a cube for --influence");
    if (options->pitch > 0 && !options->influence)
        return fail_input(err, "--pitch needs one poke's image for --influence");
    if (options->variances && array_same_place(options->variances, job->output))
        return fail_input(err, "%s is named for two outputs", job->output);
    if (array_check_output(job->output, inputs, COUNT_OF(inputs), err) < 0)
        return -1;
    return array_check_output(options->variances, inputs, COUNT_OF(inputs), err);
}

static int open_device(struct job *job, struct error *err)
{
    const char *name = job->options->device ? job->options->device : "cpu";
    struct device_id device;
    if (device_parse(name, &device, err) < 0)
        return -1;
    if (device.host[0])
        return fail_input(err, "--device %s is on a worker; give cpu or cuda:N", name);
    struct error warning;
    if (residents_check(device, &warning) < 0)
        fprintf(stderr, "aortc basis: warning: %s\n", warning.text);
    return calculator_open(&job->calculator, device, err);
}

static int make_modes(struct job *job, struct error *err)
{
    const struct options *options = job->options;
    const struct points *masters = &job->actuators.masters;
    size_t modes = (size_t)options->modes, most = masters->kept.count - 1;
    if (!shape_is_image(masters->image) && !options->influence)
        return fail_input(err,
                          "%s is %s, which does not say where the actuators are; give an image of "
                          "the mirror, with --packed if its stream is a vector",
                          job->mask, shape_text(masters->image).text);
    if (modes > most)
        return fail_input(
            err, "--modes %zu: the %zu actuators of %s give at most %zu modes without piston",
            modes, most + 1, job->mask, most);
    struct influence *influence = options->influence ? &job->influence : NULL;
    struct influence_settings given = {options->influence, options->pupil, options->pitch,
                                       options->cutoff, &job->calculator};
    if (influence && influence_load(influence, &given, &job->actuators, err) < 0)
        return -1;
    if (options->kind != KIND_KL)
        return series_make(&job->series,
                           options->kind == KIND_ZERNIKE ? SERIES_ZERNIKE : SERIES_FOURIER, masters,
                           influence, modes, err);
    return kl_make(&job->kl, masters, influence,
                   &(struct kl_settings){modes, options->outer_scale, &job->calculator}, err);
}

static int save(const struct job *job, struct error *err)
{
    const struct options *options = job->options;
    const struct fits_keyword keywords[] = {
        {"BASIS", FITS_TEXT, .text = kind_names[options->kind]},
        {"MASK", FITS_TEXT, .text = job->mask},
        {"SLAVE", FITS_TEXT, .text = options->slave},
        {"INFLUENC", FITS_TEXT, .text = options->influence},
        {"PUPIL", FITS_TEXT, .text = options->pupil},
        {"OUTSCALE", FITS_REAL, .real = options->outer_scale,
         .comment = "pupil diameters; 0: none"},
    };
    if (options->variances && dense_save(&job->kl.variances, options->variances, ELEMENT_F64,
                                         keywords, COUNT_OF(keywords), err) < 0)
        return -1;
    return dense_save(&job->images, job->output, ELEMENT_F32, keywords, COUNT_OF(keywords), err);
}

static double variance_left(const struct kl_basis *basis)
{
    double left = basis->total_variance;
    for (size_t i = 0; i < basis->variances.count; i++)
        left -= basis->variances.f64[i];
    /* A smaller remainder is only rounding error. */
    return left > 1e-10 * basis->total_variance ? left : 0;
}

static json_t *terms_json(const struct series_basis *basis)
{
    json_t *list = json_array();
    for (size_t i = 0; i < dense_columns(&basis->commands); i++) {
        struct term term = basis->terms[i];
        json_array_append_new(list, term.noll ? json_integer(term.noll)
                                              : json_pack("{sI sI ss}", "x", (json_int_t)term.x,
                                                          "y", (json_int_t)term.y, "wave",
                                                          term.sine ? "sin" : "cos"));
    }
    return list;
}

static int report(const struct job *job, struct error *err)
{
    const struct options *options = job->options;
    size_t modes = dense_columns(&job->images), strongest = 0;
    size_t rows = dense_rows(&job->images);
    double peak = 0;
    for (size_t j = 0; j < modes; j++) {
        const float *mode = job->images.f32 + j * rows;
        double largest = fabsf(mode[cblas_isamax(rows, mode, 1)]);
        strongest = largest > peak ? j : strongest;
        peak = fmax(peak, largest);
    }
    size_t masters = job->actuators.masters.kept.count, slaves = job->actuators.slaves.kept.count;
    bool kl = options->kind == KIND_KL;
    if (options->json) {
        json_t *json =
            json_pack("{so ss sI sI sI sf}", "output", json_text(job->output), "basis",
                      kind_names[options->kind], "modes", (json_int_t)modes, "actuators",
                      (json_int_t)masters, "slaves", (json_int_t)slaves, "largest_command", peak);
        json_object_update_new(json,
                               kl ? json_pack("{sf sf}", "variance", job->kl.total_variance,
                                              "variance_left", variance_left(&job->kl))
                                  : json_pack("{so sI}", "terms", terms_json(&job->series),
                                              "terms_skipped", (json_int_t)job->series.skipped));
        return json_print(json, err);
    }
    printf("%s: %s, %zu %s modes on %zu actuators and %zu slaves\n", job->output,
           shape_text(job->images.shape).text, modes, kind_names[options->kind], masters, slaves);
    printf("the largest command is %.3g, in mode %zu\n", peak, strongest);
    if (kl)
        printf("they leave %.3g%% of the turbulence's variance over the %s\n",
               100 * variance_left(&job->kl) / job->kl.total_variance,
               options->influence ? "pupil" : "actuators");
    else if (job->series.skipped)
        printf("%zu terms were skipped, which the modes before them already make; --json lists "
               "those used\n",
               job->series.skipped);
    return 0;
}

static int run_job(struct job *job, struct error *err)
{
    const struct options *options = job->options;
    if (check_request(job, err) < 0 ||
        actuators_load(&job->actuators, job->mask, options->slave, err) < 0 ||
        open_device(job, err) < 0 || make_modes(job, err) < 0)
        return -1;
    const struct array *commands =
        options->kind == KIND_KL ? &job->kl.commands : &job->series.commands;
    if (actuators_spread(&job->actuators, dense_block(commands), &job->images, err) < 0)
        return -1;
    if (options->packed && actuators_pack(&job->actuators, &job->images, err) < 0)
        return -1;
    return save(job, err) < 0 ? -1 : report(job, err);
}

static int run(const struct invocation *call, struct error *err)
{
    struct job job = {call->options, call->operands[0], .output = call->operands[1]};
    int result = run_job(&job, err);
    actuators_free(&job.actuators);
    influence_free(&job.influence);
    calculator_close(&job.calculator);
    array_free(&job.kl.commands);
    array_free(&job.kl.variances);
    array_free(&job.series.commands);
    free(job.series.terms);
    array_free(&job.images);
    return result;
}

#define SUBCOMMAND(which)                                         \
    .operands = "MASK OUT", .min_operands = 2, .max_operands = 2, \
    .defaults = &(const struct options){which, .cutoff = 1e-3},   \
    .options_size = sizeof(struct options), .run = run

static const struct command kl = {
    .name = "kl",
    .summary = "Karhunen-Loève modes of turbulence, the strongest first",
    .details = "They leave the least variance that so many modes can.",
    .example = "aortc basis kl actuators.fits modes.fits --modes 200 --outer-scale 3 --slave 1.5",
    .flags = kl_flags,
    SUBCOMMAND(KIND_KL),
};

static const struct command zernike = {
    .name = "zernike",
    .summary = "Zernike polynomials in Noll's order, from the tilt along x on",
    .example = "aortc basis zernike actuators.fits modes.fits --modes 20",
    .flags = series_flags,
    SUBCOMMAND(KIND_ZERNIKE),
};

static const struct command fourier = {
    .name = "fourier",
    .summary = "Cosines and sines of whole cycles across the mask, the slowest first",
    .example = "aortc basis fourier actuators.fits modes.fits --modes 200",
    .flags = series_flags,
    SUBCOMMAND(KIND_FOURIER),
};

const struct command cmd_basis = {
    .name = "basis",
    .summary = "Make modes for a mirror",
    .details = "MASK is an image of the mirror, with 0 where there is no actuator to control. OUT "
               "gets an image for each mode, ready for project.modes. The modes have no piston, "
               "and are orthogonal and of rms 1 over the mask. With --influence that holds for the "
               "mirror's surfaces over the pupil, and not for the commands.",
    .example = "aortc basis kl actuators.fits modes.fits --modes 200",
    .subcommands = (const struct command *const[]){&kl, &zernike, &fourier, NULL},
};
