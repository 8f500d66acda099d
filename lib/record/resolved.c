#include "lib/record/resolved.h"

#include <stdio.h>
#include <string.h>

#include "lib/settings/json.h"

void resolved_path(const char *frames_path, char path[PATH_MAX])
{
    const char *slash = strrchr(frames_path, '/'), *name = slash ? slash + 1 : frames_path;
    const char *number = name;
    if (strncmp(name, TELEMETRY_PREFIX, strlen(TELEMETRY_PREFIX)) == 0)
        number += strlen(TELEMETRY_PREFIX);
    const char *ending = strstr(number, ".fits");
    snprintf(path, PATH_MAX, "%.*sresolved-%.*s.jsonl", (int)(name - frames_path), frames_path,
             (int)(ending ? (size_t)(ending - number) : strlen(number)), number);
}

/* JSON's null for a setting that is as good as unset. */
static json_t *resolve_value(const struct snapshot *snapshot, const struct setting *setting,
                             json_t *written)
{
    json_t *expanded =
        json_object_get(json_object_get(snapshot->geometry, "expanded"), setting->key);
    const struct named_array *array = arrays_find(snapshot->arrays, setting->key);
    bool per_mode = setting->option->type == OPTION_PER_MODE;
    if (expanded)
        return json_incref(expanded);
    if (array && array->absent)
        return per_mode ? json_real(setting->option->neutral) : json_null();
    if (array && array->held)
        return json_pack("{s:O}", "array", written);
    if (json_is_number(written) && (per_mode || setting->option->type == OPTION_REAL))
        return json_real(json_number_value(written));
    return json_incref(written);
}

/*
 * The keys come from the recorded text, and not from today's settings, which have defaults that an
 * earlier release did not apply.
 */
static int add_group(json_t *values, const struct snapshot *snapshot, const char *prefix,
                     json_t *group)
{
    const char *name;
    json_t *written;
    json_object_foreach(group, name, written)
    {
        char key[SETTINGS_KEY_SIZE];
        snprintf(key, sizeof key, "%s%s%s", prefix, *prefix ? "." : "", name);
        struct setting setting;
        json_t *value = json_null();
        if (settings_find(snapshot->settings, key, &setting))
            value = resolve_value(snapshot, &setting, written);
        else if (add_group(values, snapshot, key, written) < 0)
            return -1;
        if (!json_is_null(value) && json_object_set_new(values, key, value) < 0)
            return -1;
    }
    return 0;
}

/* The members of `now` that `before` lacks or has otherwise, and null for those that are gone. */
static json_t *difference(json_t *before, json_t *now)
{
    json_t *changed = json_object(), *value;
    const char *key;
    int failed = 0;
    json_object_foreach(now, key, value) if (!json_equal(value, json_object_get(before, key)))
        failed |= json_object_set(changed, key, value);
    json_object_foreach(before, key, value) if (!json_object_get(now, key)) failed |=
        json_object_set(changed, key, json_null());
    if (!failed)
        return changed;
    json_decref(changed);
    return NULL;
}

json_t *resolved_line(const struct snapshot *snapshot, const char *text, json_t **in_force,
                      struct error *err)
{
    json_t *written = settings_text_to_json(text, NULL, err);
    if (!written)
        return NULL;
    json_t *before = *in_force;
    json_t *now = json_pack("{s:I, s:{}}", "generation", (json_int_t)snapshot->number, "settings");
    json_t *values = json_object_get(now, "settings"), *line = NULL;
    if (add_group(values, snapshot, "", written) == 0 &&
        json_object_update(now, snapshot->geometry) == 0 && json_object_del(now, "expanded") == 0)
        line = difference(before, now);
    if (json_object_set(line, "generation", json_object_get(now, "generation")) < 0 ||
        json_object_set_new(line, "settings",
                            difference(json_object_get(before, "settings"), values)) < 0) {
        json_decref(line);
        line = NULL;
        (void)fail_memory(err);
    }
    json_decref(written);
    json_decref(before);
    *in_force = now;
    return line;
}
