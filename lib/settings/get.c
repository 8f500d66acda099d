/* Prints settings, as `aortc get` does. */
#include <stdlib.h>
#include <string.h>

#include "lib/settings/key.h"
#include "lib/settings/settings.h"
#include "lib/settings/value.h"
#include "lib/util/file.h"

static bool has_value(const struct setting *setting)
{
    return !setting_is_replaced(setting) && value_is_set(setting->option, setting->field);
}

struct printing {
    FILE *out;
    char open[SETTINGS_KEY_SIZE]; /* the groups whose braces are open, each followed by a dot */
    int depth;
};

/* Closes and opens groups until it is in the one that holds `key`. Returns the key's last part. */
static const char *go_to(struct printing *self, const char *key)
{
    size_t length = strlen(self->open);
    while (strncmp(key, self->open, length) != 0) {
        do
            length--;
        while (length > 0 && self->open[length - 1] != '.');
        fprintf(self->out, "%*s};\n", 4 * --self->depth, "");
    }
    const char *part = key + length;
    for (const char *dot; (dot = strchr(part, '.')); part = dot + 1)
        fprintf(self->out, "%*s%.*s = {\n", 4 * self->depth++, "", (int)(dot - part), part);
    snprintf(self->open, sizeof self->open, "%.*s", (int)(part - key), key);
    return part;
}

/* The keys below `path`, which is empty for all, inside a group that has its last part for a name.
 */
static int print_branch(const struct settings *settings, const char *path, FILE *out,
                        struct error *err)
{
    struct printing printing = {.out = out};
    size_t length = strlen(path);
    const char *dot = strrchr(path, '.');
    size_t outer = dot ? (size_t)(dot + 1 - path) : 0;
    for (struct setting setting = {0}; settings_next(settings, &setting);) {
        if (!group_in_force(setting.group) ||
            (length > 0 && (strncmp(setting.key, path, length) != 0 || setting.key[length] != '.')))
            continue;
        /* A group is printed even if it is empty, but not one like `offload` inside it. */
        bool inner = strchr(setting.option->name, '.') && length <= strlen(setting.group->path);
        if (inner && !has_value(&setting))
            continue;
        const char *name = go_to(&printing, setting.key + outer);
        if (!has_value(&setting))
            continue;
        fprintf(out, "%*s%s = ", 4 * printing.depth, "", name);
        value_print(setting.option, setting.field, out);
        fputs(";\n", out);
    }
    if (length > 0 && printing.depth == 0)
        return fail_input(err, "the loop has no %s group", path);
    go_to(&printing, "");
    return 0;
}

/* A range of a per-mode value has one answer only if no array or open end hides its length. */
static int print_modes(const struct key *key, const struct per_mode *value, FILE *out,
                       struct error *err)
{
    size_t end = key->end == MODES_MAX && value->list ? value->list_count : key->end;
    if (end == MODES_MAX || end - key->first > MODE_LIST_MAX || end <= key->first ||
        (value->list && end > value->list_count))
        return fail_input(err, "%s: give a range that ends within the modes", key->setting.key);
    double *list = calloc(end - key->first, sizeof *list);
    if (!list)
        return fail_memory(err);
    const struct mode_range *range = value->ranges;
    size_t at = 0, mode = key->first;
    for (; mode < end; mode++) {
        while (at < value->range_count && range[at].end <= mode)
            at++;
        bool covered = at < value->range_count && range[at].first <= mode;
        if (!covered && value->array)
            break;
        list[mode - key->first] = covered       ? range[at].value
                                  : value->list ? value->list[mode]
                                                : value->number;
    }
    struct per_mode slice = {list[0], end - key->first > 1 ? list : NULL,
                             .list_count = end - key->first};
    if (mode == end)
        value_print(key->setting.option, &slice, out);
    free(list);
    return mode == end ? 0
                       : fail_input(err, "%s: mode %zu comes from %s", key->setting.key, mode,
                                    value->array);
}

static int print_key(const struct settings *settings, const char *text, FILE *out,
                     struct error *err)
{
    struct key key;
    if (key_parse(settings, text, &key, err) < 0)
        return -1;
    const struct setting *setting = &key.setting;
    if (!group_in_force(setting->group))
        return fail_input(err, "the loop has no %s group", setting->group->path);
    if (!has_value(setting))
        fputs("none", out);
    else if (!key.ranged)
        value_print(setting->option, setting->field, out);
    else if (print_modes(&key, setting->field, out, err) < 0)
        return -1;
    fputc('\n', out);
    return 0;
}

static int print(const struct settings *settings, const char *key, FILE *out, struct error *err)
{
    return !key || settings_has_branch(settings, key)
               ? print_branch(settings, key ? key : "", out, err)
               : print_key(settings, key, out, err);
}

char *settings_get(const struct settings *settings, const char *key, struct error *err)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    int result = out ? print(settings, key, out, err) : fail_memory(err);
    if (out && fclose(out) != 0)
        result = fail_memory(err);
    if (result == 0)
        return text;
    free(text);
    return NULL;
}

int settings_save(const struct settings *settings, const char *path, struct error *err)
{
    char *text = settings_get(settings, NULL, err);
    int result = text ? file_write(path, text, strlen(text), err) : -1;
    free(text);
    return result;
}
