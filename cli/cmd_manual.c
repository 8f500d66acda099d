#include <limits.h>

#include "cli/manual.h"
#include "lib/util/file.h"

/* Writes the command's manual page, or the table for bash completion if `command` is NULL. */
static int write_file(const char *folder, const struct command *command, struct error *err)
{
    char path[PATH_MAX];
    if (command && command != &aortc_command)
        snprintf(path, sizeof path, "%s/aortc-%s.1", folder, command->name);
    else
        snprintf(path, sizeof path, "%s/%s", folder, command ? "aortc.1" : "commands.bash");
    struct pending_file pending;
    if (pending_file_open(&pending, path, err) < 0)
        return -1;
    if (command)
        manual_page(&aortc_command, command, pending.out);
    else
        manual_completion(&aortc_command, pending.out);
    return pending_file_commit(&pending, err);
}

static int run(const struct invocation *call, struct error *err)
{
    const char *folder = call->operands[0];
    for (const struct command *const *sub = aortc_command.subcommands; *sub; sub++)
        if (!(*sub)->hidden && write_file(folder, *sub, err) < 0)
            return -1;
    return write_file(folder, &aortc_command, err) < 0 ? -1 : write_file(folder, NULL, err);
}

const struct command cmd_manual = {
    .name = "manual",
    .summary = "Write the manual pages, and the table for bash completion",
    .operands = "FOLDER",
    .example = "aortc manual build/manual",
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
    .hidden = true,
};
