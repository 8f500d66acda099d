/*
 * A request is one line of fields with tabs between them: the verb, then for `set` pairs of a key
 * and a value and perhaps a directory, for `load` a file, for `get` perhaps a key, and for `close`
 * perhaps "blend". In a field, \t, \n, \r and \\ stand for those characters. A reply is the line
 * "OUTCOME LENGTH", then so many bytes of text.
 */
#include "lib/steer/message.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { OPERANDS_MAX = 2 * STEER_SETTINGS_MAX + 1 };

static const struct {
    const char *name;
    size_t least, most;
} verbs[] = {
    [STEER_OPEN] = {"open", 0, 0},         [STEER_CLOSE] = {"close", 0, 1},
    [STEER_ZERO] = {"zero", 0, 0},         [STEER_SET] = {"set", 2, OPERANDS_MAX},
    [STEER_LOAD] = {"load", 1, 1},         [STEER_GET] = {"get", 0, 1},
    [STEER_RELOAD] = {"reload", 0, 0},     [STEER_RESOLVED] = {"resolved", 0, 0},
    [STEER_SNAPSHOT] = {"snapshot", 0, 0}, [STEER_ARRAY] = {"array", 1, 2},
    [STEER_RING] = {"ring", 0, 0},
};

static const char *const outcomes[] = {
    [ERROR_NONE] = "ok", [ERROR_RUNTIME] = "failed", [ERROR_INPUT] = "refused"};

static const char escaped[] = "\t\n\r\\", escapes[] = "tnr\\";

const char *steer_verb_name(enum steer_verb verb)
{
    return verbs[verb].name;
}

bool steer_verb_changes(enum steer_verb verb)
{
    return verb == STEER_SET || verb == STEER_LOAD || verb == STEER_RELOAD;
}

int steer_request_set(struct steer_request *request, const struct steer_setting settings[],
                      size_t count, struct error *err)
{
    if (count < 1 || count > STEER_SETTINGS_MAX)
        return fail_input(err, "set takes 1 to %d keys, not %zu", STEER_SETTINGS_MAX, count);
    for (size_t i = 0; i < count; i++)
        if (!settings[i].key || !settings[i].value)
            return fail_input(err, "set needs a key and a value");
    *request = (struct steer_request){STEER_SET, settings[0].key, settings[0].value,
                                      .more_count = count - 1};
    memcpy(request->more, settings + 1, request->more_count * sizeof *settings);
    return 0;
}

static char *append_field(char *to, const char *field)
{
    *to++ = '\t';
    for (; *field; field++) {
        const char *special = strchr(escaped, *field);
        if (special)
            *to++ = '\\';
        *to++ = *(special ? &escapes[special - escaped] : field);
    }
    return to;
}

char *steer_request_format(const struct steer_request *request, struct error *err)
{
    const char *operands[OPERANDS_MAX] = {request->key, request->value};
    for (size_t i = 0; i < request->more_count; i++) {
        operands[2 * i + 2] = request->more[i].key;
        operands[2 * i + 3] = request->more[i].value;
    }
    operands[2 * request->more_count + 2] = request->directory;
    size_t count = 0, size = strlen(verbs[request->verb].name) + sizeof "\n";
    for (; count < min_size(verbs[request->verb].most, OPERANDS_MAX) && operands[count]; count++)
        size += 1 + 2 * strlen(operands[count]);
    char *line = malloc(size);
    if (!line) {
        fail_memory(err);
        return NULL;
    }
    char *end = stpcpy(line, verbs[request->verb].name);
    for (size_t i = 0; i < count; i++)
        end = append_field(end, operands[i]);
    if (stpcpy(end, "\n") - line <= STEER_REQUEST_MAX)
        return line;
    free(line);
    fail_input(err, "the request is longer than %d bytes; use an array", STEER_REQUEST_MAX);
    return NULL;
}

static int unescape(char *field, struct error *err)
{
    char *to = field;
    for (const char *from = field; *from; from++) {
        const char *special = *from == '\\' && from[1] ? strchr(escapes, from[1]) : NULL;
        if (*from == '\\' && !special)
            return fail_input(err,
                              "a backslash in a request must be followed by t, n, r or another");
        *to++ = *(special ? &escaped[special - escapes] : from);
        from += special != NULL;
    }
    *to = 0;
    return 0;
}

int steer_request_parse(char *line, size_t length, struct steer_request *request, struct error *err)
{
    if (memchr(line, 0, length))
        return fail_input(err, "the request has a zero byte");
    line[length && line[length - 1] == '\r' ? length - 1 : length] = 0;
    const char *name = strsep(&line, "\t");
    size_t verb = 0;
    while (verb < COUNT_OF(verbs) && strcmp(name, verbs[verb].name) != 0)
        verb++;
    if (verb == COUNT_OF(verbs))
        return fail_input(err,
                          "'%.40s' is not open, close, zero, set, load, get, reload, resolved, "
                          "snapshot or array; fields are separated by tabs",
                          name);
    char *operands[OPERANDS_MAX] = {0};
    size_t count = 0;
    for (; line && count < OPERANDS_MAX; count++)
        if (unescape(operands[count] = strsep(&line, "\t"), err) < 0)
            return -1;
    if (line || count < verbs[verb].least || count > verbs[verb].most)
        return fail_input(err, "%s takes %zu to %zu fields", name, verbs[verb].least,
                          verbs[verb].most);
    if (verb == STEER_CLOSE && count > 0 && strcmp(operands[0], STEER_BLEND) != 0)
        return fail_input(err, "close takes no field but \"" STEER_BLEND "\"");
    if (verb == STEER_LOAD && count > 0 && operands[0][0] != '/')
        return fail_input(err, "load takes the absolute path of a settings file");
    *request = (struct steer_request){(enum steer_verb)verb, operands[0], .value = operands[1]};
    for (size_t i = 2; i + 1 < count; i += 2)
        request->more[request->more_count++] = (struct steer_setting){operands[i], operands[i + 1]};
    if (count > 2 && count % 2)
        request->directory = operands[count - 1];
    return 0;
}

char *steer_reply_format(enum error_kind kind, const char *text, struct error *err)
{
    char *reply;
    if (asprintf(&reply, "%s %zu\n%s", outcomes[kind], strlen(text), text) >= 0)
        return reply;
    fail_memory(err);
    return NULL;
}

const char *steer_reply_parse(const char *reply, size_t length, struct error *err)
{
    const char *newline = strlen(reply) == length ? strchr(reply, '\n') : NULL;
    for (size_t kind = 0; newline && kind < COUNT_OF(outcomes); kind++) {
        char head[48];
        snprintf(head, sizeof head, "%s %zu\n", outcomes[kind], strlen(newline + 1));
        if (strncmp(reply, head, strlen(head)) != 0)
            continue;
        if (kind == ERROR_NONE)
            return newline + 1;
        error_format(err, (enum error_kind)kind, "%s", newline + 1);
        return NULL;
    }
    fail_runtime(err, "the daemon's reply was cut short; check its status and its log");
    return NULL;
}
