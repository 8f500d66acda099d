#include "cli/command.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int parse_number(const struct flag *flag, const char *text, void *field, struct error *err)
{
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || !isfinite(number))
        return fail_input(err, "--%s: '%s' is not a number%s", flag->name, text,
                          *end == ',' ? "; write a decimal point, not a comma" : "");
    if ((flag->min != 0 || flag->max != 0) && (number < flag->min || number > flag->max))
        return fail_input(err, "--%s: %s is outside %g to %g", flag->name, text, flag->min,
                          flag->max);
    if (flag->type == FLAG_REAL)
        *(double *)field = number;
    else if (number != floor(number) || fabs(number) > 0x1p53)
        return fail_input(err, "--%s: '%s' is not a whole number up to 2^53", flag->name, text);
    else
        *(long *)field = (long)number;
    return 0;
}

static int parse_choice(const struct flag *flag, const char *text, int *field, struct error *err)
{
    const char *word = flag->value;
    for (int index = 0; *word; index++) {
        size_t length = strcspn(word, "|");
        if (strlen(text) == length && strncasecmp(word, text, length) == 0) {
            *field = index;
            return 0;
        }
        word += length + (word[length] == '|');
    }
    return fail_input(err, "--%s: '%s' is not one of %s", flag->name, text, flag->value);
}

static int apply_flag(const struct flag *flag, const char *text, char *options, struct error *err)
{
    void *field = options + flag->offset;
    if (flag->type == FLAG_SWITCH) {
        *(bool *)field = true;
        return text ? fail_input(err, "--%s takes no value", flag->name) : 0;
    }
    if (!text)
        return fail_input(err, "--%s needs a value: %s", flag->name, flag->value);
    if (flag->type == FLAG_TEXT) {
        *(const char **)field = text;
        return 0;
    }
    if (flag->type == FLAG_TEXTS) {
        struct flag_texts *texts = field;
        if (texts->count == FLAG_TEXTS_MAX)
            return fail_input(err, "--%s is given more than %d times", flag->name, FLAG_TEXTS_MAX);
        texts->items[texts->count++] = text;
        return 0;
    }
    return flag->type == FLAG_CHOICE ? parse_choice(flag, text, field, err)
                                     : parse_number(flag, text, field, err);
}

/* Finds the flag in "--name", "--name=value", "-l" or "-lvalue". */
static const struct flag *find_flag(const struct flag *flags, const char *word, const char **value)
{
    size_t length = strcspn(word + 2, "=");
    for (const struct flag *flag = flags; flag && flag->name; flag++) {
        if (word[1] == flag->letter) {
            *value = word[2] ? word + 2 : NULL;
            return flag;
        }
        if (word[1] == '-' && strlen(flag->name) == length &&
            strncmp(flag->name, word + 2, length) == 0) {
            *value = word[2 + length] ? word + 3 + length : NULL;
            return flag;
        }
    }
    return NULL;
}

/* getopt would take a negative number, as in "set loop project.min -1", for a flag. */
static bool is_flag(const char *word)
{
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

/* Applies the flags, moves the operands to the front of `argv` and returns their count. */
static int parse(const struct command *command, const char *path, int argc, char **argv,
                 char *options, struct error *err)
{
    int count = 0;
    bool flags_ended = false;
    for (int i = 0; i < argc; i++) {
        if (flags_ended || !is_flag(argv[i])) {
            argv[count++] = argv[i];
        } else if (strcmp(argv[i], "--") == 0) {
            flags_ended = true;
        } else {
            const char *value = NULL;
            const struct flag *flag = find_flag(command->flags, argv[i], &value);
            if (!flag)
                return fail_input(err, "unknown option '%s'; see '%s --help'", argv[i], path);
            if (!value && flag->type != FLAG_SWITCH && i + 1 < argc)
                value = argv[++i];
            if (apply_flag(flag, value, options, err) < 0)
                return -1;
        }
    }
    if (count < command->min_operands || count > command->max_operands)
        return fail_input(err, "expected %s; see '%s --help'",
                          command->operands ? command->operands : "no operands", path);
    return count;
}

static bool asks_for_help(int argc, char **argv)
{
    for (int i = 0; i < argc && strcmp(argv[i], "--") != 0; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return true;
    return false;
}

static int run(const struct command *command, const char *path, int argc, char **argv,
               struct error *err)
{
    if (asks_for_help(argc, argv)) {
        command_help(command, path, stdout);
        return 0;
    }
    if (!command->run)
        return argc ? fail_input(err, "unknown command '%s'; see '%s --help'", argv[0], path)
                    : fail_input(err, "name a command; see '%s --help'", path);
    char *options = calloc(1, command->options_size + 1);
    if (!options)
        return fail_memory(err);
    if (command->defaults)
        memcpy(options, command->defaults, command->options_size);
    struct invocation call = {options, parse(command, path, argc, argv, options, err), argv};
    int result = call.count < 0 ? -1 : command->run(&call, err);
    free(options);
    return result;
}

static const struct command *find_subcommand(const struct command *command, const char *name)
{
    for (const struct command *const *sub = command->subcommands; sub && *sub; sub++)
        if (strcmp((*sub)->name, name) == 0)
            return *sub;
    return NULL;
}

int command_main(const struct command *root, int argc, char **argv)
{
    char path[128];
    snprintf(path, sizeof path, "%s", root->name);
    const struct command *command = root, *sub;
    int at = 1;
    for (; at < argc && (sub = find_subcommand(command, argv[at])); at++) {
        command = sub;
        size_t length = strlen(path);
        snprintf(path + length, sizeof path - length, " %s", sub->name);
    }
    struct error err = {0};
    int result = run(command, path, argc - at, argv + at, &err);
    if (result == 0 && fflush(stdout) != 0 && errno != EPIPE)
        result = fail_errno(&err, ERROR_RUNTIME, "standard output");
    if (result >= 0)
        return result;
    fprintf(stderr, "%s: %s\n", path, err.text);
    return err.kind ? (int)err.kind : ERROR_RUNTIME;
}
