/* A command is a table: parsing, help, manual page and completion all come from it. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "base/error.h"

enum flag_type {
    FLAG_SWITCH,  /* bool */
    FLAG_INTEGER, /* long, within [min, max] */
    FLAG_REAL,    /* double, within [min, max] */
    FLAG_TEXT,    /* const char * */
    FLAG_TEXTS,   /* struct flag_texts, to which each use of the flag adds */
    FLAG_CHOICE,  /* int or enum: the place of the word in `value`, which reads "a|b|c" */
};

enum { FLAG_TEXTS_MAX = 128 };

struct flag_texts {
    size_t count;
    const char *items[FLAG_TEXTS_MAX];
};

struct flag {
    const char *name; /* without dashes; NULL ends a list */
    enum flag_type type;
    size_t offset;     /* of its field in the command's options */
    const char *value; /* what help calls the value, such as "HZ" */
    const char *help;  /* ends with the default in brackets, where there is one */
    double min, max;   /* both 0: any finite number */
    char letter;       /* the short form, or 0 */
};

/* The operands of a command, and its options with the flags applied. */
struct invocation {
    const void *options;
    int count;
    char **operands;
};

struct command {
    const char *name;
    const char *summary;  /* one line */
    const char *operands; /* for the usage line, such as "FILE NAME" */
    const char *details;  /* paragraphs for --help, or NULL */
    const char *example;
    int min_operands, max_operands;
    const struct flag *flags;
    const void *defaults; /* the options before any flag */
    size_t options_size;
    /*
     * Returns 0, or -1 with `err` set, or an exit status for which nothing more is to be printed.
     */
    int (*run)(const struct invocation *call, struct error *err);
    const struct command *const *subcommands; /* in place of `run`; ends with NULL */
    bool hidden;                              /* for aortc's own use; help leaves it out */
};

/* Runs the command that `argv` names below `root`, and returns the exit status. */
int command_main(const struct command *root, int argc, char **argv);

/* `path` is what a user types to reach the command, such as "aortc stream list". */
void command_help(const struct command *command, const char *path, FILE *out);

/* The top of the tree. */
extern const struct command aortc_command;

#endif
