/* Settings from a file. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lib/settings/load.h"
#include "lib/settings/rules.h"
#include "lib/settings/scalar.h"
#include "lib/settings/syntax.h"
#include "lib/settings/value.h"

struct loading {
    const char *name; /* the default, or NULL for the file's */
    struct settings *settings;
    char *directory;
    int line; /* of what is being read */
    struct error *err;
};

static int read_option(struct loading *load, const struct setting *setting,
                       const config_setting_t *value)
{
    const char *twin = setting->option->replaces;
    if (twin && config_setting_get_member(config_setting_parent(value), twin))
        return fail_input(load->err, "%s is 1 − %s.%s; give only one of them", setting->key,
                          setting->group->path, twin);
    value_free(setting->option, setting->field);
    if (value_read(setting->option, setting->field, value, load->directory, load->err) < 0)
        return fail_prefix(load->err, "%s", setting->key);
    return 0;
}

/* `path` is empty for the top level. */
static int read_members(struct loading *load, const char *path, const config_setting_t *members)
{
    const struct group *group = settings_group(load->settings, path);
    if (group)
        *(bool *)group->values = true;
    for (int i = 0; i < config_setting_length(members); i++) {
        const config_setting_t *member = config_setting_get_elem(members, i);
        const char *name = config_setting_name(member);
        load->line = (int)config_setting_source_line(member);
        char key[2 * SETTINGS_KEY_SIZE];
        snprintf(key, sizeof key, "%s%s%s", path, *path ? "." : "", name);
        struct setting setting;
        int result;
        if (settings_find(load->settings, key, &setting))
            result = read_option(load, &setting, member);
        else if (!settings_has_branch(load->settings, key))
            result = settings_refuse_unknown(load->settings, key, load->err);
        else if (!config_setting_is_group(member))
            result =
                fail_input(load->err, "%s is a group; write %s = { KEY = VALUE; };", key, name);
        else
            result = read_members(load, key, member);
        if (result < 0)
            return -1;
    }
    return 0;
}

static int line_of(const config_t *config, const char *key)
{
    const config_setting_t *setting = *key ? config_lookup(config, key) : NULL;
    return setting ? (int)config_setting_source_line(setting) : 0;
}

static int read_tree(struct loading *load, const config_t *config)
{
    if (read_members(load, "", config_root_setting(config)) < 0)
        return -1;
    char culprit[SETTINGS_KEY_SIZE];
    int result = rules_check(load->settings, culprit, load->err);
    load->line = line_of(config, culprit);
    return result;
}

/* The names in `sensors` or `mirrors`. Of too many it keeps one more than is allowed. */
static int list_units(struct loading *load, const config_t *config, const char *kind,
                      enum group_scope scope, const char *names[SENSORS_MAX + 2])
{
    const config_setting_t *units = config_lookup(config, kind);
    if (!units)
        return 0;
    load->line = (int)config_setting_source_line(units);
    if (!config_setting_is_group(units) || config_setting_length(units) == 0)
        return fail_input(load->err, "%s has a group for each; write %s = { NAME = { ... }; };",
                          kind, kind);
    const char *rival = scope == SCOPE_SENSOR && config_lookup(config, "input") ? "input" : NULL;
    for (const struct option_group *const *type = part_groups; *type && !rival; type++)
        if ((*type)->scope == scope && config_lookup(config, (*type)->name))
            rival = (*type)->name;
    if (rival)
        return fail_input(load->err, "%s is the short form for one of %s; move it there", rival,
                          kind);
    for (int i = 0; i < config_setting_length(units) && i <= SENSORS_MAX; i++)
        names[i] = config_setting_name(config_setting_get_elem(units, i));
    return 0;
}

/* The defaults, some of which come from where the file is. */
static int begin(struct loading *load, const config_t *config, const char *path)
{
    const char *sensors[SENSORS_MAX + 2] = {0}, *mirrors[SENSORS_MAX + 2] = {0};
    if (list_units(load, config, "sensors", SCOPE_SENSOR, sensors) < 0 ||
        list_units(load, config, "mirrors", SCOPE_MIRROR, mirrors) < 0)
        return -1;
    load->line = 0;
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
    const char *dot = strrchr(base, '.');
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%.*s", (int)(dot ? (size_t)(dot - base) : strlen(base)), base);
    load->directory = path_directory(path, load->err);
    load->settings = load->directory ? settings_new_named(load->name ? load->name : name, sensors,
                                                          mirrors, load->err)
                                     : NULL;
    return load->settings ? 0 : -1;
}

static struct settings *parse(const char *name, const char *text, size_t length, const char *path,
                              struct error *err)
{
    struct loading load = {.name = name, .err = err};
    config_t config;
    config_init(&config);
    if (syntax_parse(text, length, &config, &load.line, err) < 0 ||
        begin(&load, &config, path) < 0 || read_tree(&load, &config) < 0) {
        if (load.line)
            fail_prefix(err, "%s:%d", path, load.line);
        else
            fail_prefix(err, "%s", path);
        settings_free(load.settings);
        load.settings = NULL;
    }
    config_destroy(&config);
    free(load.directory);
    return load.settings;
}

struct settings *settings_parse(const char *text, size_t length, const char *path,
                                struct error *err)
{
    return parse(NULL, text, length, path, err);
}

struct settings *settings_load_for(const char *name, const char *path, struct error *err)
{
    size_t length;
    char *text = syntax_read_file(path, &length, err);
    struct settings *settings = text ? parse(name, text, length, path, err) : NULL;
    free(text);
    return settings;
}

struct settings *settings_load(const char *path, struct error *err)
{
    return settings_load_for(NULL, path, err);
}
