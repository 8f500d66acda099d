#include "cli/steering.h"

#include <stdlib.h>
#include <string.h>

#include "lib/settings/json.h"
#include "lib/steer/client.h"
#include "lib/util/json.h"

const struct steering_options steering_defaults = {.timeout = STEERING_TIMEOUT_S};

const struct flag steering_flags[] = {
    {"json", FLAG_SWITCH, offsetof(struct steering_options, json), .help = "print JSON"},
    STEERING_FLAGS,
    {0},
};

static int print_as_json(const char *text, const char *key, struct error *err)
{
    json_t *value = settings_text_to_json(text, key, err);
    if (!value)
        return -1;
    return json_print(key ? json_pack("{so}", key, value) : value, err);
}

/* The reply to a reload has "dropped KEY = VALUE" for each setting. A value may take many lines. */
static int add_dropped(json_t *dropped, const char *reply, struct error *err)
{
    static const char start[] = "dropped ", between[] = " = ";
    while (*reply) {
        const char *next = strstr(reply, "\ndropped ");
        char *entry = strndup(reply, next ? (size_t)(next + 1 - reply) : strlen(reply));
        if (!entry)
            return fail_memory(err);
        reply += strlen(entry);
        char *end = strncmp(entry, start, strlen(start)) == 0 ? strstr(entry, between) : NULL;
        json_t *value = NULL;
        if (end) {
            *end = '\0';
            value = settings_text_to_json(end + strlen(between), entry + strlen(start), NULL);
        }
        int added = value ? json_object_set_new(dropped, entry + strlen(start), value) : -1;
        free(entry);
        if (added < 0)
            return fail_runtime(err, "the reload took effect, but its reply cannot be read");
    }
    return 0;
}

static int print_dropped_as_json(const char *reply, struct error *err)
{
    json_t *dropped = json_object();
    if (add_dropped(dropped, reply, err) == 0)
        return json_print(json_pack("{so}", "dropped", dropped), err);
    json_decref(dropped);
    return -1;
}

int steering_run(const struct invocation *call, struct steer_request request, struct error *err)
{
    const struct steering_options *options = call->options;
    struct loop_address loop;
    if (loop_operand(call->operands[0], options->directory, &loop, err) < 0)
        return -1;
    char *reply = steer_send(loop.directory, loop.name, &request, options->timeout, err);
    if (!reply)
        return -1;
    const char *text = steer_log_warnings(reply);
    int result = 0;
    if (options->json && steer_verb_changes(request.verb))
        result = print_dropped_as_json(text, err);
    else if (options->json)
        result = print_as_json(text, request.key, err);
    else if (*text)
        printf("%s%s", text, text[strlen(text) - 1] == '\n' ? "" : "\n");
    free(reply);
    return result;
}
