#include "lib/settings/scalar.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/io/location.h"
#include "lib/settings/syntax.h"
#include "lib/settings/value.h"
#include "shm/directory.h"

bool scalar_is_numeric(const char *text)
{
    char *end;
    strtod(text, &end);
    return strcasecmp(text, "none") == 0 || !end[strspn(end, "0123456789+-.,eE% ")];
}

static bool is_none(const struct option *option, const char *text)
{
    return option->unset && strcasecmp(text, "none") == 0;
}

int scalar_real(const struct option *option, const char *text, double *number, struct error *err)
{
    if (is_none(option, text)) {
        *number = option->fallback;
        return 0;
    }
    char *end;
    *number = strtod(text, &end);
    if (*end == ',' && isdigit((unsigned char)end[1]))
        return fail_input(err, "'%.100s' has a decimal comma; " DECIMAL_COMMA_CURE "%s", text,
                          option->type == OPTION_PER_MODE ? ", and put a list in brackets" : "");
    if (end == text || end[strspn(end, " ")] || !isfinite(*number))
        return fail_input(err, "'%.100s' is not a finite number", text);
    return option_check_bounds(option, *number, err);
}

int scalar_integer(const struct option *option, const char *text, long *number, struct error *err)
{
    double real;
    if (scalar_real(option, text, &real, err) < 0)
        return -1;
    if (real != floor(real))
        return fail_input(err, "%.100s is not a whole number", text);
    *number = (long)real;
    return 0;
}

int scalar_bool(const char *text, bool *flag, struct error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    for (size_t i = 0; words[i]; i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *flag = i % 2;
            return 0;
        }
    }
    return fail_input(err, "'%.100s' is neither true nor false", text);
}

int scalar_permissions(const char *text, long *mode, struct error *err)
{
    char *end;
    *mode = strtol(text, &end, 8);
    if (*end || *mode < 0 || *mode > 0777 || (*mode & 0600) != 0600)
        return fail_input(err,
                          "'%.100s' is not an octal mode, such as \"0660\", that lets the owner "
                          "read and write",
                          text);
    return 0;
}

/* Letter case does not count, nor which of '-' and '_' joins words. */
static bool same_word(const char *text, const char *word)
{
    for (; *word; text++, word++)
        if (tolower((unsigned char)*text) != *word &&
            !((*text == '-' || *text == '_') && (*word == '-' || *word == '_')))
            return false;
    return !*text;
}

int scalar_word(const struct option *option, const char *text, unsigned *place, struct error *err)
{
    for (*place = 0; option->words[*place]; ++*place)
        if (same_word(text, option->words[*place]))
            return 0;
    char words[256] = "";
    FILE *out = fmemopen(words, sizeof words - 1, "w");
    if (out) {
        value_print_words(option, out);
        fclose(out);
    }
    return fail_input(err, "'%.100s' is not %s", text, words);
}

static char *join_path(const char *directory, const char *path, struct error *err)
{
    while (path[0] == '.' && (path[1] == '/' || !path[1]))
        path += 1 + strspn(path + 1, "/");
    bool slash = *path && directory[strlen(directory) - 1] != '/';
    char *joined;
    if (asprintf(&joined, "%s%s%s", directory, slash ? "/" : "", path) >= 0)
        return joined;
    fail_memory(err);
    return NULL;
}

char *path_resolve(const char *path, const char *directory, struct error *err)
{
    if (*path == '/')
        return join_path("/", path + strspn(path, "/"), err);
    if (directory && *directory == '/')
        return join_path(directory, path, err);
    char working[PATH_MAX];
    if (!getcwd(working, sizeof working)) {
        fail_errno(err, ERROR_RUNTIME, "the working directory");
        return NULL;
    }
    char *base = join_path(working, directory ? directory : "", err);
    char *joined = base ? join_path(base, path, err) : NULL;
    free(base);
    return joined;
}

static int check_text(const char *text, struct error *err)
{
    if (!*text)
        return fail_input(err, "the text is empty");
    if (strlen(text) >= PATH_MAX)
        return fail_input(err, "the text is longer than %d bytes", PATH_MAX - 1);
    for (const char *c = text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            return fail_input(err, "'%.200s' has a control character; write a backslash twice",
                              text);
    return 0;
}

static int read_version(const struct option *option, const char *text, char **result,
                        struct error *err)
{
    unsigned place;
    /* Without its quotes, 2.00 arrives as 2. */
    if (scalar_word(option, strcmp(text, "2") == 0 ? "2.00" : text, &place, err) < 0)
        return -1;
    return settings_set_text(result, option->words[place], err);
}

static int read_stream_name(const char *prefix, const char *name, char **result, struct error *err)
{
    if (stream_name_check(name, err) < 0)
        return -1;
    if (asprintf(result, "%s%s", prefix, name) >= 0)
        return 0;
    *result = NULL;
    return fail_memory(err);
}

static int read_optional(const struct option *option, const char *location, char **result,
                         struct error *err)
{
    size_t prefix = strlen(ARRAY_STREAM_PREFIX);
    if (!option->may_be_absent)
        return fail_input(err, "this array cannot be optional; leave out \"%s\"", OPTIONAL_PREFIX);
    if (!*location)
        return settings_set_text(result, OPTIONAL_PREFIX, err);
    if (strncasecmp(location, ARRAY_STREAM_PREFIX, prefix) != 0)
        return fail_input(err, "only a stream can be optional; write \"%s%sNAME\"", OPTIONAL_PREFIX,
                          ARRAY_STREAM_PREFIX);
    return read_stream_name(OPTIONAL_PREFIX ARRAY_STREAM_PREFIX, location + prefix, result, err);
}

int scalar_text(const struct option *option, const char *text, const char *directory, char **result,
                struct error *err)
{
    *result = NULL;
    if (check_text(text, err) < 0)
        return -1;
    if (option->type == OPTION_TEXT)
        return settings_set_text(result, text, err);
    if (option->type == OPTION_VERSION)
        return read_version(option, text, result, err);
    size_t prefix = strlen(ARRAY_STREAM_PREFIX);
    bool names_stream = strncasecmp(text, ARRAY_STREAM_PREFIX, prefix) == 0;
    if (option->type == OPTION_NAME || option->type == OPTION_OUTPUT) {
        if (names_stream)
            return fail_input(err, "write the name alone, without \"%s\"", ARRAY_STREAM_PREFIX);
        return read_stream_name("", text, result, err);
    }
    if (option->type != OPTION_PATH &&
        strncasecmp(text, OPTIONAL_PREFIX, strlen(OPTIONAL_PREFIX)) == 0)
        return read_optional(option, text + strlen(OPTIONAL_PREFIX), result, err);
    if (names_stream && option->type != OPTION_PATH)
        return read_stream_name(ARRAY_STREAM_PREFIX, text + prefix, result, err);
    *result = path_resolve(text, directory, err);
    return *result ? check_text(*result, err) : -1;
}

char *path_directory(const char *file, struct error *err)
{
    const char *slash = strrchr(file, '/');
    char *folder = strndup(file, slash ? (size_t)(slash - file) + (slash == file) : 0);
    char *resolved = folder ? path_resolve(folder, NULL, err) : NULL;
    if (!folder)
        (void)fail_memory(err);
    free(folder);
    return resolved;
}
