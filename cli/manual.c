#include "cli/manual.h"

#include <string.h>

#include "base/version.h"

/* A line that starts with a space is laid out by hand; an empty one ends a paragraph. */
static void put_text(const char *text, FILE *out)
{
    for (const char *c = text; *c; c++) {
        bool line_start = c == text || c[-1] == '\n';
        if (line_start && *c == '\n')
            fputs(".PP", out);
        if (line_start && (*c == '.' || *c == '\''))
            fputs("\\&", out);
        if (*c == '-' || *c == '\\' || *c == '\'')
            fputs(*c == '-' ? "\\-" : *c == '\\' ? "\\e" : "\\(aq", out);
        else
            fputc(*c, out);
    }
}

static void put_line(const char *before, const char *text, const char *after, FILE *out)
{
    fputs(before, out);
    put_text(text, out);
    fputs(after, out);
}

static void put_usage(const struct command *command, const char *path, FILE *out)
{
    put_line("\\fB", path, "\\fR", out);
    if (command->subcommands || command->operands)
        put_line(" \\fI", command->subcommands ? "COMMAND" : command->operands, "\\fR", out);
    fputs(command->flags ? " [\\fIOPTIONS\\fR]\n" : "\n", out);
}

static void put_description(const struct command *command, FILE *out)
{
    put_line("", command->summary, ".\n", out);
    if (command->details)
        put_line(".PP\n", command->details, "\n", out);
    for (const struct flag *flag = command->flags; flag && flag->name; flag++) {
        fputs(".TP\n", out);
        if (flag->letter)
            fprintf(out, "\\fB\\-%c\\fR, ", flag->letter);
        put_line("\\fB\\-\\-", flag->name, "\\fR", out);
        if (flag->type != FLAG_SWITCH)
            put_line(" \\fI", flag->value, "\\fR", out);
        put_line("\n", flag->help, "\n", out);
    }
    if (command->example)
        put_line(".PP\nExample:\n.RS\n.EX\n", command->example, "\n.EE\n.RE\n", out);
}

static void put_subcommands(const struct command *command, const char *path, FILE *out)
{
    for (const struct command *const *sub = command->subcommands; sub && *sub; sub++) {
        if ((*sub)->hidden)
            continue;
        char longer[128];
        snprintf(longer, sizeof longer, "%s %s", path, (*sub)->name);
        fputs(".SS ", out);
        put_usage(*sub, longer, out);
        put_description(*sub, out);
        put_subcommands(*sub, longer, out);
    }
}

static void put_overview(const struct command *root, FILE *out)
{
    for (const struct command *const *sub = root->subcommands; *sub; sub++) {
        if ((*sub)->hidden)
            continue;
        fprintf(out, ".TP\n\\fB%s\\-%s\\fR(1)\n", root->name, (*sub)->name);
        put_line("", (*sub)->summary, ".\n", out);
    }
    fputs(".SH ENVIRONMENT\n.TP\n.B MILK_SHM_DIR\n"
          "Where streams live; otherwise in /milk/shm, or else in /tmp.\n",
          out);
}

void manual_page(const struct command *root, const struct command *command, FILE *out)
{
    bool top = command == root;
    char path[128], title[128];
    snprintf(path, sizeof path, "%s%s%s", root->name, top ? "" : " ", top ? "" : command->name);
    snprintf(title, sizeof title, "%s%s%s", root->name, top ? "" : "-", top ? "" : command->name);
    put_line(".TH ", title, " 1 \"\" \"aortc " AORTC_VERSION "\" \"aortc manual\"\n", out);
    put_line(".SH NAME\n", title, " \\- ", out);
    put_line("", command->summary, "\n.SH SYNOPSIS\n", out);
    put_usage(command, path, out);
    fputs(".SH DESCRIPTION\n", out);
    put_description(command, out);
    if (command->subcommands)
        fputs(".SH COMMANDS\n", out);
    if (top)
        put_overview(root, out);
    else
        put_subcommands(command, path, out);
    fprintf(out,
            ".SH EXIT STATUS\n"
            "0 for success, 1 for a failure at run time, 2 for bad usage, settings or input.\n"
            ".SH SEE ALSO\n.BR %s (1)\n",
            top ? "aortcd" : root->name);
}

static void put_completion_case(const struct command *command, const char *path, FILE *out)
{
    fprintf(out, "    '%s')\n        operands='%s'\n        commands='", path,
            command->operands && !strchr(command->operands, '\'') ? command->operands : "");
    for (const struct command *const *sub = command->subcommands; sub && *sub; sub++)
        if (!(*sub)->hidden)
            fprintf(out, " %s", (*sub)->name);
    fputs("'\n        flags=([--help]=''", out);
    for (const struct flag *flag = command->flags; flag && flag->name; flag++) {
        const char *value = flag->type == FLAG_CHOICE                             ? flag->value
                            : flag->type == FLAG_SWITCH                           ? ""
                            : flag->type == FLAG_TEXT || flag->type == FLAG_TEXTS ? "TEXT"
                                                                                  : "NUMBER";
        fprintf(out, " [--%s]='%s'", flag->name, value);
        if (flag->letter)
            fprintf(out, " [-%c]='%s'", flag->letter, value);
    }
    fputs(")\n        ;;\n", out);
    for (const struct command *const *sub = command->subcommands; sub && *sub; sub++) {
        char longer[128];
        snprintf(longer, sizeof longer, "%s %s", path, (*sub)->name);
        if (!(*sub)->hidden)
            put_completion_case(*sub, longer, out);
    }
}

void manual_completion(const struct command *root, FILE *out)
{
    fputs("_aortc_describe() {\n    case $1 in\n", out);
    put_completion_case(root, root->name, out);
    fputs("    esac\n}\n", out);
}
