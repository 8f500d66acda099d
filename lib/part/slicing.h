/*
 * Frames that arrive in slices: which elements of a vector belong to which slice. Slices count
 * from 0. Only slicing_runs is for real-time threads.
 */
#ifndef LIB_PART_SLICING_H
#define LIB_PART_SLICING_H

#include <stdint.h>

#include "lib/io/array.h"
#include "shm/slice_map.h"

/* SLICE_NEVER is the slice of a pixel that the camera does not write. */
enum { SLICE_NEVER = UINT16_MAX };

struct slice_runs {
    const struct pixel_run *items; /* in rising order */
    size_t count;
};

struct slicing {
    size_t slices;
    uint16_t *slice_of;    /* for each element */
    struct slice_map *map; /* the same as runs, without empty slices at the end */
};

/*
 * A camera's: `map` is float32, and has each pixel's slice counted from 1, or 0 for none. If it is
 * NULL, the pixels are divided evenly into `number` slices. `key` begins the messages.
 */
struct slicing *slicing_of_frame(size_t number, const struct array *map, struct shape frame,
                                 const char *key, struct error *err);
/*
 * For a vector of `count` elements. The elements form groups of `unit`, and a group is final with
 * the last slice of any of its elements. A group is SLICE_NEVER only if all its elements are.
 */
struct slicing *slicing_create(size_t slices, const uint16_t *slice_of, size_t count, size_t unit,
                               struct error *err);
/* Takes NULL. */
void slicing_free(struct slicing *slicing);

static inline struct slice_runs slicing_runs(const struct slicing *slicing, size_t slice)
{
    struct slice_runs runs = {NULL, 0};
    if (slice < slicing->map->slices)
        runs.items = slice_map_runs(slicing->map, slice, slice + 1, &runs.count);
    return runs;
}

#endif
