/*
 * A k-d tree for exact searches in the maximum norm. Every test uses the rounded |a − b|, so the
 * answers are those of comparing all pairs. Any number of threads may search a built tree.
 */
#ifndef KERNELS_CPU_KDTREE_H
#define KERNELS_CPU_KDTREE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct kdtree;

struct neighbour {
    double distance;
    uint32_t sample;
};

struct kdtree_search {
    size_t k;
    size_t window;     /* samples this close in number to the query are passed over */
    bool settles_ties; /* in favour of the earlier sample; otherwise only distances are exact */
};

/* NULL when memory is short. */
struct kdtree *kdtree_create(size_t samples, size_t dimensions);
void kdtree_destroy(struct kdtree *tree);

/*
 * `values` is [dimension][sample]. `sorted` is [dimension][rank], the samples in ascending order.
 */
void kdtree_build(struct kdtree *tree, const double *values, const uint32_t *sorted);

/* Samples at nearby places are near in space, so visiting places in order is kind to the cache. */
uint32_t kdtree_sample(const struct kdtree *tree, size_t place);
const double *kdtree_point(const struct kdtree *tree, size_t place);

/* The k nearest to the point at `place`, nearest first. There must be k outside the window. */
void kdtree_nearest(const struct kdtree *tree, size_t place, const struct kdtree_search *search,
                    struct neighbour *nearest);

/* How many points are closer to `point` than `radius`. */
size_t kdtree_count(const struct kdtree *tree, const double *point, double radius);

#endif
