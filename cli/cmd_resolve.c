#include "cli/command.h"
#include "lib/record/resolve_recording.h"
#include "lib/util/interrupt.h"
#include "lib/util/json.h"

struct options {
    bool print, json;
};

static const struct flag flags[] = {
    {"print", FLAG_SWITCH, offsetof(struct options, print),
     .help = "print the lines, and write no file"},
    {"json", FLAG_SWITCH, offsetof(struct options, json), .help = "print JSON"},
    {0},
};

static int run(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    struct resolve_counts counts;
    interrupt_catch();
    if (resolve_recording(call->operands[0], options->print ? stdout : NULL, &counts, err) < 0)
        return -1;
    if (options->print)
        return 0;
    if (options->json)
        return json_print(json_pack("{s:I, s:I}", "written", (json_int_t)counts.written, "kept",
                                    (json_int_t)counts.kept),
                          err);
    printf("files written: %zu, already there: %zu\n", counts.written, counts.kept);
    return 0;
}

const struct command cmd_resolve = {
    .name = "resolve",
    .summary = "Add the resolved settings to an old recording",
    .operands = "RECORDING",
    .details = "A recording from before 0.3.0 has no resolved-NNNNNN.jsonl beside its files of\n"
               "frames. This adds them, and changes nothing else. Python then reads the\n"
               "recording's settings where aortc is not installed. A fault's folder is a\n"
               "recording of its own.",
    .example = "aortc resolve tiptilt-20270114T031500Z",
    .min_operands = 1,
    .max_operands = 1,
    .flags = flags,
    .options_size = sizeof(struct options),
    .run = run,
};
