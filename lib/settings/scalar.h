/* Reads single values from their text, for an option that gives the bounds and the words. */
#ifndef LIB_SETTINGS_SCALAR_H
#define LIB_SETTINGS_SCALAR_H

#include "lib/settings/settings.h"

/* Whether the text is meant as a number, be it a bad one, rather than as a path. */
bool scalar_is_numeric(const char *text);

/* "none" gives the default where that stands for no value. */
int scalar_real(const struct option *option, const char *text, double *number, struct error *err);
int scalar_integer(const struct option *option, const char *text, long *number, struct error *err);
int scalar_bool(const char *text, bool *flag, struct error *err);
int scalar_permissions(const char *text, long *mode, struct error *err);
/* The place of `text` among the option's words. */
int scalar_word(const struct option *option, const char *text, unsigned *place, struct error *err);
/* For the types that are text. Paths are relative to `directory`. The caller frees `*result`. */
int scalar_text(const struct option *option, const char *text, const char *directory, char **result,
                struct error *err);

/* `path` made absolute, from `directory` or else the working directory. The caller frees it. */
char *path_resolve(const char *path, const char *directory, struct error *err);
/* The absolute path of the folder that a file is in. The caller frees it. */
char *path_directory(const char *file, struct error *err);

#endif
