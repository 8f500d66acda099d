/* Changes one key, as `aortc set` does. */
#include <stdlib.h>
#include <string.h>

#include "lib/settings/key.h"
#include "lib/settings/settings.h"
#include "lib/settings/syntax.h"
#include "lib/settings/value.h"

/* Anything else is taken as it stands, so that text needs no quotes. */
static bool is_file_syntax(const struct option *option, const char *value)
{
    return *value == '"' || (option->type == OPTION_PER_MODE && *value && strchr("[({", *value));
}

static const config_setting_t *parse_value(const struct option *option, const char *value,
                                           config_t *config, struct error *err)
{
    if (!is_file_syntax(option, value)) {
        config_setting_t *setting =
            config_setting_add(config_root_setting(config), "value", CONFIG_TYPE_STRING);
        if (setting && config_setting_set_string(setting, value))
            return setting;
        fail_memory(err);
        return NULL;
    }
    char *text;
    if (asprintf(&text, "value = %s", value) < 0) {
        fail_memory(err);
        return NULL;
    }
    int line, result = syntax_parse(text, strlen(text), config, &line, err);
    free(text);
    if (result == 0 && config_setting_length(config_root_setting(config)) != 1)
        result = fail_input(err, "expected one value");
    return result < 0 ? NULL : config_lookup(config, "value");
}

static bool asks_for_default(const struct option *option, const char *value)
{
    return strcasecmp(value, "default") == 0 ||
           ((option->unset || option->required) && strcasecmp(value, "none") == 0);
}

/* Fills `fresh`, which starts as zero, with what the field is to become. */
static int make_value(const struct key *key, const void *field, const char *value,
                      const char *directory, union value *fresh, struct error *err)
{
    const struct option *option = key->setting.option;
    if (!key->ranged && asks_for_default(option, value))
        return value_default(option, fresh, err);
    config_t config;
    config_init(&config);
    const config_setting_t *setting = parse_value(option, value, &config, err);
    int result = -1;
    if (setting && !key->ranged)
        result = value_read(option, fresh, setting, directory, err);
    else if (setting && value_copy(option, fresh, field, err) == 0)
        result = value_read_range(option, &fresh->per_mode, key->first, key->end, setting, err);
    config_destroy(&config);
    return result;
}

/* Of two options that are one quantity, the one set last stands. */
static void reset_twin(const struct setting *setting)
{
    const struct option *twin = option_twin(setting->group->kind, setting->option);
    if (!twin)
        return;
    void *field = group_setting(setting->group, twin).field;
    value_free(twin, field);
    value_default(twin, field, NULL);
}

int settings_set(struct settings *settings, const char *key, const char *value,
                 const char *directory, struct error *err)
{
    struct key parsed;
    if (key_parse(settings, key, &parsed, err) < 0)
        return -1;
    const struct setting *setting = &parsed.setting;
    const struct option *option = setting->option;
    if (parsed.ranged && setting_is_replaced(setting))
        return fail_input(err, "%s: %s.%s is in use; set a range of that", setting->key,
                          setting->group->path, option_twin(setting->group->kind, option)->name);
    union value fresh;
    memset(&fresh, 0, sizeof fresh);
    if (make_value(&parsed, setting->field, value, directory, &fresh, err) < 0) {
        value_free(option, &fresh);
        return fail_prefix(err, "%s", setting->key);
    }
    if (value_is_set(option, &fresh) || value_is_set(option, setting->field)) {
        reset_twin(setting);
        if (!group_present(setting->group))
            *(bool *)setting->group->values = true;
    }
    value_free(option, setting->field);
    memcpy(setting->field, &fresh, value_size(option));
    return 0;
}
