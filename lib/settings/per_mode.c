#include "lib/settings/per_mode.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

bool per_mode_is_set(const struct per_mode *value)
{
    return isfinite(value->number) || value->list || value->array || value->range_count;
}

static const char *element_of(const struct option *option)
{
    return option->element ? option->element : "mode";
}

static int expand_array(const struct option *option, const char *key, const float *array,
                        size_t modes, float *out, struct error *err)
{
    for (size_t mode = 0; mode < modes; mode++) {
        if (!isfinite(array[mode]))
            return fail_input(err, "%s: %s %zu is not finite", key, element_of(option), mode);
        if (option_check_bounds(option, array[mode], err) < 0)
            return fail_prefix(err, "%s: %s %zu", key, element_of(option), mode);
        out[mode] = array[mode];
    }
    return 0;
}

static int expand_ranges(const struct per_mode *value, const struct option *option, const char *key,
                         size_t modes, float *out, struct error *err)
{
    for (size_t i = 0; i < value->range_count; i++) {
        struct mode_range range = value->ranges[i];
        size_t last = range.end == MODES_MAX ? range.first : range.end - 1;
        /* An open range may have been pushed to the very end by a later one. */
        bool pushed = range.end == MODES_MAX && i && value->ranges[i - 1].end == modes;
        if (last >= modes && !(pushed && last == modes))
            return fail_input(err, "%s: there is no %s %zu; the loop has %zu, counted from 0", key,
                              element_of(option), last, modes);
        for (size_t mode = range.first; mode < min_size(range.end, modes); mode++)
            out[mode] = (float)range.value;
    }
    return 0;
}

int per_mode_expand(const struct per_mode *value, const struct option *option, const char *key,
                    const float *array, size_t array_count, size_t modes, float *out,
                    struct error *err)
{
    if (value->array && array_count != modes)
        return fail_input(err, "%s: %s has %zu values, but the loop has %zu %ss", key, value->array,
                          array_count, modes, element_of(option));
    if (value->list && value->list_count != modes)
        return fail_input(err, "%s: the list has %zu values, but the loop has %zu %ss", key,
                          value->list_count, modes, element_of(option));
    if (value->array && expand_array(option, key, array, modes, out, err) < 0)
        return -1;
    for (size_t mode = 0; mode < modes && !value->array; mode++)
        out[mode] = (float)(value->list ? value->list[mode] : value->number);
    return expand_ranges(value, option, key, modes, out, err);
}

int per_mode_overlay(struct per_mode *value, struct mode_range range, struct error *err)
{
    struct mode_range *merged = malloc((value->range_count + 2) * sizeof *merged);
    if (!merged)
        return fail_memory(err);
    const struct mode_range *old = value->ranges;
    size_t count = 0;
    for (size_t i = 0; i < value->range_count && old[i].first < range.first; i++)
        merged[count++] =
            (struct mode_range){old[i].first, min_size(old[i].end, range.first), old[i].value};
    merged[count++] = range;
    for (size_t i = 0; i < value->range_count; i++)
        if (old[i].end > range.end)
            merged[count++] =
                (struct mode_range){max_size(old[i].first, range.end), old[i].end, old[i].value};
    if (count > MODE_RANGES_MAX) {
        free(merged);
        return fail_input(err, "more than %d ranges; use an array", MODE_RANGES_MAX);
    }
    free(value->ranges);
    value->ranges = merged;
    value->range_count = count;
    return 0;
}
