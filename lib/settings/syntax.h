/*
 * Settings text as people save it, handed to libconfig in the one form that all its versions read
 * alike. libconfig 1.5 wraps integers at 32 bits, refuses [1, 0.5], ends the process on some
 * @include lines, and says "syntax error" for all the rest.
 */
#ifndef LIB_SETTINGS_SYNTAX_H
#define LIB_SETTINGS_SYNTAX_H

#include <libconfig.h>
#include <stddef.h>

#include "base/error.h"

enum {
    SYNTAX_BYTES_MAX = 16 << 20,
    SYNTAX_DEPTH_MAX = 8,
    SYNTAX_KEYS_MAX = 4096,
    SYNTAX_VALUES_MAX = 600000,
};

#define DECIMAL_COMMA_CURE "write a decimal point, not a comma"

/* The bytes of a file that is to be parsed. The caller frees them. */
char *syntax_read_file(const char *path, size_t *length, struct error *err);

/*
 * Fills `config`, which the caller has initialised and must destroy. In it every number is a float
 * and every array a list. On failure `line` says where, or is 0.
 */
int syntax_parse(const char *text, size_t length, config_t *config, int *line, struct error *err);

#endif
