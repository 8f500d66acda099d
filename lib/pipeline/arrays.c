#include "lib/pipeline/arrays.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Like settings_next, for the options that can name an array. */
static bool next_item(const struct settings *settings, struct setting *setting)
{
    while (settings_next(settings, setting))
        if (option_array(setting->option, setting->field))
            return true;
    return false;
}

static struct held_array *load(const struct settings *settings, const struct setting *setting,
                               struct error *err)
{
    const char *location = setting_array(setting);
    struct array array;
    if (array_load(&array, location, settings->streams.directory, ELEMENT_F32, err) < 0)
        return NULL;
    size_t bad = setting->option->any_value ? array.count : array_first_nonfinite(&array);
    if (bad < (setting->option->first_element ? 1 : array.count)) {
        error_format(err, ERROR_INPUT, "%s: element %zu is not finite (NaN or infinity)", location,
                     bad);
        array_free(&array);
        return NULL;
    }
    return held_array_adopt(&array, location, err);
}

static struct held_array *load_or_share(const struct settings *settings,
                                        const struct setting *setting, struct held_array *previous,
                                        bool reread, struct error *err)
{
    if (previous && strcmp(previous->location, setting_array(setting)) != 0)
        previous = NULL;
    if (previous && !reread)
        return held_array_share(previous);
    struct held_array *fresh = load(settings, setting, err);
    if (!fresh || !held_array_same(fresh, previous))
        return fresh;
    held_array_release(fresh);
    return held_array_share(previous);
}

/* Some programs fill a stream without counting, so one that holds anything is taken as written. */
bool array_is_absent(const char *text, const char *directory)
{
    if (!array_is_optional(text))
        return false;
    const char *location = array_location(text);
    if (!*location || !stream_exists(directory, array_stream_name(location)))
        return true;
    struct array array;
    if (array_load(&array, location, directory, ELEMENT_F32, &(struct error){0}) < 0)
        return false;
    bool blank = array.stream_count == 0;
    for (size_t i = 0; blank && i < array.count; i++)
        blank = array.f32[i] == 0;
    array_free(&array);
    return blank;
}

/* Like any other array it is looked for only when asked, so a bad one holds up no other change. */
static bool is_absent(const struct settings *settings, const struct setting *setting,
                      const struct named_array *before, bool reread)
{
    const char *text = *option_array(setting->option, setting->field);
    if (before && !reread && array_is_optional(text)) {
        if (before->absent)
            return true;
        if (before->held && strcmp(before->held->location, array_location(text)) == 0)
            return false;
    }
    return array_is_absent(text, settings->streams.directory);
}

static struct arrays *allocate(const struct settings *settings, struct error *err)
{
    size_t count = 0;
    for (struct setting setting = {0}; next_item(settings, &setting);)
        count++;
    assert(count <= ARRAYS_MAX);
    struct arrays *arrays = calloc(1, sizeof *arrays + count * sizeof *arrays->items);
    if (arrays)
        atomic_init(&arrays->references, 1);
    else
        (void)fail_memory(err);
    return arrays;
}

struct arrays *arrays_load(const struct settings *settings, const struct arrays *previous,
                           const struct array_set *reread, struct error *err)
{
    struct arrays *arrays = allocate(settings, err);
    for (struct setting setting = {0}; arrays && next_item(settings, &setting);) {
        size_t place = arrays->count++;
        struct named_array *item = &arrays->items[place];
        memcpy(item->key, setting.key, sizeof item->key);
        item->option = setting.option;
        if (!setting_array(&setting))
            continue;
        const struct named_array *before = previous ? arrays_find(previous, item->key) : NULL;
        item->absent = is_absent(settings, &setting, before, reread && reread->has[place]);
        if (item->absent)
            continue;
        item->held = load_or_share(settings, &setting, before ? before->held : NULL,
                                   reread && reread->has[place], err);
        if (!item->held) {
            error_format_prefix(err, "%s", setting.key);
            arrays_release(arrays);
            return NULL;
        }
    }
    return arrays;
}

struct arrays *arrays_share(struct arrays *arrays)
{
    atomic_fetch_add(&arrays->references, 1);
    return arrays;
}

void arrays_release(struct arrays *arrays)
{
    if (!arrays || atomic_fetch_sub(&arrays->references, 1) > 1)
        return;
    for (size_t i = 0; i < arrays->count; i++)
        held_array_release(arrays->items[i].held);
    free(arrays);
}

const struct named_array *arrays_find(const struct arrays *arrays, const char *key)
{
    for (size_t i = 0; i < arrays->count; i++)
        if (strcasecmp(arrays->items[i].key, key) == 0)
            return &arrays->items[i];
    return NULL;
}

const struct named_array *arrays_of_group(const struct arrays *arrays, const struct group *group,
                                          size_t *count)
{
    const struct named_array *first = NULL;
    *count = 0;
    for (const struct option *option = group->kind->options; option->name; option++) {
        struct setting setting = group_setting(group, option);
        if (option_array(option, setting.field) && (*count)++ == 0)
            first = arrays_find(arrays, setting.key);
    }
    return first;
}

bool arrays_identical(const struct arrays *a, const struct arrays *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = a->items[i].held == b->items[i].held;
    return same;
}

struct array_set arrays_in_files(const struct settings *settings)
{
    struct array_set files = {0};
    size_t place = 0;
    for (struct setting setting = {0}; next_item(settings, &setting); place++)
        files.has[place] = setting_array(&setting) && !array_stream_name(setting_array(&setting));
    return files;
}

bool array_set_is_empty(const struct array_set *set)
{
    return !array_sets_overlap(set, set);
}

bool array_sets_overlap(const struct array_set *a, const struct array_set *b)
{
    for (size_t i = 0; i < ARRAYS_MAX; i++)
        if (a->has[i] && b->has[i])
            return true;
    return false;
}

void array_set_add(struct array_set *set, const struct array_set *more)
{
    for (size_t i = 0; i < ARRAYS_MAX; i++)
        set->has[i] |= more->has[i];
}

void array_set_remove(struct array_set *set, const struct array_set *less)
{
    for (size_t i = 0; i < ARRAYS_MAX; i++)
        set->has[i] &= !less->has[i];
}
