#include <stdlib.h>

#include "cli/command.h"
#include "lib/device/cuda.h"
#include "lib/util/json.h"
#include "tools/mi/input.h"
#include "tools/mi/mi.h"

struct options {
    const char *x, *y, *x_stage, *y_stage, *device;
    long algorithm, k, window, lag, max_lag, first, samples;
    long surrogates, min_shift, shift_step, seed, threads;
    double noise, gpu_megabytes;
    enum mi_surrogate surrogate;
    bool samples_last, no_normalize, json;
};

static const struct options defaults = {
    .x = "0",
    .y = "1",
    .device = "cpu",
    .algorithm = 1,
    .k = 4,
    .max_lag = -1,
    .seed = 1,
    .noise = 1e-8,
};

#define FIELD(name) offsetof(struct options, name)
#define ANY_COUNT .max = MI_LENGTH_MAX

static const struct flag flags[] = {
    {"x", FLAG_TEXT, FIELD(x), "LIST", .help = "the variables of X, such as 0,1,4:8 [0]"},
    {"y", FLAG_TEXT, FIELD(y), "LIST", .help = "the variables of Y [1]"},
    {"x-stage", FLAG_TEXT, FIELD(x_stage), "STAGE", .help = "of X in a recording [reconstruct]"},
    {"y-stage", FLAG_TEXT, FIELD(y_stage), "STAGE", .help = "of Y in a recording [reconstruct]"},
    {"samples-last", FLAG_SWITCH, FIELD(samples_last),
     .help = "an array's samples lie along its last axis, not its first"},
    {"first", FLAG_INTEGER, FIELD(first), "N", "leave out the first N samples [0]", .max = 0x1p53},
    {"samples", FLAG_INTEGER, FIELD(samples), "N", "take at most N samples [all]", 1, ANY_COUNT},
    {"algorithm", FLAG_INTEGER, FIELD(algorithm), "1|2", "which estimator [1]", 1, .max = 2},
    {"k", FLAG_INTEGER, FIELD(k), "K", "neighbours [4]", 1, ANY_COUNT, .letter = 'k'},
    {"window", FLAG_INTEGER, FIELD(window), "W", "samples within W are not neighbours [0]",
     ANY_COUNT},
    {"lag", FLAG_INTEGER, FIELD(lag), "N", "pair x(t) with y(t + N) [0]", ANY_COUNT},
    {"max-lag", FLAG_INTEGER, FIELD(max_lag), "N", "scan the lags from --lag to N", .max = 1e6},
    {"no-normalize", FLAG_SWITCH, FIELD(no_normalize), .help = "keep each variable's own units"},
    {"noise", FLAG_REAL, FIELD(noise), "SIGMA", "added to break ties [1e-8]", .max = 1e30},
    {"surrogates", FLAG_INTEGER, FIELD(surrogates), "S", "test against S surrogates [0]",
     .max = 1e7},
    {"surrogate", FLAG_CHOICE, FIELD(surrogate), "shift|permute",
     .help = "how a surrogate reorders Y [shift]"},
    {"min-shift", FLAG_INTEGER, FIELD(min_shift), "N",
     "the least random shift [a tenth of the samples]", 1, ANY_COUNT},
    {"shift-step", FLAG_INTEGER, FIELD(shift_step), "N", "shift by N, 2N, 3N... and not at random",
     1, ANY_COUNT},
    {"seed", FLAG_INTEGER, FIELD(seed), "N", .help = "of the noise and the surrogates [1]"},
    {"device", FLAG_TEXT, FIELD(device), "DEVICE", .help = "cpu or cuda:N [cpu]"},
    {"threads", FLAG_INTEGER, FIELD(threads), "N", "on the CPU [all cores]", 1, .max = 1024},
    {"gpu-memory", FLAG_REAL, FIELD(gpu_megabytes), "MB", "the most to allocate [what is free]",
     1e-3, .max = 1e9},
    {"json", FLAG_SWITCH, FIELD(json), .help = "print JSON"},
    {0},
};

static int make_options(const struct options *given, struct mi_options *options, struct error *err)
{
    *options = (struct mi_options){
        .algorithm = (int)given->algorithm,
        .k = (size_t)given->k,
        .window = (size_t)given->window,
        .normalize = !given->no_normalize,
        .noise = given->noise,
        .seed = (uint64_t)given->seed,
        .surrogates = (size_t)given->surrogates,
        .surrogate = given->surrogate,
        .min_shift = (size_t)given->min_shift,
        .shift_interval = (size_t)given->shift_step,
        .threads = (size_t)given->threads,
        .gpu_bytes = (size_t)(given->gpu_megabytes * 1e6),
    };
    if (given->max_lag >= 0 && given->max_lag < given->lag)
        return fail_input(err, "--max-lag %ld is below --lag %ld", given->max_lag, given->lag);
    if ((given->surrogate == MI_PERMUTE) + !!given->min_shift + !!given->shift_step > 1)
        return fail_input(err, "choose one of --surrogate permute, --min-shift and --shift-step");
    if (device_parse(given->device, &options->device, err) < 0)
        return -1;
    struct card card;
    if (options->device.kind == DEVICE_CUDA && cuda_card(options->device.index, &card, NULL) == 0 &&
        card.other_processes > 0)
        fprintf(stderr, "aortc mi: warning: cuda:%d is in use; a loop on it will lose frames\n",
                options->device.index);
    return 0;
}

static json_t *result_json(const struct mi_result *result, size_t surrogates)
{
    json_t *json = json_pack("{s:f, s:I, s:I}", "nats", result->nats, "lag",
                             (json_int_t)result->lag, "samples", (json_int_t)result->points);
    if (surrogates > 0)
        json_object_set_new(json, "surrogates",
                            json_pack("{s:I, s:f, s:o, s:I, s:f}", "count", (json_int_t)surrogates,
                                      "mean", result->surrogate_mean, "deviation",
                                      json_finite(result->surrogate_deviation), "at_least",
                                      (json_int_t)result->at_least, "p", result->p));
    return json;
}

static const struct mi_result *peak_of(const struct mi_result *results, size_t count)
{
    const struct mi_result *peak = results;
    for (size_t i = 1; i < count; i++)
        if (results[i].nats > peak->nats)
            peak = &results[i];
    return peak;
}

static int print_json(const struct mi_options *options, const struct mi_result *results,
                      size_t count, struct error *err)
{
    json_t *report = result_json(peak_of(results, count), options->surrogates);
    json_t *scan = json_array();
    double seconds = 0;
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(scan, result_json(&results[i], options->surrogates));
        seconds += results[i].seconds;
    }
    char device[DEVICE_NAME_SIZE];
    json_object_update_new(report, json_pack("{s:i, s:I, s:s, s:I, s:f, s:o}", "algorithm",
                                             options->algorithm, "k", (json_int_t)options->k,
                                             "device", device_name(options->device, device),
                                             "batches", (json_int_t)results->batches, "seconds",
                                             seconds, "scan", scan));
    return json_print(report, err);
}

static void print_table(const struct mi_result *results, size_t count, bool tested)
{
    const struct mi_result *peak = count > 1 ? peak_of(results, count) : NULL;
    printf("%6s %9s %10s%s\n", "lag", "samples", "nats",
           tested ? "  surrogates' mean  deviation        p" : "");
    for (const struct mi_result *result = results; result < results + count; result++) {
        printf("%6zu %9zu %10.6f", result->lag, result->points, result->nats);
        if (tested)
            printf(" %17.6f %10.6f %8.3g", result->surrogate_mean, result->surrogate_deviation,
                   result->p);
        puts(result == peak ? "  peak" : "");
    }
}

static int run(const struct invocation *call, struct error *err)
{
    const struct options *given = call->options;
    struct mi_options options;
    if (make_options(given, &options, err) < 0)
        return -1;
    struct mi_selection selection = {{given->x, given->y},
                                     {given->x_stage, given->y_stage},
                                     given->samples_last,
                                     (size_t)given->first,
                                     (size_t)given->samples};
    size_t count = given->max_lag < 0 ? 1 : (size_t)(given->max_lag - given->lag + 1);
    struct mi_result *results = calloc(count, sizeof *results);
    if (!results)
        return fail_memory(err);
    struct mi_series series;
    int status = mi_series_load(&series, call->operands[0], &selection, err);
    if (status == 0)
        status = mi_scan(&series, &options, (size_t)given->lag, count, results, err);
    if (status == 0 && given->json)
        status = print_json(&options, results, count, err);
    else if (status == 0)
        print_table(results, count, options.surrogates > 0);
    mi_series_release(&series);
    free(results);
    return status;
}

const struct command cmd_mi = {
    .name = "mi",
    .summary = "Estimate the mutual information between variables or recorded modes",
    .operands = "ARRAY|RECORDING",
    .details = "Uses the estimator of Kraskov, Stögbauer and Grassberger, which also sees the\n"
               "nonlinear coupling that correlation misses. The result is in nats, and can be a\n"
               "little below zero. Each row of an array is a variable. In a recording the\n"
               "variables are the elements of a stage's vector, and lags count camera frames.",
    .example = "aortc mi modes.fits --x 0,1,2 --y 3,4 --max-lag 8 --surrogates 99",
    .min_operands = 1,
    .max_operands = 1,
    .flags = flags,
    .defaults = &defaults,
    .options_size = sizeof defaults,
    .run = run,
};
