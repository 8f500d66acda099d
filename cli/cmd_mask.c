#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cli/command.h"
#include "cli/mask_report.h"
#include "lib/util/log.h"
#include "tools/inverse/compose.h"
#include "tools/inverse/units.h"
#include "tools/mask/levels.h"

struct options {
    struct choice_settings settings;
    const char *dark, *levels;
    const char *grid, *size, *origin, *corners;
    double pitch;
    const char *sensor_mask, *mirrors;
    enum response_layout layout;
    bool json;
};

struct job {
    const struct options *options;
    const char *input, *output;
    struct array source; /* the pixels or the response */
    struct array corners, sensor_mask, levels;
    struct windows windows;
    struct choice choice;
};

typedef int level_maker(struct job *job, struct error *err);

static int pixel_levels(struct job *job, struct error *err)
{
    return levels_of_pixels(&job->levels, job->input, job->options->dark, err);
}

/* Reads "8", "8x6" or "8,6". Leaves `pair` as it is if `text` is NULL. */
static int parse_pair(const char *flag, const char *text, long least, struct pair *pair,
                      struct error *err)
{
    if (!text)
        return 0;
    char *end;
    const char *last = text;
    pair->x = pair->y = strtol(text, &end, 10);
    if (end != text && (*end == 'x' || *end == ',')) {
        last = end + 1;
        pair->y = strtol(last, &end, 10);
    }
    if (end != last && !*end && pair->x >= least && pair->y >= least && pair->x <= 65536 &&
        pair->y <= 65536)
        return 0;
    return fail_input(err, "--%s: '%s' is not N or XxY, in whole numbers from %ld to 65536", flag,
                      text, least);
}

static int subaperture_levels(struct job *job, struct error *err)
{
    const struct options *options = job->options;
    struct window_settings settings = {.pitch = options->pitch};
    if (!options->size || !(options->grid || options->corners))
        return fail_input(
            err, "give --size, and --grid or --corners, as in the settings' centroid group");
    if (options->corners && options->pitch > 0)
        return fail_input(err, "--corners places every window, so leave --pitch out");
    if (parse_pair("grid", options->grid, 1, &settings.grid, err) < 0 ||
        parse_pair("size", options->size, 1, &settings.size, err) < 0 ||
        parse_pair("origin", options->origin, 0, &settings.origin, err) < 0 ||
        (options->corners &&
         dense_load_finite(&job->corners, options->corners, ELEMENT_F32, err) < 0) ||
        levels_of_pixels(&job->source, job->input, options->dark, err) < 0)
        return -1;
    if (windows_lay_out(&job->windows, &settings, options->corners ? &job->corners : NULL,
                        job->source.shape, "centroid", err) < 0)
        return fail_prefix(err, "%s", job->input);
    size_t bad = array_first_nonfinite(&job->source), width = job->source.shape.size[0];
    if (bad < job->source.count)
        log_warning("%s: pixels that are not finite count as dark, the first at (%zu, %zu); leave "
                    "them out with calibrate.mask",
                    job->input, bad % width, bad / width);
    return levels_of_windows(&job->levels, &job->source, &job->windows, settings.size, err);
}

/*
 * Finds the mirror's shape. Without --size, that is the response's own image of the mirror, or else
 * a square if the actuators fill one.
 */
static int find_mirror(const struct job *job, struct shape stored, struct shape *mirror,
                       struct error *err)
{
    size_t count = dense_columns(&job->source), side = (size_t)round(sqrt((double)count));
    if (job->options->size) {
        if (shape_parse(job->options->size, mirror, err) < 0)
            return fail_prefix(err, "--size");
        if (shape_count(*mirror) != count || mirror->size[2] > 1)
            return fail_input(err, "--size %s is not a mirror of the %zu actuators that %s has",
                              job->options->size, count, job->input);
    } else if (job->options->layout == RESPONSE_SLICE_PER_OUTPUT && stored.axes == 3) {
        *mirror = shape_2d(stored.size[0], stored.size[1]);
    } else {
        bool several = job->options->mirrors && strchr(job->options->mirrors, ',');
        *mirror = side * side == count && !several ? shape_2d(side, side) : shape_1d(count);
    }
    return 0;
}

/* Each mirror is judged by its own typical level. An image is a single mirror. */
static int balance_mirrors(struct job *job, struct error *err)
{
    enum { OTHER_UNITS = 5 }; /* so much weaker, and a mirror falls below the usual threshold */
    struct array factors;
    if (!job->options->mirrors)
        return shape_is_image(job->levels.shape) || !isnan(job->options->settings.level)
                   ? 0
                   : units_check(&job->levels, UNITS_MIRRORS, OTHER_UNITS, err);
    if (units_factors(&factors, &job->levels, UNITS_MIRRORS, job->options->mirrors, err) < 0)
        return -1;
    for (size_t i = 0; i < factors.count; i++)
        job->levels.f64[i] *= factors.f64[i];
    array_free(&factors);
    return 0;
}

static int actuator_levels(struct job *job, struct error *err)
{
    const struct array *sensor_mask;
    if (dense_load_mask(&job->sensor_mask, job->options->sensor_mask, &sensor_mask, err) < 0 ||
        dense_load(&job->source, job->input, ELEMENT_NONE, err) < 0)
        return -1;
    struct shape stored = job->source.shape, mirror;
    if (compose_usual_response(&job->source, job->options->layout, err) < 0 ||
        find_mirror(job, stored, &mirror, err) < 0)
        return -1;
    return levels_of_slices(&job->levels, &job->source, sensor_mask, mirror, err) < 0 ||
                   balance_mirrors(job, err) < 0
               ? fail_prefix(err, "%s", job->input)
               : 0;
}

static int save(const struct job *job, const char *things, struct error *err)
{
    const struct fits_keyword keywords[] = {
        {"MASKOF", FITS_TEXT, .text = things},
        {"SOURCE", FITS_TEXT, .text = job->input},
        {"DARK", FITS_TEXT, .text = job->options->dark},
        {"LEVEL", FITS_REAL, .real = job->choice.threshold, .comment = "kept above this"},
    };
    struct array_saving saving = {.keywords = keywords, .keyword_count = COUNT_OF(keywords)};
    if (job->options->levels && array_save(&job->levels, job->options->levels, &saving, err) < 0)
        return -1;
    return array_save(&job->choice.mask, job->output, &saving, err);
}

static int run_job(struct job *job, const char *things, level_maker *make_levels, struct error *err)
{
    const struct options *options = job->options;
    const char *inputs[] = {job->input, options->dark, options->corners, options->sensor_mask};
    if (options->levels && array_same_place(options->levels, job->output))
        return fail_input(err, "%s is named for two outputs", job->output);
    if (array_check_output(job->output, inputs, COUNT_OF(inputs), err) < 0 ||
        array_check_output(options->levels, inputs, COUNT_OF(inputs), err) < 0 ||
        make_levels(job, err) < 0)
        return -1;
    if (choice_make(&job->choice, &job->levels, &options->settings, err) < 0)
        return fail_prefix(err, "%s", job->input);
    if (job->choice.kept == job->levels.count && make_levels != actuator_levels && !options->dark)
        log_warning("all %s are kept; if %s holds the camera's bias, give --dark", things,
                    job->input);
    if (save(job, things, err) < 0)
        return -1;
    if (options->json)
        return mask_report_json(&job->choice, job->output, err);
    mask_report_print(&job->choice, job->output, things);
    return 0;
}

static int run(const struct invocation *call, const char *things, level_maker *make_levels,
               struct error *err)
{
    struct job job = {call->options, call->operands[0], .output = call->operands[1]};
    int result = run_job(&job, things, make_levels, err);
    struct array *arrays[] = {&job.source, &job.corners, &job.sensor_mask, &job.levels};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        array_free(arrays[i]);
    free(job.windows.items);
    choice_free(&job.choice);
    return result;
}

static int run_pixels(const struct invocation *call, struct error *err)
{
    return run(call, "pixels", pixel_levels, err);
}

static int run_subapertures(const struct invocation *call, struct error *err)
{
    return run(call, "subapertures", subaperture_levels, err);
}

static int run_actuators(const struct invocation *call, struct error *err)
{
    return run(call, "actuators", actuator_levels, err);
}

#define FIELD(field) offsetof(struct options, field)

// clang-format off
#define DARK_FLAG {"dark", FLAG_TEXT, FIELD(dark), "ARRAY", .help = "to subtract from the frame"}
#define COMMON_FLAGS(share_default)                                                               \
    {"threshold", FLAG_REAL, FIELD(settings.share), "SHARE",                                         \
     "keep what is above this share of the typical level [" #share_default "]", .max = 10},       \
    {"level", FLAG_REAL, FIELD(settings.level), "VALUE", .help = "or keep what is above this level"},\
    {"levels", FLAG_TEXT, FIELD(levels), "ARRAY", .help = "also save the levels"},                   \
    {"json", FLAG_SWITCH, FIELD(json), .help = "report as JSON"},                                    \
    {0}
#define SUBCOMMAND(share_default)                                                                 \
    .min_operands = 2, .max_operands = 2, .options_size = sizeof(struct options),                 \
    .defaults = &(const struct options){.settings = {share_default, NAN}}
// clang-format on

static const struct command pixels = {
    .name = "pixels",
    .summary = "Find the lit pixels, for calibrate.mask",
    .operands = "FRAME OUT",
    .details = "FRAME is a mean frame. Of a cube, such as a response, each pixel's rms is taken.",
    .example = "aortc mask pixels mean.fits pixels.fits --dark dark.fits",
    .flags = (const struct flag[]){DARK_FLAG, COMMON_FLAGS(0.3)},
    .run = run_pixels,
    SUBCOMMAND(0.3),
};

static const struct command subapertures = {
    .name = "subapertures",
    .summary = "Find the lit subapertures, for centroid.valid",
    .operands = "FRAME OUT",
    .details = "FRAME is a mean frame. The windows are given as in the settings' centroid group.",
    .example = "aortc mask subapertures mean.fits valid.fits --grid 20 --size 6 --dark dark.fits",
    .flags =
        (const struct flag[]){
            {"grid", FLAG_TEXT, FIELD(grid), "N|XxY", .help = "subapertures across and down"},
            {"size", FLAG_TEXT, FIELD(size), "N|XxY",
             .help = "pixels across and down each; required"},
            {"origin", FLAG_TEXT, FIELD(origin), "N|XxY",
             .help = "the first pixel of the first [0]"},
            {"pitch", FLAG_REAL, FIELD(pitch), "PIXELS", "from one window to the next [the size]",
             1, .max = 65536},
            {"corners", FLAG_TEXT, FIELD(corners), "ARRAY",
             .help = "each window's x and y, in place of a grid"},
            DARK_FLAG,
            COMMON_FLAGS(0.5),
        },
    .run = run_subapertures,
    SUBCOMMAND(0.5),
};

static const struct command actuators = {
    .name = "actuators",
    .summary = "Find the actuators that the sensor sees, and name dead ones",
    .operands = "RESPONSE OUT",
    .details =
        "RESPONSE has a slice for each element of the mirror. OUT is ready for 'aortc basis'.",
    .example = "aortc mask actuators zonal_response.fits actuators.fits",
    .flags =
        (const struct flag[]){
            {"size", FLAG_TEXT, FIELD(size), "WxH",
             .help = "of the mirror [a square if one fits, else a vector]"},
            {"sensor-mask", FLAG_TEXT, FIELD(sensor_mask), "ARRAY",
             .help = "leave out the pixels where this is 0"},
            {"mirrors", FLAG_TEXT, FIELD(mirrors), "N,...",
             .help = "the actuators of each mirror, if there are several"},
            {"layout", FLAG_CHOICE, FIELD(layout), RESPONSE_LAYOUT_WORDS,
             .help = "as for 'aortc pinv'"},
            COMMON_FLAGS(0.3),
        },
    .run = run_actuators,
    SUBCOMMAND(0.3),
};

const struct command cmd_mask = {
    .name = "mask",
    .summary = "Find the lit pixels or subapertures, or the live actuators",
    .example = "aortc mask actuators zonal_response.fits actuators.fits",
    .subcommands = (const struct command *const[]){&pixels, &subapertures, &actuators, NULL},
};
