#include "lib/settings/reference.h"

#include <float.h>

#include "lib/settings/settings.h"
#include "lib/settings/syntax.h"
#include "lib/settings/value.h"

static const char introduction[] =
    "# Settings\n\n"
    "<!-- Made from the option tables. To renew it: make docs/settings.md -->\n\n"
    "A settings file describes one loop, in libconfig's syntax. This one is complete:\n\n"
    "```\n"
    "input       = { stream = \"wfs\"; };\n"
    "reconstruct = { matrix = \"control.fits\"; output = \"modes\"; };\n"
    "```\n\n"
    "`aortcd --check FILE` validates it and prints the plan. `config/` has commented examples.\n\n"
    "A frame passes through `calibrate`, `centroid`, `reconstruct`, `control` and `project`,\n"
    "in that order. A stage runs only if its group is present, and publishes only if it has\n"
    "an `output`. A key marked *live* can change through [`set` or `reload`](daemon.md#steering);\n"
    "the others need a restart, as does adding or removing a stage.\n\n"
    "`input`, `calibrate` and `centroid` describe one sensor, and `project` one mirror. For\n"
    "[several](instruments.md), put them in `sensors.NAME` and write `project`'s keys in\n"
    "`mirrors.NAME`.\n\n"
    "## Values\n\n"
    "| Type | Written as |\n|---|---|\n"
    "| number | `1`, `1.0` or `2.5e-3`, with a decimal point |\n"
    "| boolean | `true` or `false` |\n"
    "| path | Text in double quotes, relative to the settings file |\n"
    "| array | The path of a [FITS or .npy file](arrays.md), read again on reload, or "
    "`\"stream:NAME\"`, followed live |\n"
    "| may be optional | `\"optional:stream:NAME\"` has no effect until that stream exists and has "
    "been filled, and is followed from then on. Until then a gain, mult or limit is 1 |\n"
    "| pair | `[x, y]`, or one number for both |\n"
    "| per mode | A number, a list such as `[0.5, 0.5, 1]`, or an array. Ranges go on top of "
    "any of them: `{ all = 0.1; ranges = ((0, 2, 0.5), (200, \"end\", 0)); }` gives modes 0 "
    "and 1 the value 0.5, and those from 200 on 0. A value for each actuator or subaperture is "
    "written in the same ways |\n\n"
    "Keys are in lower case; words such as `\"spin\"` may be in any. Files are UTF-8, with or\n"
    "without a byte-order mark, and with any line ends. `@include` is refused.\n\n";

static void print_bounds(const struct option *option, FILE *out)
{
    if (option->max < FLT_MAX)
        fprintf(out, ", %.8g to %.8g", option->min, option->max);
    else if (option->min > -FLT_MAX)
        fprintf(out, ", from %g", option->min);
}

static void print_type(const struct option *option, FILE *out)
{
    static const char *const names[] = {
        [OPTION_BOOL] = "boolean",
        [OPTION_INTEGER] = "whole number",
        [OPTION_REAL] = "number",
        [OPTION_CHOICE] = "",
        [OPTION_PERMISSIONS] = "octal digits",
        [OPTION_PAIR] = "pair",
        [OPTION_DEVICES] = "list of \"cpu\" or \"cuda:N\"",
        [OPTION_CPUS] = "list",
        [OPTION_FLAGS] = "list of ",
        [OPTION_PER_MODE] = "per mode",
        [OPTION_TEXT] = "text",
        [OPTION_VERSION] = "",
        [OPTION_NAME] = "name",
        [OPTION_OUTPUT] = "name",
        [OPTION_NAMES] = "list of names",
        [OPTION_PATH] = "path",
        [OPTION_ARRAY] = "array",
    };
    if (option->element)
        fprintf(out, "number, list or array, per %s", option->element);
    else
        fputs(names[option->type], out);
    if (option->words)
        value_print_words(option, out);
    if (option->min < option->max)
        print_bounds(option, out);
    if (option->may_be_absent)
        fputs(", may be optional", out);
}

void settings_print_default(const struct option *option, FILE *out)
{
    if (option->required || option->unset) {
        fputs(option->required ? "**required**" : option->unset, out);
        return;
    }
    union value value;
    if (value_default(option, &value, NULL) == 0)
        value_print(option, &value, out);
    value_free(option, &value);
}

static void print_table(const struct option_group *group, FILE *out)
{
    fputs("| Key | Type | Default | Live | Meaning |\n|---|---|---|---|---|\n", out);
    for (const struct option *option = group->options; option->name; option++) {
        fprintf(out, "| `%s` | ", option->name);
        print_type(option, out);
        fputs(" | ", out);
        settings_print_default(option, out);
        fprintf(out, " | %s | %s |\n", option->live ? "yes" : "no", option->help);
    }
}

int settings_print_reference(FILE *out, struct error *err)
{
    struct settings *settings = settings_new("loop", err);
    if (!settings)
        return -1;
    fputs(introduction, out);
    fprintf(
        out,
        "A file may have %d MiB, %d keys, %d values and brackets %d deep. A per-mode value may\n"
        "have a list of %d numbers and %d ranges; beyond that, use an array.\n\n",
        SYNTAX_BYTES_MAX >> 20, SYNTAX_KEYS_MAX, SYNTAX_VALUES_MAX, SYNTAX_DEPTH_MAX, MODE_LIST_MAX,
        MODE_RANGES_MAX);
    fputs("## Top level\n\n", out);
    for (size_t i = 0; i < settings->group_count; i++) {
        const struct option_group *group = settings->groups[i].kind;
        if (*group->name)
            fprintf(out, "\n## %s\n\n%s\n\n", group->name, group->help);
        print_table(group, out);
    }
    settings_free(settings);
    return 0;
}
