/* Long runs against the real daemon: `soak run` for faults, `soak swap` for the cost of a swap. */
#include <inttypes.h>
#include <stdarg.h>

#include "cli/command.h"
#include "lib/util/interrupt.h"
#include "tests/soak/trial.h"

/* What the allocator may keep back without it being a leak. */
enum { MEMORY_SLACK_KB = 1024 };

struct options {
    struct target_settings target;
    struct trial_settings trial;
    const char *size;
    long frames, seed;
    double seconds;
    bool untimed;
};

#define FIELD(name) offsetof(struct options, name)

static const struct flag flags[] = {
    {"frames", FLAG_INTEGER, FIELD(frames), "N", "to send [run: 2000000]", 1, .max = 1e9},
    {"seconds", FLAG_REAL, FIELD(seconds), "S", "of frames, instead [swap: 60, twice]", 0.01,
     .max = 1e5},
    {"rate", FLAG_REAL, FIELD(trial.rate), "HZ", "[run: 2000; swap: 1000]", 1, .max = 1e6},
    {"size", FLAG_TEXT, FIELD(size), "INPUTSxOUTPUTS", .help = "[run: 608x349; swap: 19078x4092]"},
    {"devices", FLAG_TEXT, FIELD(target.devices), "LIST",
     .help = "such as cpu,cuda:0 [run: cpu; swap: cuda:0]"},
    {"engine", FLAG_TEXT, FIELD(target.engine), "NAME",
     .help = "resident or cublas [the daemon's choice]"},
    {"key-file", FLAG_TEXT, FIELD(target.key_file), "FILE",
     .help = "of the workers, by its absolute path"},
    {"slices", FLAG_INTEGER, FIELD(target.slices), "N", "in which frames are sent [whole]", 2,
     .max = SLICES_MAX},
    {"windows", FLAG_SWITCH, FIELD(target.windows),
     .help = "the inputs are the slopes of a sensor, which runs on the same devices"},
    {"spin", FLAG_SWITCH, FIELD(target.spin),
     .help = "camera, daemon and reader spin, on a core each"},
    {"swap-every", FLAG_REAL, FIELD(trial.swap_seconds), "S", "[run: 0.1; swap: 1]", 0.01,
     .max = 1e5},
    {"restart-every", FLAG_REAL, FIELD(trial.restart_seconds), "S",
     "the camera, on average [run: 5; swap: never]", .max = 1e5},
    {"untimed", FLAG_SWITCH, FIELD(untimed),
     .help = "judge neither speed nor memory, as on a loaded machine or under a sanitizer"},
    {"seed", FLAG_INTEGER, FIELD(seed), "N", .help = "of the restarts [0]"},
    {0},
};

/* Prints one finding, and counts it if it is a failure. */
static int PRINTF_LIKE(2) verdict(bool passed, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    printf("%-6s", passed ? "ok" : "FAIL");
    vprintf(format, args);
    putchar('\n');
    va_end(args);
    return !passed;
}

static int judge_outputs(const struct trial_result *result)
{
    const struct checked *checked = &result->checked;
    const uint64_t *found = checked->findings;
    printf("      %" PRIu64
           " frames at %.0f Hz; camera to reader p50 %.1f, p99 %.1f, p99.9 %.1f, max %.0f us\n",
           result->written, (double)result->written / result->seconds, checked->latency_us.p50,
           checked->latency_us.p99, checked->latency_us.p999, checked->latency_us.max);
    int failures = verdict(found[FINDING_RIGHT] && !found[FINDING_MIXED] && !found[FINDING_WRONG] &&
                               !found[FINDING_NONFINITE],
                           "outputs read: %" PRIu64 " right, %" PRIu64 " mixed, %" PRIu64
                           " torn or wrong, %" PRIu64 " non-finite",
                           found[FINDING_RIGHT], found[FINDING_MIXED], found[FINDING_WRONG],
                           found[FINDING_NONFINITE]);
    failures += verdict(!result->miscounts && result->rejected <= result->poisoned,
                        "%" PRIu64 " processed + %" PRIu64 " missed + %" PRIu64
                        " rejected (of %" PRIu64 " with NaN); %" PRIu64 " miscounts",
                        result->processed, result->missed, result->rejected, result->poisoned,
                        result->miscounts);
    const struct status *status = &result->status;
    for (size_t i = 0; i < status->device_count; i++)
        failures +=
            verdict(!status->devices[i].lost, "%s (%s) has %" PRIu64 " rows",
                    status->devices[i].name, status->devices[i].engine, status->devices[i].rows);
    return failures;
}

/* Swaps that fall within one pause of the camera show as one. */
static int judge_swaps(const struct trial_result *result, bool untimed)
{
    uint64_t seen = result->checked.swaps;
    return verdict(seen > (untimed ? 0 : result->swaps / 2),
                   "%" PRIu64 " matrices written, %" PRIu64 " changes seen in the outputs",
                   result->swaps, seen);
}

static int judge_soak(const struct trial_result *result, bool untimed)
{
    int failures = judge_outputs(result) + judge_swaps(result, untimed);
    double share = (double)result->processed / (double)result->written;
    struct footprint early = result->early, late = result->late;
    failures += verdict(untimed || share >= 0.99, "%.3f%% processed", 100 * share);
    failures += verdict(untimed || result->slowest_attach_seconds <= 1,
                        "%" PRIu64 " camera restarts, the slowest followed in %.3f s",
                        result->restarts, result->slowest_attach_seconds);
    failures +=
        verdict(untimed || (early.kilobytes > 0 && late.kilobytes > 0 &&
                            late.kilobytes <= early.kilobytes + MEMORY_SLACK_KB),
                "resident memory: %ld kB early, %ld kB late", early.kilobytes, late.kilobytes);
    failures += verdict(untimed || (late.descriptors > 0 && late.descriptors <= early.descriptors),
                        "descriptors: %ld early, %ld late", early.descriptors, late.descriptors);
    return failures;
}

static int judge_swap_cost(const struct trial_result *results, bool untimed)
{
    const struct trial_result *still = &results[0], *swapping = &results[1];
    puts("Without swaps");
    int failures = judge_outputs(still);
    puts("With swaps");
    failures += judge_outputs(swapping) + judge_swaps(swapping, untimed);
    double rise = swapping->checked.latency_us.p999 / still->checked.latency_us.p999 - 1;
    failures += verdict(untimed || swapping->missed <= still->missed,
                        "missed: %" PRIu64 " against %" PRIu64, swapping->missed, still->missed);
    return failures + verdict(untimed || rise < 0.25, "p99.9: %+.1f%%", 100 * rise);
}

/* Runs one trial, or with `compare` two, of which the first has no swaps. */
static int run_trials(const struct options *options, const struct test_vectors *vectors,
                      bool compare, struct error *err)
{
    static struct trial_result results[2];
    struct trial_settings settings = options->trial;
    settings.frames = options->frames ? (uint64_t)options->frames
                                      : (uint64_t)(options->seconds * settings.rate) + 1;
    if (!options->frames && !options->seconds)
        settings.frames = 2000000;
    settings.spin = options->target.spin;
    settings.slices = (size_t)options->target.slices;
    settings.seed = (uint64_t)options->seed;
    struct target target;
    int status = target_start(&target, &options->target, vectors, err);
    for (int i = 0; status == 0 && i <= compare; i++) {
        settings.swap_seconds = i == compare ? options->trial.swap_seconds : 0;
        status = trial_run(&target, vectors, &settings, &results[i], err);
    }
    if (target_stop(&target, status < 0, status < 0 ? NULL : err) < 0 || status < 0)
        return -1;
    return (compare ? judge_swap_cost : judge_soak)(results, options->untimed) > 0;
}

static int run_vectors(const struct options *options, bool compare, struct error *err)
{
    struct shape size;
    if (shape_parse(options->size, &size, err) < 0)
        return fail_prefix(err, "--size");
    interrupt_catch();
    struct test_vectors vectors;
    int status =
        test_vectors_create(&vectors, size.size[0], size.size[1], options->target.windows, err);
    if (status == 0)
        status = run_trials(options, &vectors, compare, err);
    test_vectors_free(&vectors);
    return status;
}

static int run_soak(const struct invocation *call, struct error *err)
{
    return run_vectors(call->options, false, err);
}

static int run_swap(const struct invocation *call, struct error *err)
{
    return run_vectors(call->options, true, err);
}

static const struct command soak = {
    .name = "run",
    .summary = "Swap matrices and restart the camera, checking outputs, counters and resources",
    .example = "soak run --seconds 120 --rate 4000 --size 14400x1200 --devices cuda:0 --spin",
    .flags = flags,
    .defaults =
        &(struct options){
            .target.devices = "cpu",
            .size = "608x349",
            .trial = {.rate = 2000, .swap_seconds = 0.1, .restart_seconds = 5, .hostile = true}},
    .options_size = sizeof(struct options),
    .run = run_soak,
};

static const struct command swap = {
    .name = "swap",
    .summary = "Compare missed frames and latency without and with matrix swaps",
    .example = "soak swap --spin",
    .flags = flags,
    .defaults = &(struct options){.target.devices = "cuda:0",
                                  .size = "19078x4092",
                                  .seconds = 60,
                                  .trial = {.rate = 1000, .swap_seconds = 1}},
    .options_size = sizeof(struct options),
    .run = run_swap,
};

int main(int argc, char **argv)
{
    const struct command root = {
        .name = "soak",
        .summary = "Long runs against the real daemon, on private streams",
        .example = "soak run",
        .subcommands = (const struct command *const[]){&soak, &swap, NULL},
    };
    return command_main(&root, argc, argv);
}
