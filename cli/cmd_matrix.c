#include <math.h>

#include "base/memory.h"
#include "cli/command.h"
#include "lib/io/axes.h"
#include "lib/util/json.h"
#include "tools/inverse/check.h"
#include "tools/inverse/compose.h"
#include "tools/inverse/convolve.h"
#include "tools/inverse/response_error.h"

/* The arrays of one subcommand, all float64 in memory. */
struct operands {
    struct array first, second, result, sensor_mask, actuator_mask;
};

typedef int operation(const struct invocation *call, struct operands *arrays, struct error *err);

static int with_operands(operation *operate, const struct invocation *call, struct error *err)
{
    struct operands arrays = {0};
    int result = operate(call, &arrays, err);
    array_free(&arrays.first);
    array_free(&arrays.second);
    array_free(&arrays.result);
    array_free(&arrays.sensor_mask);
    array_free(&arrays.actuator_mask);
    return result;
}

/* For the operands "FIRST SECOND OUT". */
static int load_pair(const struct invocation *call, struct operands *arrays, struct error *err)
{
    const char *inputs[] = {call->operands[0], call->operands[1]};
    if (array_check_output(call->operands[2], inputs, COUNT_OF(inputs), err) < 0 ||
        dense_load_finite(&arrays->first, call->operands[0], ELEMENT_F64, err) < 0)
        return -1;
    return dense_load_finite(&arrays->second, call->operands[1], ELEMENT_F64, err);
}

static int save_result(const struct invocation *call, const struct operands *arrays,
                       const struct fits_keyword *keywords, size_t keyword_count, struct error *err)
{
    return dense_save(&arrays->result, call->operands[2], dense_type(arrays->first.source_type),
                      keywords, keyword_count, err);
}

struct check_options {
    double cutoff, tolerance;
    long max_modes;
    enum response_layout layout;
    const char *sensor_mask, *actuator_mask, *product;
    bool json;
};

static int print_check_json(const struct check_report *report, double tolerance, bool passed,
                            struct error *err)
{
    const double *residuals = report->residuals;
    return json_print(
        json_pack("{s:b, s:I, s:o, s:f, s:{s:o, s:o, s:o, s:o}}", "passed", passed, "rank",
                  (json_int_t)report->rank, "trace", json_finite(report->trace), "tolerance",
                  tolerance, "residuals", "axa", json_finite(residuals[PENROSE_AXA]), "xax",
                  json_finite(residuals[PENROSE_XAX]), "ax", json_finite(residuals[PENROSE_AX]),
                  "xa", json_finite(residuals[PENROSE_XA])),
        err);
}

static int give_verdict(const struct check_report *report, double tolerance, bool json,
                        struct error *err)
{
    static const char *const names[] = {"A X A = A", "X A X = X", "A X symmetric", "X A symmetric"};
    bool passed = true;
    for (size_t i = 0; i < PENROSE_CONDITIONS; i++) {
        bool holds = report->residuals[i] <= tolerance;
        passed = passed && holds;
        if (!json)
            printf("%-15s%.2e  %s\n", names[i], report->residuals[i], holds ? "ok" : "too large");
    }
    if (!json)
        printf("rank %zu, trace of X A %.6f: %s at a tolerance of %g\n", report->rank,
               report->trace, passed ? "passed" : "FAILED", tolerance);
    else if (print_check_json(report, tolerance, passed, err) < 0)
        return -1;
    return passed ? 0 : ERROR_RUNTIME;
}

static int check(const struct invocation *call, struct operands *arrays, struct error *err)
{
    const struct check_options *options = call->options;
    struct check_settings settings = {.cutoff = options->cutoff, .max_modes = options->max_modes};
    struct check_report report;
    const char *inputs[] = {call->operands[0], call->operands[1], options->sensor_mask,
                            options->actuator_mask};
    if (array_check_output(options->product, inputs, COUNT_OF(inputs), err) < 0 ||
        dense_load(&arrays->first, call->operands[0], ELEMENT_F64, err) < 0 ||
        compose_usual_response(&arrays->first, options->layout, err) < 0 ||
        dense_load(&arrays->second, call->operands[1], ELEMENT_F64, err) < 0 ||
        dense_load_mask(&arrays->sensor_mask, options->sensor_mask, &settings.sensor_mask, err) ||
        dense_load_mask(&arrays->actuator_mask, options->actuator_mask, &settings.actuator_mask,
                        err) < 0)
        return -1;
    if (dense_check_axes(&arrays->first, call->operands[0], &arrays->second, call->operands[1],
                         err) < 0)
        return -1;
    if (inverse_check(&arrays->first, &arrays->second, &settings, &report,
                      options->product ? &arrays->result : NULL, err) < 0)
        return -1;
    enum element_type type = dense_type(arrays->second.source_type);
    if (options->product && dense_save(&arrays->result, options->product, type, NULL, 0, err) < 0)
        return -1;
    double usual = type == ELEMENT_F32 ? 1e-4 : 1e-6;
    return give_verdict(&report, options->tolerance < 0 ? usual : options->tolerance, options->json,
                        err);
}

static int run_check(const struct invocation *call, struct error *err)
{
    return with_operands(check, call, err);
}

#define CHECK(field) offsetof(struct check_options, field)

static const struct command check_command = {
    .name = "check",
    .summary = "Test a control matrix against its response",
    .operands = "RESPONSE INVERSE",
    .details = "Reports the four Moore-Penrose residuals of the inverse X against the kept part\n"
               "of the response A. The exit status is 1 if one is above the tolerance.",
    .example = "aortc matrix check response.fits control.fits",
    .min_operands = 2,
    .max_operands = 2,
    .flags =
        (const struct flag[]){
            {"cutoff", FLAG_REAL, CHECK(cutoff), "RATIO",
             .help = "the kept part lies above this [as many modes as X inverts]", .max = 1},
            {"max-modes", FLAG_INTEGER, CHECK(max_modes), "N",
             .help = "the kept part has at most so many modes [all]", .min = 1, .max = 1e9},
            {"tolerance", FLAG_REAL, CHECK(tolerance), "RATIO",
             .help = "for each residual [1e-4 for a float32 inverse, else 1e-6]", .max = 1e9},
            {"sensor-mask", FLAG_TEXT, CHECK(sensor_mask), "ARRAY", .help = "as given to pinv"},
            {"actuator-mask", FLAG_TEXT, CHECK(actuator_mask), "ARRAY", .help = "as given to pinv"},
            {"layout", FLAG_CHOICE, CHECK(layout), RESPONSE_LAYOUT_WORDS,
             .help = "as given to pinv"},
            {"product", FLAG_TEXT, CHECK(product), "ARRAY", .help = "also save X times A"},
            {"json", FLAG_SWITCH, CHECK(json), .help = "report as JSON"},
            {0},
        },
    .defaults = &(const struct check_options){.cutoff = -1, .tolerance = -1},
    .options_size = sizeof(struct check_options),
    .run = run_check,
};

struct multiply_options {
    bool transpose_a, transpose_b;
    double scale;
};

static int multiply(const struct invocation *call, struct operands *arrays, struct error *err)
{
    const struct multiply_options *options = call->options;
    unsigned how =
        (options->transpose_a ? TRANSPOSE_LEFT : 0) | (options->transpose_b ? TRANSPOSE_RIGHT : 0);
    if (load_pair(call, arrays, err) < 0)
        return -1;
    if (how == TRANSPOSE_LEFT && dense_check_axes(&arrays->first, call->operands[0],
                                                  &arrays->second, call->operands[1], err) < 0)
        return -1;
    if (compose_product(&arrays->result, &arrays->first, &arrays->second, how, options->scale, err))
        return fail_prefix(err, "%s and %s", call->operands[0], call->operands[1]);
    double shares[] = {response_error_read(call->operands[0]),
                       response_error_read(call->operands[1])},
           share;
    if (response_error_of_product(&arrays->result, (struct array[]){arrays->first, arrays->second},
                                  shares, how, options->scale, &share, err) < 0)
        return -1;
    const struct fits_keyword keywords[] = {
        response_error_card(share),
        {"MATRIXA", FITS_TEXT, .text = call->operands[0]},
        {"MATRIXB", FITS_TEXT, .text = call->operands[1]},
        {"TRANSPA", FITS_LOGICAL, .logical = options->transpose_a},
        {"TRANSPB", FITS_LOGICAL, .logical = options->transpose_b},
        {"SCALE", FITS_REAL, .real = options->scale},
    };
    response_error_stamp(call->operands[2], share, true);
    int result = save_result(call, arrays, keywords, COUNT_OF(keywords), err);
    response_error_stamp(call->operands[2], result == 0 ? share : 0, false);
    return result;
}

static int run_multiply(const struct invocation *call, struct error *err)
{
    return with_operands(multiply, call, err);
}

#define MULTIPLY(field) offsetof(struct multiply_options, field)

static const struct command multiply_command = {
    .name = "multiply",
    .summary = "Compose two matrices",
    .operands = "A B OUT",
    .details = "Each slice is a column. So slice k of OUT is the sum of A's slices, weighted by\n"
               "slice k of B. OUT has A's type.",
    .example = "aortc matrix multiply zonal_response.fits modes.fits modal_response.fits",
    .min_operands = 3,
    .max_operands = 3,
    .flags =
        (const struct flag[]){
            {"transpose-a", FLAG_SWITCH, MULTIPLY(transpose_a), .help = "A's slices are rows"},
            {"transpose-b", FLAG_SWITCH, MULTIPLY(transpose_b), .help = "B's slices are rows"},
            {"scale", FLAG_REAL, MULTIPLY(scale), "FACTOR", .help = "multiply by this too [1]"},
            {0},
        },
    .defaults = &(const struct multiply_options){.scale = 1},
    .options_size = sizeof(struct multiply_options),
    .run = run_multiply,
};

enum layout_choice { LAYOUT_USUAL, LAYOUT_PER_OUTPUT, LAYOUT_PER_INPUT };

struct convolve_options {
    struct convolution convolution;
    enum layout_choice layout;
    long stride;
    const char *grid, *size;
};

static int convolve(const struct invocation *call, struct operands *arrays, struct error *err)
{
    static const char *const edges[] = {"zero", "nearest", "reflect", "wrap"};
    const struct convolve_options *options = call->options;
    struct convolution convolution = options->convolution;
    bool sensor = convolution.side == CONVOLVE_SENSOR;
    convolution.stride = (size_t)options->stride;
    convolution.across_slices = options->layout == (sensor ? LAYOUT_PER_INPUT : LAYOUT_PER_OUTPUT);
    if ((options->grid && shape_parse(options->grid, &convolution.grid, err) < 0) ||
        (options->size && shape_parse(options->size, &convolution.image, err) < 0) ||
        load_pair(call, arrays, err) < 0)
        return -1;
    if (options->grid && !convolution.across_slices && arrays->first.shape.axes == 3 &&
        axes_check(arrays->first.shape, call->operands[0], convolution.grid, "--grid", err) < 0)
        return -1;
    if (convolve_fold(&arrays->result, &arrays->first, &arrays->second, &convolution, err) < 0)
        return fail_prefix(err, "%s", call->operands[0]);
    const struct fits_keyword keywords[] = {
        {"MATRIX", FITS_TEXT, .text = call->operands[0]},
        {"KERNEL", FITS_TEXT, .text = call->operands[1]},
        {"SIDE", FITS_TEXT, .text = sensor ? "sensor" : "mirror"},
        {"EDGE", FITS_TEXT, .text = edges[convolution.edge]},
        {"STRIDE", FITS_INTEGER, .integer = options->stride},
    };
    return save_result(call, arrays, keywords, COUNT_OF(keywords), err);
}

static int run_convolve(const struct invocation *call, struct error *err)
{
    return with_operands(convolve, call, err);
}

#define CONVOLVE(field) offsetof(struct convolve_options, field)

static const struct command convolve_command = {
    .name = "convolve",
    .summary = "Fold a 2-D convolution into a matrix",
    .operands = "MATRIX KERNEL OUT",
    .details = "On the sensor side, OUT does to a frame what MATRIX does to the frame convolved\n"
               "with KERNEL and strided. On the mirror side, OUT gives the surface that MATRIX's\n"
               "commands make through the influence function KERNEL. A cube holds a kernel for\n"
               "each point of the grid, or a bank whose grids lie one after another in MATRIX.",
    .example = "aortc matrix convolve control.fits box2x2.fits unbinned.fits --stride 2",
    .min_operands = 3,
    .max_operands = 3,
    .flags =
        (const struct flag[]){
            {"side", FLAG_CHOICE, CONVOLVE(convolution.side), "sensor|mirror",
             .help = "before or after the matrix [sensor]"},
            {"stride", FLAG_INTEGER, CONVOLVE(stride), "N",
             .help = "pixels from one point of the grid to the next [1]", .min = 1, .max = 1e4},
            {"edge", FLAG_CHOICE, CONVOLVE(convolution.edge), "zero|nearest|reflect|wrap",
             .help = "what lies beyond the image [zero]"},
            {"grid", FLAG_TEXT, CONVOLVE(grid), "WxH",
             .help = "of the values that MATRIX takes or gives [its slices' shape]"},
            {"size", FLAG_TEXT, CONVOLVE(size), "WxH",
             .help = "of the frame or surface [the grid times the stride]"},
            {"layout", FLAG_CHOICE, CONVOLVE(layout), "usual|slice-per-output|slice-per-input",
             .help = "[usual: per output for the sensor, per input for the mirror]"},
            {0},
        },
    .defaults = &(const struct convolve_options){.stride = 1},
    .options_size = sizeof(struct convolve_options),
    .run = run_convolve,
};

const struct command cmd_matrix = {
    .name = "matrix",
    .summary = "Test an inverse, compose matrices, fold a filter in",
    .example = "aortc matrix check response.fits control.fits",
    .subcommands =
        (const struct command *const[]){&check_command, &multiply_command, &convolve_command, NULL},
};
