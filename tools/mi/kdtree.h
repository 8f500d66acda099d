/*
 * A k-d tree for exact searches in the maximum norm. Every test uses the rounded |a − b|, so the
 * answers are those of comparing all pairs. Any number of threads may search a built tree.
 */
#ifndef TOOLS_MI_KDTREE_H
#define TOOLS_MI_KDTREE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct kdtree;

struct neighbour {
    double distance;
    uint32_t point;
};

struct kdtree_search {
    size_t k;
    size_t window; /* points this close in number to the query are passed over */
    /* Whether ties go to the earlier point. Otherwise only the distances are exact. */
    bool settles_ties;
};

/* NULL when memory is short. */
struct kdtree *kdtree_create(size_t points, size_t dimensions);
void kdtree_destroy(struct kdtree *tree);

/*
 * `values` is [dimension][point]. `sorted` is [dimension][rank], the points in ascending order.
 */
void kdtree_build(struct kdtree *tree, const double *values, const uint32_t *sorted);

/* Points at nearby places are near in space, so visiting places in order is kind to the cache. */
uint32_t kdtree_point(const struct kdtree *tree, size_t place);
const double *kdtree_position(const struct kdtree *tree, size_t place);

/* The k nearest to the point at `place`, nearest first. There must be k outside the window. */
void kdtree_nearest(const struct kdtree *tree, size_t place, const struct kdtree_search *search,
                    struct neighbour *nearest);

/* How many points are closer to `position` than `radius`. */
size_t kdtree_count(const struct kdtree *tree, const double *position, double radius);

#endif
