/*
 * Index maps and wiring maps: arrays that number the elements in use. Negative values and NaN mark
 * elements that are absent or bad. A map with exactly one 0 is numbered from 0. Any other map is
 * numbered from 1, and its zeros mark unused elements too. Not for real-time threads.
 */
#ifndef LIB_IO_INDEX_MAP_H
#define LIB_IO_INDEX_MAP_H

#include "lib/io/array.h"

struct index_entry {
    size_t element; /* of the map, counted row by row */
    size_t place;   /* its number, counted from 0 */
};

struct index_map {
    struct shape shape;
    struct index_entry *entries; /* the elements in use, in the order of their numbers */
    size_t used;
    size_t length; /* of a vector that has every place; above `used` if numbers are left out */
    bool in_order; /* the numbers rise row by row */
};

/* Loads a wiring map. Refuses any other array, and a number that two elements have. */
int index_map_load(struct index_map *map, const char *location, struct error *err);
/* Harmless after a failure. */
void index_map_free(struct index_map *map);

/* Wherever a mask is taken, an index map will do. Masks may be of any real type. */

/* In a mask that is no index map, the values are weights, and 0 means unused. */
bool mask_is_index_map(const struct array *mask);
/*
 * Refuses an index map with a single 0 and no other mark, since that 0 may mean either. The two
 * functions below take it for an unused element.
 */
int mask_check(const struct array *mask, const char *source, struct error *err);
/* Turns an index map into 0 and 1, and leaves any other array as it is. */
void mask_make_plain(struct array *mask);
/* The elements that a mask keeps. Unless it is an index map, they are numbered row by row. */
int index_map_of_mask(struct index_map *map, const struct array *mask, struct error *err);

#endif
