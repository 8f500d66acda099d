#include <stdlib.h>

#include "cli/loop_operand.h"
#include "lib/status/list.h"
#include "lib/status/report.h"
#include "lib/util/json.h"
#include "tools/drivers/tally.h"

struct options {
    const char *directory;
    bool json, prometheus, fields, drivers;
};

static const struct flag flags[] = {
    {"json", FLAG_SWITCH, offsetof(struct options, json), .help = "print JSON"},
    {"prometheus", FLAG_SWITCH, offsetof(struct options, prometheus),
     .help = "print the text format that node_exporter collects"},
    {"fields", FLAG_SWITCH, offsetof(struct options, fields),
     .help = "describe every field, with its JSON key, its metric and its place in the stream"},
    {"drivers", FLAG_SWITCH, offsetof(struct options, drivers),
     .help = "list only the drivers of cameras and mirrors; goes with --json"},
    LOOP_DIRECTORY_FLAG(struct options),
    {0},
};

static int list_drivers(const struct options *options, struct error *err)
{
    json_t *list = tally_list(options->directory, err);
    if (!list)
        return -1;
    if (options->json)
        return json_print(list, err);
    if (json_array_size(list) > 0 && !options->drivers)
        putchar('\n');
    if (json_array_size(list) > 0 || options->drivers)
        tally_print(list, stdout);
    json_decref(list);
    return 0;
}

static int list_loops(const struct options *options, struct error *err)
{
    struct status_list list;
    if (status_list_read(options->directory, &list, err) < 0)
        return -1;
    int result = 0;
    if (options->json)
        result = json_print(status_list_json(&list), err);
    else if (options->prometheus)
        result = status_list_print_prometheus(&list, stdout, err);
    else if (list.count > 0)
        status_list_print(&list, stdout);
    else
        printf("No loop has run in %s.\n", stream_directory(options->directory));
    free(list.loops);
    return options->json || options->prometheus ? result : list_drivers(options, err);
}

static int run(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    if (options->json + options->prometheus + options->fields > 1)
        return fail_input(err, "give only one of --json, --prometheus and --fields");
    if (options->drivers && (options->prometheus || options->fields || call->count > 0))
        return fail_input(err, "--drivers does not go with a NAME, --prometheus or --fields");
    if (options->drivers)
        return list_drivers(options, err);
    if (options->fields) {
        status_print_reference(stdout);
        return 0;
    }
    if (call->count == 0)
        return list_loops(options, err);
    struct loop_address loop;
    struct status status;
    if (loop_operand(call->operands[0], options->directory, &loop, err) < 0 ||
        status_read(loop.directory, loop.name, &status, err) < 0)
        return -1;
    if (options->json)
        return json_print(status_json(loop.name, &status), err);
    (options->prometheus ? status_print_prometheus : status_print)(loop.name, &status, stdout);
    return 0;
}

const struct command cmd_status = {
    .name = "status",
    .summary = "Print a loop's state, counters and latency",
    .operands = "[NAME]",
    .details = "It reads the stream NAME_status, and so never disturbs the loop. A daemon that has "
               "died shows as stopped, with its last counters. With no NAME it lists all loops "
               "and drivers that have run in the stream directory." LOOP_OPERAND_HELP,
    .example = "aortc status ao --json",
    .max_operands = 1,
    .flags = flags,
    .options_size = sizeof(struct options),
    .run = run,
};
