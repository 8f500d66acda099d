#include "lib/part/slicing.h"

#include <stdlib.h>

#include "base/memory.h"

/* Takes over `map`, on failure too. That may be NULL, with `err` set. */
static struct slicing *adopt(struct slice_map *map, size_t slices, struct error *err)
{
    if (!map)
        return NULL;
    struct slicing *slicing = buffer_alloc(1, sizeof *slicing);
    uint16_t *slice_of = buffer_alloc(map->pixels, sizeof *slice_of);
    size_t *inverse = malloc(map->pixels * sizeof *inverse);
    if (slicing && slice_of && inverse) {
        slice_map_invert(map, inverse);
        for (size_t i = 0; i < map->pixels; i++)
            slice_of[i] = inverse[i] == SLICE_NONE ? SLICE_NEVER : (uint16_t)inverse[i];
        *slicing = (struct slicing){slices, slice_of, map};
        free(inverse);
        return slicing;
    }
    (void)fail_memory(err);
    free(slicing);
    free(slice_of);
    free(inverse);
    slice_map_free(map);
    return NULL;
}

struct slicing *slicing_of_frame(size_t number, const struct array *map, struct shape frame,
                                 const char *key, struct error *err)
{
    size_t pixels = shape_count(frame);
    if (map &&
        (shape_is_image(map->shape) && shape_is_image(frame) ? !shape_equal(map->shape, frame)
                                                             : map->count != pixels)) {
        error_format(err, ERROR_INPUT,
                     "%s: the map has shape %s, which does not fit the %s of a frame", key,
                     shape_text(map->shape).text, shape_text(frame).text);
        return NULL;
    }
    struct slice_map *runs =
        map ? slice_map_from_numbers(map->f32, pixels, err) : slice_map_even(pixels, number, err);
    if (runs)
        return adopt(runs, runs->slices, err);
    error_format_prefix(err, "%s", key);
    return NULL;
}

struct slicing *slicing_create(size_t slices, const uint16_t *slice_of, size_t count, size_t unit,
                               struct error *err)
{
    float *numbers = malloc(count * sizeof *numbers);
    if (!numbers) {
        (void)fail_memory(err);
        return NULL;
    }
    for (size_t first = 0; first < count; first += unit) {
        size_t end = min_size(first + unit, count), last = 0;
        for (size_t i = first; i < end; i++)
            last = slice_of[i] == SLICE_NEVER ? last : max_size(last, (size_t)slice_of[i] + 1);
        for (size_t i = first; i < end; i++)
            numbers[i] = (float)last;
    }
    struct slice_map *map = slice_map_from_numbers(numbers, count, err);
    free(numbers);
    return adopt(map, slices, err);
}

void slicing_free(struct slicing *slicing)
{
    if (!slicing)
        return;
    free(slicing->slice_of);
    slice_map_free(slicing->map);
    free(slicing);
}
