/* Finds the groups and keys of settings, and the nearest one to a mistyped key. */
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "lib/settings/settings.h"

static const struct group *group_of(const struct settings *settings,
                                    const struct option_group *kind, size_t unit)
{
    const struct group *group = settings->groups;
    while (group->kind != kind || group->unit != unit)
        group++;
    return group;
}

const struct group *settings_input_group(const struct settings *settings, size_t sensor)
{
    return group_of(settings, &input_group, sensor);
}

struct input_settings *settings_input(const struct settings *settings, size_t sensor)
{
    return settings_input_group(settings, sensor)->values;
}

bool input_has_slices(const struct input_settings *input)
{
    const struct per_mode *slices = &input->slices;
    return slices->array || slices->list || slices->range_count || slices->number > 1;
}

void *settings_of_part(const struct settings *settings, const char *name, size_t unit)
{
    const struct option_group *const *kind = part_groups;
    while (strcmp((*kind)->name, name) != 0)
        kind++;
    return group_of(settings, *kind, unit)->values;
}

bool settings_controlled(const struct settings *settings)
{
    for (const struct group *group = settings->groups;
         group < settings->groups + settings->group_count; group++)
        if (group->kind->role == ROLE_CONTROLLER && group_present(group))
            return true;
    return false;
}

const struct group *settings_group(const struct settings *settings, const char *path)
{
    for (size_t i = 0; *path && i < settings->group_count; i++)
        if (strcmp(settings->groups[i].path, path) == 0)
            return &settings->groups[i];
    return NULL;
}

bool settings_has_branch(const struct settings *settings, const char *path)
{
    size_t length = strlen(path);
    for (struct setting setting = {0}; settings_next(settings, &setting);)
        if (strncmp(setting.key, path, length) == 0 && setting.key[length] == '.')
            return true;
    return false;
}

const char *group_unit_name(const struct settings *settings, const struct group *group)
{
    return group->kind->scope == SCOPE_SENSOR   ? settings->sensor_names[group->unit]
           : group->kind->scope == SCOPE_MIRROR ? settings->mirror_names[group->unit]
                                                : "";
}

bool group_present(const struct group *group)
{
    return group->kind == &top_group || *(const bool *)group->values;
}

bool group_in_force(const struct group *group)
{
    return group->kind->presence == PRESENCE_IDLE || group_present(group);
}

bool group_multiplies(const struct group *group)
{
    return group->kind->multiplies && group_present(group);
}

struct setting group_setting(const struct group *group, const struct option *option)
{
    struct setting setting = {group, option, (char *)group->values + option->offset, ""};
    stpcpy(stpcpy(stpcpy(setting.key, group->path), *group->path ? "." : ""), option->name);
    return setting;
}

bool settings_next(const struct settings *settings, struct setting *setting)
{
    const struct group *group = setting->group ? setting->group : settings->groups;
    const struct option *option = setting->group ? setting->option + 1 : group->kind->options;
    while (!option->name) {
        if (++group == settings->groups + settings->group_count)
            return false;
        option = group->kind->options;
    }
    *setting = group_setting(group, option);
    return true;
}

bool settings_find(const struct settings *settings, const char *key, struct setting *setting)
{
    for (const struct group *group = settings->groups;
         group < settings->groups + settings->group_count; group++) {
        size_t length = strlen(group->path);
        if (length > 0 && (strncmp(key, group->path, length) != 0 || key[length++] != '.'))
            continue;
        const struct option *option = option_find(group->kind, key + length);
        if (option) {
            *setting = group_setting(group, option);
            return true;
        }
    }
    return false;
}

const char *setting_array(const struct setting *setting)
{
    char **array = option_array(setting->option, setting->field);
    const char *location =
        array && *array && group_in_force(setting->group) ? array_location(*array) : "";
    return *location ? location : NULL;
}

static const char *leaf_of(const char *key)
{
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

/* Edits, swaps of neighbours among them, between the starts of two words in any letter case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, SETTINGS_KEY_SIZE), b_length = strnlen(b, SETTINGS_KEY_SIZE);
    size_t cost[SETTINGS_KEY_SIZE + 1][SETTINGS_KEY_SIZE + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t best = i + j;
            if (i && j) {
                bool same = tolower((unsigned char)a[i - 1]) == tolower((unsigned char)b[j - 1]);
                best = min_size(cost[i - 1][j - 1] + !same,
                                min_size(cost[i - 1][j], cost[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = min_size(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_length][b_length];
}

/*
 * In half edits. The right word in the wrong group is nearly as close as one slip, and a word that
 * was cut short or lengthened is as close as two.
 */
static size_t key_distance(const char *typed, const char *valid)
{
    const char *typed_leaf = leaf_of(typed), *valid_leaf = leaf_of(valid);
    size_t prefix = (size_t)(valid_leaf - valid);
    bool same_group = (size_t)(typed_leaf - typed) == prefix && strncmp(typed, valid, prefix) == 0;
    size_t leaf = edit_distance(typed_leaf, valid_leaf);
    if (strlen(typed_leaf) > 2 &&
        (strstr(valid_leaf, typed_leaf) || strstr(typed_leaf, valid_leaf)))
        leaf = min_size(leaf, 2);
    return min_size(2 * edit_distance(typed, valid), same_group ? 2 * leaf : 3 * leaf + 3);
}

int settings_refuse_unknown(const struct settings *settings, const char *key, struct error *err)
{
    char nearest[SETTINGS_KEY_SIZE] = "";
    size_t best = SIZE_MAX;
    for (struct setting setting = {0}; settings_next(settings, &setting);) {
        bool begins_group = *setting.group->path && setting.option == setting.group->kind->options;
        const char *names[] = {begins_group ? setting.group->path : NULL, setting.key,
                               strchr(key, '.') ? NULL : "sensors",
                               strchr(key, '.') ? NULL : "mirrors"};
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            size_t distance = names[i] ? key_distance(key, names[i]) : SIZE_MAX;
            if (distance < best) {
                best = distance;
                snprintf(nearest, sizeof nearest, "%s", names[i]);
            }
        }
    }
    return fail_input(err, "unknown setting '%.100s'; did you mean '%s'?", key, nearest);
}
