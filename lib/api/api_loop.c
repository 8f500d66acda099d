#include "aortc/aortc.h"

#include <stdlib.h>
#include <string.h>

#include "lib/api/result.h"
#include "lib/settings/json.h"
#include "lib/status/report.h"
#include "lib/steer/client.h"
#include "lib/steer/save.h"

static int read_status(const char *directory, const char *name, char **json, struct error *err)
{
    if (!name || !json)
        return fail_input(err, "aortc_loop_status: an argument is NULL");
    *json = NULL;
    struct status status;
    if (status_read(directory, name, &status, err) < 0)
        return -1;
    json_t *report = status_json(name, &status);
    *json = json_dumps(report, 0);
    json_decref(report);
    return *json ? 0 : fail_memory(err);
}

int aortc_loop_status(const char *directory, const char *name, char **json)
{
    return api_result(read_status(directory, name, json, api_error()));
}

static bool is_word(const char *value, const char *word)
{
    return value && strcmp(value, word) == 0;
}

static int find_verb(const char *command, struct steer_request *request, struct error *err)
{
    for (request->verb = STEER_OPEN; request->verb <= STEER_ARRAY; request->verb++) {
        if (strcmp(command, steer_verb_name(request->verb)) != 0)
            continue;
        if (request->verb == STEER_SET)
            return request->key && request->value ? 0
                                                  : fail_input(err, "set needs a key and a value");
        if (request->verb == STEER_LOAD)
            return request->key && !request->value ? 0 : fail_input(err, "load takes a file alone");
        if (request->verb == STEER_ARRAY)
            return request->key ? 0 : fail_input(err, "array needs a key");
        if (request->value ||
            (request->key && request->verb != STEER_GET && request->verb != STEER_CLOSE))
            return fail_input(err, "%s takes no %s", command, request->value ? "value" : "key");
        return 0;
    }
    return fail_input(
        err, "'%s' is not open, close, zero, set, load, get, reload, resolved, array or save",
        command);
}

static char *send_command(const char *directory, const char *name, const char *command,
                          const char *key, const char *value, double seconds, struct error *err)
{
    struct steer_request request = {.key = key, .value = value};
    if (find_verb(command, &request, err) < 0)
        return NULL;
    return steer_send(directory, name, &request, seconds, err);
}

static char *get_json(const char *directory, const char *name, const char *key, double seconds,
                      struct error *err)
{
    char *text = send_command(directory, name, "get", key, NULL, seconds, err);
    json_t *value = text ? settings_text_to_json(text, key, err) : NULL;
    free(text);
    if (!value)
        return NULL;
    text = json_dumps(value, JSON_ENCODE_ANY);
    json_decref(value);
    if (!text)
        (void)fail_memory(err);
    return text;
}

static char *save(const char *directory, const char *name, const char *path, const char *flag,
                  double seconds, struct error *err)
{
    if (!path || (flag && !is_word(flag, "--keep-streams"))) {
        (void)fail_input(err, "save needs a file, and takes only --keep-streams after it");
        return NULL;
    }
    struct save_request request = {directory, name, path, flag != NULL, seconds};
    return steer_save(&request, err);
}

static int give_reply(char *text, char **reply)
{
    if (reply)
        *reply = text;
    else
        free(text);
    return api_result(text ? 0 : -1);
}

static char *send_set(const char *directory, const char *name, const char *const *keys,
                      const char *const *values, size_t count, double seconds, struct error *err)
{
    if (!name || !keys || !values) {
        (void)fail_input(err, "aortc_loop_set: an argument is NULL");
        return NULL;
    }
    struct steer_setting settings[STEER_SETTINGS_MAX];
    for (size_t i = 0; i < count && i < STEER_SETTINGS_MAX; i++)
        settings[i] = (struct steer_setting){keys[i], values[i]};
    struct steer_request request;
    if (steer_request_set(&request, settings, count, err) < 0)
        return NULL;
    return steer_send(directory, name, &request, seconds, err);
}

int aortc_loop_set(const char *directory, const char *name, const char *const *keys,
                   const char *const *values, size_t count, double seconds, char **reply)
{
    return give_reply(send_set(directory, name, keys, values, count, seconds, api_error()), reply);
}

int aortc_loop_command(const char *directory, const char *name, const char *command,
                       const char *key, const char *value, double seconds, char **reply)
{
    struct error *err = api_error();
    if (reply)
        *reply = NULL;
    if (!name || !command)
        return api_result(fail_input(err, "aortc_loop_command: an argument is NULL"));
    char *text;
    if (is_word(command, "save"))
        text = save(directory, name, key, value, seconds, err);
    else if (is_word(command, "get") && is_word(value, "--json"))
        text = get_json(directory, name, key, seconds, err);
    else
        text = send_command(directory, name, command, key, value, seconds, err);
    return give_reply(text, reply);
}
