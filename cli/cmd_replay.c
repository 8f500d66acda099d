#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/version.h"
#include "cli/command.h"
#include "lib/device/card_device.h"
#include "lib/record/replay.h"
#include "lib/util/interrupt.h"
#include "lib/util/json.h"

struct options {
    struct replay_options replay;
    double tolerance;
    bool json;
};

#define FIELD(name) offsetof(struct options, name)

static const struct flag flags[] = {
    {"settings", FLAG_TEXT, FIELD(replay.settings), "FILE",
     .help = "use these settings, not the recorded ones"},
    {"output", FLAG_TEXT, FIELD(replay.output), "FOLDER",
     .help = "write the result as a new recording"},
    {"device", FLAG_TEXT, FIELD(replay.device), "DEVICE",
     .help = "multiply on cpu or cuda:N [as the settings say]"},
    {"tolerance", FLAG_REAL, FIELD(tolerance), "ERROR",
     "the relative error that still passes [0: every bit]", .max = 1},
    {"json", FLAG_SWITCH, FIELD(json), .help = "print JSON"},
    {0},
};

static double rms(double squares, const struct stage_comparison *stage)
{
    return sqrt(squares / (double)stage->values);
}

static double error_of(const struct stage_comparison *stage)
{
    return stage->error_squares == 0 ? 0 : sqrt(stage->error_squares / stage->recorded_squares);
}

static int print_json(const struct replay_result *result, struct error *err)
{
    json_t *stages = json_object();
    for (size_t i = 0; i < result->stage_count; i++) {
        const struct stage_comparison *stage = &result->stages[i];
        if (stage->frames == 0)
            continue;
        json_object_set_new(
            stages, stage->name,
            json_pack("{s:I, s:I, s:o, s:o, s:o}", "frames", (json_int_t)stage->frames, "different",
                      (json_int_t)stage->different, "error", json_finite(error_of(stage)),
                      "recorded_rms", json_finite(rms(stage->recorded_squares, stage)),
                      "replayed_rms", json_finite(rms(stage->replayed_squares, stage))));
    }
    json_t *first = result->different ? json_integer(result->first_different) : json_null();
    return json_print(json_pack("{s:I, s:I, s:I, s:I, s:I, s:o, s:o, s:o, s:o}", "frames",
                                (json_int_t)result->frames, "generations",
                                (json_int_t)result->generations, "gaps", (json_int_t)result->gaps,
                                "different", (json_int_t)result->different, "other_outcome",
                                (json_int_t)result->unlike, "first_different", first, "damage",
                                json_text(result->damage.kind ? result->damage.text : NULL),
                                "recorded_by", json_text(result->recorded_by), "stages", stages),
                      err);
}

static void print_text(const struct replay_result *result, bool compared)
{
    printf("frames: %" PRIu64 ", generations: %" PRIu64 ", gaps: %" PRIu64 "\n", result->frames,
           result->generations, result->gaps);
    if (!compared) {
        puts("The recording has no stage's vector to compare with.");
        return;
    }
    int width = 12;
    for (size_t i = 0; i < result->stage_count; i++)
        if (result->stages[i].frames > 0 && (int)strlen(result->stages[i].name) > width)
            width = (int)strlen(result->stages[i].name);
    printf("%-*s %10s %10s %10s %13s %13s\n", width, "stage", "frames", "different", "error",
           "recorded rms", "replayed rms");
    for (size_t i = 0; i < result->stage_count; i++) {
        const struct stage_comparison *stage = &result->stages[i];
        if (stage->frames > 0)
            printf("%-*s %10" PRIu64 " %10" PRIu64 " %10.2g %13.6g %13.6g\n", width, stage->name,
                   stage->frames, stage->different, error_of(stage),
                   rms(stage->recorded_squares, stage), rms(stage->replayed_squares, stage));
    }
    if (result->unlike > 0)
        printf("Frames with another verdict or loop state: %" PRIu64 "\n", result->unlike);
    if (result->different == 0)
        puts("The replay equals the recording, bit for bit.");
}

static int fail_different(const struct replay_result *result, struct error *err)
{
    bool other_release = strcmp(result->recorded_by, "aortc " AORTC_VERSION) != 0;
    return fail_runtime(
        err,
        "the replay differs from the recording, first at frame %" PRId64 ", which %s recorded%s",
        result->first_different, result->recorded_by,
        other_release ? "; this is aortc " AORTC_VERSION
                        ", and CHANGELOG.md lists the results that have been corrected"
                      : "");
}

static int run(const struct invocation *call, struct error *err)
{
    struct options options = *(const struct options *)call->options;
    options.replay.changes = call->operands + 1;
    options.replay.change_count = (size_t)call->count - 1;
    card_ask_for_queues();
    interrupt_catch();
    struct replay_result result;
    if (replay_run(call->operands[0], &options.replay, &result, err) < 0)
        return -1;
    bool compared = false, near = options.tolerance > 0 && result.unlike == 0;
    for (size_t i = 0; i < result.stage_count; i++) {
        compared |= result.stages[i].frames > 0;
        near &= error_of(&result.stages[i]) <= options.tolerance;
    }
    if (!compared && !options.replay.output)
        return fail_input(err, "%s has no stage's vector to compare with; use --output",
                          call->operands[0]);
    if (!options.json)
        print_text(&result, compared);
    else if (print_json(&result, err) < 0)
        return -1;
    if (result.different == 0 || near || replay_is_trial(&options.replay))
        return 0;
    fflush(stdout);
    return fail_different(&result, err);
}

const struct command cmd_replay = {
    .name = "replay",
    .summary = "Run recorded frames through the pipeline again",
    .operands = "RECORDING [KEY=VALUE...]",
    .details = "Compares each stage with what was recorded, and fails if they differ. With\n"
               "--settings or KEY=VALUE it shows what other settings would have made of the same\n"
               "frames, and differences are no failure. It touches no stream.",
    .example = "aortc replay tiptilt-20270114T031500Z control.gain=0.2 --output trial",
    .min_operands = 1,
    .max_operands = INT_MAX,
    .flags = flags,
    .options_size = sizeof(struct options),
    .run = run,
};
