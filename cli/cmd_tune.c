#include <stdlib.h>

#include "cli/loop_operand.h"
#include "lib/util/interrupt.h"
#include "tools/tune/tune.h"

struct options {
    const char *directory, *gain_range;
};

static const struct options defaults = {0};

static const struct flag flags[] = {
    LOOP_DIRECTORY_FLAG(struct options),
    {"gain-range", FLAG_TEXT, offsetof(struct options, gain_range), "LOW:HIGH",
     .help = "true over assumed sensor gain, for which the loop must stay stable [0.5:1.7 with "
             "centroid, else 0.15:1.7]"},
    {0},
};

/* The daemon checks a predictor from 0.8 to 1.2, so no range may be narrower. */
static int parse_range(const char *text, struct gain_range *range, struct error *err)
{
    char *end;
    range->low = strtod(text, &end);
    range->high = *end == ':' ? strtod(end + 1, &end) : 0;
    if (*end ||
        !(range->low >= 0.05 && range->low <= 0.8 && range->high >= 1.2 && range->high <= 10))
        return fail_input(err,
                          "--gain-range is '%s'; give LOW:HIGH, with LOW from 0.05 to 0.8 and HIGH "
                          "from 1.2 to 10",
                          text);
    return 0;
}

static int run(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    struct loop_address loop;
    struct tune_job job = {.directory = loop.directory, .loop = loop.name};
    if ((options->gain_range && parse_range(options->gain_range, &job.range, err) < 0) ||
        loop_operand(call->operands[0], options->directory, &loop, err) < 0)
        return -1;
    interrupt_catch();
    return tune_run(&job, err);
}

const struct command cmd_tune = {
    .name = "tune",
    .summary = "Keep a running loop at its best, until interrupted",
    .operands = "NAME",
    .details = "Every 1000 frames of closed loop, it measures each mode's sensor gain from a faint "
               "dither, and gives the mode its best controller: a predictor, which also takes out "
               "vibrations, or else an integrator. It sets control.sensor_gain, gain, leak, "
               "predictor, predictor_mix and dither, and leaves a mode with no gain alone. The "
               "loop needs control.delay. When the tuner ends, the dither stops and the loop "
               "keeps the rest. `aortc status` shows what it finds." LOOP_OPERAND_HELP,
    .example = "aortc tune ao",
    .min_operands = 1,
    .max_operands = 1,
    .flags = flags,
    .defaults = &defaults,
    .options_size = sizeof(struct options),
    .run = run,
};
