#include "lib/settings/rules.h"

#include <string.h>

#include "lib/io/location.h"
#include "lib/settings/value.h"
#include "shm/directory.h"

static const char status_suffix[] = "_status";

static int check_required(const struct settings *settings, char *culprit, struct error *err)
{
    for (struct setting setting = {0}; settings_next(settings, &setting);) {
        if (setting.option->required && group_in_force(setting.group) &&
            !value_is_set(setting.option, setting.field)) {
            memcpy(culprit, setting.group->path, SETTINGS_KEY_SIZE);
            return fail_input(err, "%s is required", setting.key);
        }
    }
    for (size_t i = 0; i < settings->group_count; i++)
        if (settings->groups[i].kind->presence != PRESENCE_IDLE &&
            group_present(&settings->groups[i]))
            return 0;
    return fail_input(err, "there is nothing to do; add a stage such as reconstruct");
}

static int check_name(const char *name, struct error *err)
{
    size_t most = STREAM_NAME_MAX - strlen(status_suffix);
    if (!name || strlen(name) > most || stream_name_check(name, NULL) < 0 ||
        strncasecmp(name, ARRAY_STREAM_PREFIX, strlen(ARRAY_STREAM_PREFIX)) == 0)
        return fail_input(err,
                          "'%.100s' cannot name a loop; set name to at most %zu bytes, with no "
                          "'/' and no dot at the start",
                          name ? name : "", most);
    return 0;
}

/* The stream that a setting names, or NULL. */
static const char *stream_of(const struct setting *setting)
{
    enum option_type type = setting->option->type;
    if (!group_in_force(setting->group) || !*setting->group->path)
        return NULL;
    if (type == OPTION_NAME || type == OPTION_OUTPUT)
        return *(char *const *)setting->field;
    const char *array = setting_array(setting);
    return array ? array_stream_name(array) : NULL;
}

/* A loop that read its own output, or wrote one stream twice, would run away. */
static int check_output(const struct setting *output, const struct settings *settings,
                        struct error *err)
{
    const char *name = stream_of(output);
    if (!name)
        return 0;
    size_t length = strlen(settings->name);
    if (strncmp(name, settings->name, length) == 0 && strcmp(name + length, status_suffix) == 0)
        return fail_input(err, "%s: '%s' is the status stream", output->key, name);
    for (struct setting other = {0}; settings_next(settings, &other);) {
        const char *other_name = other.field == output->field ? NULL : stream_of(&other);
        if (other_name && strcmp(name, other_name) == 0)
            return fail_input(err, "%s: stream '%s' is also %s", output->key, name, other.key);
    }
    return 0;
}

/* Two mirrors may share a channel, but no other setting may name a channel's stream. */
static int check_names(const struct setting *list, const struct settings *settings,
                       struct error *err)
{
    for (struct setting other = {0}; settings_next(settings, &other);) {
        const char *name = stream_of(&other);
        if (name && names_have(*(char *const *)list->field, name))
            return fail_input(err, "%s: stream '%s' is also %s", list->key, name, other.key);
    }
    return 0;
}

/* Two sensors may read one stream, as when a camera has several pupils on it. */
static int check_sensors(const struct settings *settings, struct error *err)
{
    bool waits = false, joins = settings->sensor_count == 1;
    for (size_t i = 0; i < settings->sensor_count; i++)
        waits |= settings_input(settings, i)->sync != INPUT_SYNC_LATEST;
    if (!waits)
        return fail_input(err, "every sensor has sync = \"latest\", so none paces the loop; leave "
                               "it out for the fastest");
    for (size_t i = 0; i < settings->group_count; i++) {
        const struct group *group = &settings->groups[i];
        joins |= group_multiplies(group) && group->kind->scope == SCOPE_LOOP;
    }
    return joins ? 0
                 : fail_input(err, "several sensors need a reconstruct group, whose matrix has "
                                   "their vectors for its columns");
}

static int check_one_controller(const struct settings *settings, char *culprit, struct error *err)
{
    const char *first = NULL;
    for (const struct group *group = settings->groups;
         group < settings->groups + settings->group_count; group++) {
        if (group->kind->role != ROLE_CONTROLLER || !group_present(group))
            continue;
        memcpy(culprit, group->path, SETTINGS_KEY_SIZE);
        if (first)
            return fail_input(err, "%s and %s are both controllers; a loop has one, so keep one",
                              first, group->path);
        first = group->path;
    }
    return 0;
}

int rules_check(const struct settings *settings, char culprit[SETTINGS_KEY_SIZE], struct error *err)
{
    snprintf(culprit, SETTINGS_KEY_SIZE, "name");
    if (check_name(settings->name, err) < 0)
        return -1;
    *culprit = '\0';
    if (check_required(settings, culprit, err) < 0)
        return -1;
    snprintf(culprit, SETTINGS_KEY_SIZE, "sensors");
    if (check_sensors(settings, err) < 0 || check_one_controller(settings, culprit, err) < 0)
        return -1;
    for (struct setting setting = {0}; settings_next(settings, &setting);) {
        memcpy(culprit, setting.key, SETTINGS_KEY_SIZE);
        if (setting.option->type == OPTION_OUTPUT && check_output(&setting, settings, err) < 0)
            return -1;
        if (setting.option->type == OPTION_NAMES && check_names(&setting, settings, err) < 0)
            return -1;
    }
    bool controlled = settings_controlled(settings);
    for (const struct group *group = settings->groups;
         group < settings->groups + settings->group_count; group++) {
        memcpy(culprit, group->path, SETTINGS_KEY_SIZE);
        if (group->kind->check && group_in_force(group) &&
            group->kind->check(group->values, group->path, controlled, err) < 0)
            return -1;
    }
    return 0;
}

int settings_check(const struct settings *settings, struct error *err)
{
    char culprit[SETTINGS_KEY_SIZE];
    return rules_check(settings, culprit, err);
}
