#include "lib/io/index_map.h"

#include <math.h>
#include <stdlib.h>

/* A larger number is a mark, such as 65535 in a map of a few hundred, or a mistake. */
enum { SPARSEST_WIRING = 16, SMALL_WIRING = 4096 };

static void *element(const struct array *array, size_t index)
{
    return (char *)array->data + index * element_size(array->type);
}

static double value_at(const struct array *array, size_t index)
{
    double value;
    elements_convert(&value, ELEMENT_F64, element(array, index), array->type, 1);
    return value;
}

struct census {
    size_t odd; /* the first element that is neither a mark nor a whole number, or the count */
    size_t marks, zeros, ones, used;
    double first, largest;
};

static struct census take_census(const struct array *array)
{
    struct census census = {0};
    for (; census.odd < array->count; census.odd++) {
        double value = value_at(array, census.odd);
        if (!isnan(value) && (value != floor(value) || fabs(value) > SHAPE_MAX_ELEMENTS))
            break;
        census.marks += !(value >= 0);
        census.zeros += value == 0;
        census.ones += value == 1;
        census.used += value > 0;
        census.largest = fmax(census.largest, value);
    }
    census.first = census.zeros == 1 ? 0 : 1;
    census.used += census.zeros == 1;
    return census;
}

/*
 * Weights may be whole numbers too, and of either sign. An index map has at most one 1, and enough
 * numbers for all elements in use. If it has no marks to show what it is, it must also use most of
 * its numbers, and be too long for that to be chance.
 */
bool mask_is_index_map(const struct array *mask)
{
    if (!element_is_real(mask->type))
        return false;
    struct census census = take_census(mask);
    double used = (double)census.used, numbers = census.largest + 1 - census.first;
    if (census.odd < mask->count || census.ones > 1 || used < 2 || used > census.largest + 1)
        return false;
    if (census.marks)
        return true;
    return used >= 4 && used <= numbers && numbers <= 1.5 * used && census.ones + census.zeros > 0;
}

static bool has_doubtful_zero(struct census census)
{
    return census.zeros == 1 && census.marks == 0;
}

int mask_check(const struct array *mask, const char *source, struct error *err)
{
    if (!mask_is_index_map(mask) || !has_doubtful_zero(take_census(mask)))
        return 0;
    return fail_input(err,
                      "%s is an index map whose only 0 may be its first number or an unused "
                      "element; add 1 to the numbers, or mark that element with -1",
                      source);
}

/* Stored recordings rest on a doubtful 0 being unused. */
static double first_of_mask(const struct array *mask)
{
    struct census census = take_census(mask);
    return has_doubtful_zero(census) ? 1 : census.first;
}

void mask_make_plain(struct array *mask)
{
    if (!mask_is_index_map(mask))
        return;
    double first = first_of_mask(mask);
    for (size_t i = 0; i < mask->count; i++) {
        double used = value_at(mask, i) >= first;
        elements_convert(element(mask, i), mask->type, &used, ELEMENT_F64, 1);
    }
}

static int by_place(const void *left, const void *right)
{
    const struct index_entry *a = left, *b = right;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return (a->element > b->element) - (a->element < b->element);
}

/* `first` is the first number, or NAN for a plain mask. */
static int list_entries(struct index_map *map, const struct array *array, double first,
                        struct error *err)
{
    *map = (struct index_map){array->shape, calloc(array->count, sizeof *map->entries),
                              .in_order = true};
    if (!map->entries)
        return fail_memory(err);
    bool numbered = !isnan(first);
    for (size_t i = 0; i < array->count; i++) {
        double value = value_at(array, i);
        if (numbered ? !(value >= first) : value == 0)
            continue;
        size_t place = numbered ? (size_t)(value - first) : map->used;
        map->in_order &= place + 1 >= map->length;
        map->length = place < map->length ? map->length : place + 1;
        map->entries[map->used++] = (struct index_entry){i, place};
    }
    if (!map->in_order)
        qsort(map->entries, map->used, sizeof *map->entries, by_place);
    return 0;
}

int index_map_of_mask(struct index_map *map, const struct array *mask, struct error *err)
{
    return list_entries(map, mask, mask_is_index_map(mask) ? first_of_mask(mask) : NAN, err);
}

static int read_wiring(struct index_map *map, const struct array *array, struct error *err)
{
    struct census census = take_census(array);
    if (census.odd < array->count)
        return fail_input(err, "element %zu is %g, but a map holds whole numbers", census.odd,
                          value_at(array, census.odd));
    if (census.used == 0)
        return fail_input(err, "no element has a number; number those in use from 0 or 1");
    if (census.largest > (double)(SPARSEST_WIRING * census.used + SMALL_WIRING))
        return fail_input(err,
                          "%.0f is no number for one of %zu elements; mark unused ones with -1",
                          census.largest, census.used);
    if (list_entries(map, array, census.first, err) < 0)
        return -1;
    for (const struct index_entry *at = map->entries + 1; at < map->entries + map->used; at++)
        if (at->place == at[-1].place)
            return fail_input(err,
                              "elements %zu and %zu both have the number %.0f; give each its own, "
                              "and mark unused ones with -1",
                              at[-1].element, at->element, value_at(array, at->element));
    return 0;
}

int index_map_load(struct index_map *map, const char *location, struct error *err)
{
    struct array array;
    *map = (struct index_map){0};
    if (array_load(&array, location, NULL, ELEMENT_F64, err) < 0)
        return -1;
    int result = read_wiring(map, &array, err);
    array_free(&array);
    if (result == 0)
        return 0;
    index_map_free(map);
    return fail_prefix(err, "%s", location);
}

void index_map_free(struct index_map *map)
{
    free(map->entries);
    *map = (struct index_map){0};
}
