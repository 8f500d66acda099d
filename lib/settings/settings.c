/* Making, copying, comparing and walking whole settings. */
#include "lib/settings/settings.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "lib/settings/value.h"

/* `values` is NULL for a group that is to have a struct of its own. */
static int add_group(struct settings *settings, const struct option_group *kind, size_t unit,
                     void *values)
{
    struct group *groups =
        reallocarray(settings->groups, settings->group_count + 1, sizeof *groups);
    if (!groups)
        return -1;
    settings->groups = groups;
    struct group *group = &groups[settings->group_count];
    *group = (struct group){kind, unit, .values = values ? values : calloc(1, kind->size)};
    const char *name = group_unit_name(settings, group);
    if (!*name)
        snprintf(group->path, sizeof group->path, "%s", kind->name);
    else if (kind->scope == SCOPE_SENSOR)
        snprintf(group->path, sizeof group->path, "sensors.%s.%s", name, kind->name);
    else
        snprintf(group->path, sizeof group->path, "mirrors.%s", name);
    settings->group_count += group->values != NULL;
    return group->values ? 0 : -1;
}

static int add_parts(struct settings *settings, enum group_scope scope, size_t unit)
{
    for (const struct option_group *const *kind = part_groups; *kind; kind++)
        if ((*kind)->scope == scope && add_group(settings, *kind, unit, NULL) < 0)
            return -1;
    return 0;
}

static int add_groups(struct settings *settings)
{
    int result = add_group(settings, &top_group, 0, settings);
    result |= add_group(settings, &streams_group, 0, &settings->streams);
    for (size_t sensor = 0; sensor < settings->sensor_count; sensor++) {
        result |= add_group(settings, &input_group, sensor, NULL);
        result |= add_parts(settings, SCOPE_SENSOR, sensor);
    }
    result |= add_parts(settings, SCOPE_LOOP, 0);
    for (size_t mirror = 0; mirror < settings->mirror_count; mirror++)
        result |= add_parts(settings, SCOPE_MIRROR, mirror);
    result |= add_group(settings, &statistics_group, 0, &settings->statistics);
    result |= add_group(settings, telemetry_group(), 0, &settings->record);
    result |= add_group(settings, &instrument_group, 0, NULL);
    result |= add_group(settings, &remote_group, 0, &settings->remote);
    return result | add_group(settings, &realtime_group, 0, &settings->realtime);
}

/* The same key in other settings that have the same groups. */
static struct setting counterpart(const struct setting *setting, const struct settings *settings,
                                  const struct settings *other)
{
    return group_setting(&other->groups[setting->group - settings->groups], setting->option);
}

static int fill(struct settings *settings, const struct settings *from, struct error *err)
{
    for (struct setting setting = {0}; settings_next(settings, &setting);)
        if ((from ? value_copy(setting.option, setting.field,
                               counterpart(&setting, settings, from).field, err)
                  : value_default(setting.option, setting.field, err)) < 0)
            return -1;
    for (size_t i = 0; from && i < settings->group_count; i++)
        if (settings->groups[i].kind != &top_group)
            *(bool *)settings->groups[i].values = group_present(&from->groups[i]);
    return 0;
}

/* With the sensors and mirrors of `units`: a copy of `from`, or the defaults if that is NULL. */
static struct settings *make(const struct settings *units, const struct settings *from,
                             struct error *err)
{
    struct settings *settings = calloc(1, sizeof *settings);
    if (!settings) {
        fail_memory(err);
        return NULL;
    }
    settings->sensor_count = units->sensor_count;
    settings->mirror_count = units->mirror_count;
    memcpy(settings->sensor_names, units->sensor_names, sizeof units->sensor_names);
    memcpy(settings->mirror_names, units->mirror_names, sizeof units->mirror_names);
    if ((add_groups(settings) < 0 ? fail_memory(err) : fill(settings, from, err)) == 0)
        return settings;
    settings_free(settings);
    return NULL;
}

/* The names go into keys and into the names of FITS columns, which have no letter case. */
static int name_units(const char *kind, const char *const *given, size_t most,
                      char (*names)[UNIT_NAME_SIZE], size_t *count, struct error *err)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    *count = 1;
    for (size_t i = 0; given[i]; *count = ++i) {
        size_t length = strlen(given[i]);
        if (i == most)
            return fail_input(err, "%s: a loop may have at most %zu", kind, most);
        if (length == 0 || length >= UNIT_NAME_SIZE || strspn(given[i], allowed) != length)
            return fail_input(err,
                              "%s: '%.60s' will not do as a name; use at most %d letters, digits, "
                              "'_' and '-'",
                              kind, given[i], UNIT_NAME_SIZE - 1);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcasecmp(given[i], given[earlier]) == 0)
                return fail_input(err, "%s: '%s' and '%s' differ only in letter case; rename one",
                                  kind, given[earlier], given[i]);
        memcpy(names[i], given[i], length + 1);
    }
    return 0;
}

struct settings *settings_new_named(const char *name, const char *const *sensors,
                                    const char *const *mirrors, struct error *err)
{
    struct settings units = {0};
    if (name_units("sensors", sensors, SENSORS_MAX, units.sensor_names, &units.sensor_count, err) <
            0 ||
        name_units("mirrors", mirrors, MIRRORS_MAX, units.mirror_names, &units.mirror_count, err) <
            0)
        return NULL;
    struct settings *settings = make(&units, NULL, err);
    if (settings && settings_set_text(&settings->name, name, err) < 0) {
        settings_free(settings);
        return NULL;
    }
    return settings;
}

struct settings *settings_new(const char *name, struct error *err)
{
    const char *none = NULL;
    return settings_new_named(name, &none, &none, err);
}

struct settings *settings_copy(const struct settings *settings, struct error *err)
{
    return make(settings, settings, err);
}

void settings_free(struct settings *settings)
{
    if (!settings)
        return;
    for (const struct group *group = settings->groups;
         group < settings->groups + settings->group_count; group++) {
        for (const struct option *option = group->kind->options; option->name; option++)
            value_free(option, (char *)group->values + option->offset);
        if (group->kind->role != ROLE_NONE || group->kind == &input_group ||
            group->kind == &instrument_group)
            free(group->values);
    }
    free(settings->groups);
    free(settings);
}

bool setting_is_replaced(const struct setting *setting)
{
    const struct option *twin = option_twin(setting->group->kind, setting->option);
    return twin && twin->replaces && value_is_set(twin, group_setting(setting->group, twin).field);
}

static void add_change(struct settings_changes *changes, const char *key, bool live)
{
    assert(changes->count < SETTINGS_KEYS_MAX);
    snprintf(changes->items[changes->count].key, SETTINGS_KEY_SIZE, "%s", key);
    changes->items[changes->count++].needs_restart = !live;
}

void settings_compare(const struct settings *before, const struct settings *after,
                      struct settings_changes *changes)
{
    changes->count = 0;
    if (memcmp(before->sensor_names, after->sensor_names, sizeof after->sensor_names) != 0)
        add_change(changes, "sensors", false);
    if (memcmp(before->mirror_names, after->mirror_names, sizeof after->mirror_names) != 0)
        add_change(changes, "mirrors", false);
    if (changes->count > 0)
        return;
    for (size_t i = 0; i < before->group_count; i++) {
        const struct group *group = &before->groups[i];
        if (group_in_force(group) != group_in_force(&after->groups[i]))
            add_change(changes, group->path, group->kind->presence == PRESENCE_LIVE);
    }
    for (struct setting old = {0}; settings_next(before, &old);) {
        struct setting fresh = counterpart(&old, before, after);
        if (group_in_force(old.group) && group_in_force(fresh.group) &&
            !value_equal(old.option, old.field, fresh.field))
            add_change(changes, old.key, old.option->live);
    }
}

int settings_check_live(const struct settings *before, const struct settings *after,
                        struct error *err)
{
    struct settings_changes changes;
    settings_compare(before, after, &changes);
    char keys[sizeof err->text / 2] = "";
    for (size_t i = 0; i < changes.count; i++) {
        const char *key = changes.items[i].key;
        size_t length = strlen(keys);
        if (changes.items[i].needs_restart)
            snprintf(keys + length, sizeof keys - length, "%s%s%s", length ? ", " : "",
                     settings_group(before, key) ? "the presence of " : "", key);
    }
    return *keys ? fail_input(err, "changing %s needs a restart", keys) : 0;
}

int settings_each_array(struct settings *settings,
                        int (*visit)(const char *key, char **array, void *context), void *context)
{
    for (struct setting setting = {0}; settings_next(settings, &setting);)
        if (setting_array(&setting) &&
            visit(setting.key, option_array(setting.option, setting.field), context) < 0)
            return -1;
    return 0;
}
