/* Defaults, copies and comparison of values. */
#include "lib/settings/value.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

size_t value_size(const struct option *option)
{
    static const size_t sizes[OPTION_TEXT] = {
        [OPTION_BOOL] = sizeof(bool),
        [OPTION_INTEGER] = sizeof(long),
        [OPTION_REAL] = sizeof(double),
        [OPTION_CHOICE] = sizeof(unsigned),
        [OPTION_PERMISSIONS] = sizeof(long),
        [OPTION_PAIR] = sizeof(struct pair),
        [OPTION_DEVICES] = sizeof(struct device_list),
        [OPTION_CPUS] = sizeof(struct cpu_list),
        [OPTION_FLAGS] = sizeof(unsigned),
        [OPTION_PER_MODE] = sizeof(struct per_mode),
    };
    return option->type < OPTION_TEXT ? sizes[option->type] : sizeof(char *);
}

/* Borrows the default's text from the table. */
static void fill_default(const struct option *option, void *field)
{
    memset(field, 0, value_size(option));
    if (option->type == OPTION_BOOL)
        *(bool *)field = option->fallback != 0;
    else if (option->type == OPTION_INTEGER || option->type == OPTION_PERMISSIONS)
        *(long *)field = (long)option->fallback;
    else if (option->type == OPTION_REAL)
        *(double *)field = option->fallback;
    else if (option->type == OPTION_FLAGS || option->type == OPTION_CHOICE)
        *(unsigned *)field = (unsigned)option->fallback;
    else if (option->type == OPTION_PER_MODE)
        ((struct per_mode *)field)->number = option->fallback;
    else if (option->type == OPTION_VERSION)
        *(const char **)field = option->words[0];
}

int value_default(const struct option *option, void *field, struct error *err)
{
    union value fallback;
    fill_default(option, &fallback);
    return value_copy(option, field, &fallback, err);
}

static void *duplicate(const void *from, size_t size, bool *failed)
{
    void *copy = from ? malloc(size) : NULL;
    *failed |= from && !copy;
    return copy ? memcpy(copy, from, size) : NULL;
}

static char *duplicate_text(const char *text, bool *failed)
{
    return duplicate(text, text ? strlen(text) + 1 : 0, failed);
}

int value_copy(const struct option *option, void *field, const void *from, struct error *err)
{
    bool failed = false;
    memcpy(field, from, value_size(option));
    if (option->type >= OPTION_TEXT) {
        *(char **)field = duplicate_text(*(char **)field, &failed);
    } else if (option->type == OPTION_PER_MODE) {
        struct per_mode *copy = field;
        copy->list = duplicate(copy->list, copy->list_count * sizeof *copy->list, &failed);
        copy->ranges = duplicate(copy->ranges, copy->range_count * sizeof *copy->ranges, &failed);
        copy->array = duplicate_text(copy->array, &failed);
    }
    return failed ? fail_memory(err) : 0;
}

void value_free(const struct option *option, void *field)
{
    if (option->type >= OPTION_TEXT) {
        free(*(char **)field);
    } else if (option->type == OPTION_PER_MODE) {
        struct per_mode *value = field;
        free(value->list);
        free(value->ranges);
        free(value->array);
    }
}

static bool same_number(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_bytes(const void *a, const void *b, size_t size)
{
    return size == 0 || (a && b && memcmp(a, b, size) == 0);
}

static bool same_per_mode(const struct per_mode *a, const struct per_mode *b)
{
    return (a->list || a->array || same_number(a->number, b->number)) &&
           same_text(a->array, b->array) && a->list_count == b->list_count &&
           a->range_count == b->range_count &&
           same_bytes(a->list, b->list, a->list_count * sizeof *a->list) &&
           same_bytes(a->ranges, b->ranges, a->range_count * sizeof *a->ranges);
}

static bool same_devices(const struct device_list *a, const struct device_list *b)
{
    return a->count == b->count && same_bytes(a->items, b->items, a->count * sizeof *a->items);
}

static bool same_cpus(const struct cpu_list *a, const struct cpu_list *b)
{
    return a->count == b->count && same_bytes(a->items, b->items, a->count * sizeof *a->items);
}

bool value_equal(const struct option *option, const void *a, const void *b)
{
    if (option->type >= OPTION_TEXT)
        return same_text(*(char *const *)a, *(char *const *)b);
    switch (option->type) {
    case OPTION_REAL:
        return same_number(*(const double *)a, *(const double *)b);
    case OPTION_PER_MODE:
        return same_per_mode(a, b);
    case OPTION_DEVICES:
        return same_devices(a, b);
    case OPTION_CPUS:
        return same_cpus(a, b);
    default:
        return same_bytes(a, b, value_size(option));
    }
}

bool value_is_default(const struct option *option, const void *field)
{
    union value fallback;
    fill_default(option, &fallback);
    return value_equal(option, field, &fallback);
}

bool value_is_set(const struct option *option, const void *field)
{
    return !((option->unset || option->required) && value_is_default(option, field));
}

const struct option *option_twin(const struct option_group *group, const struct option *option)
{
    if (option->replaces)
        return option_find(group, option->replaces);
    for (const struct option *other = group->options; other->name; other++)
        if (other->replaces && strcmp(other->replaces, option->name) == 0)
            return other;
    return NULL;
}
