#include "tools/mi/kdtree.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { LEAF_MAX = 16, DEPTH_MAX = 32 };

/* The tree is complete and implicit: node n has children 2n and 2n + 1, and the root is 1. */
struct kdtree {
    size_t points, dimensions;
    unsigned depth;
    double *positions;   /* [place][dimension] */
    double *boxes;       /* [node][dimension][low, high] */
    uint32_t *lists;     /* [dimension][place]: each node's points, ascending in that dimension */
    uint32_t *spare;     /* for partitioning */
    uint8_t *goes_right; /* [point] */
};

struct kdtree *kdtree_create(size_t points, size_t dimensions)
{
    struct kdtree *tree = calloc(1, sizeof *tree);
    if (!tree)
        return NULL;
    tree->points = points;
    tree->dimensions = dimensions;
    while ((size_t)LEAF_MAX << tree->depth < points)
        tree->depth++;
    tree->positions = calloc(points * dimensions, sizeof(double));
    tree->boxes = calloc(((size_t)4 << tree->depth) * dimensions, sizeof(double));
    tree->lists = calloc(points * dimensions, sizeof(uint32_t));
    tree->spare = calloc(points, sizeof(uint32_t));
    tree->goes_right = calloc(points, 1);
    if (tree->positions && tree->boxes && tree->lists && tree->spare && tree->goes_right)
        return tree;
    kdtree_destroy(tree);
    return NULL;
}

void kdtree_destroy(struct kdtree *tree)
{
    if (!tree)
        return;
    free(tree->positions);
    free(tree->boxes);
    free(tree->lists);
    free(tree->spare);
    free(tree->goes_right);
    free(tree);
}

struct span {
    size_t begin, end;
};

INLINE struct span node_span(const struct kdtree *tree, size_t node)
{
    int level = 63 - __builtin_clzll(node);
    size_t index = node - ((size_t)1 << level);
    return (struct span){index * tree->points >> level, (index + 1) * tree->points >> level};
}

INLINE bool is_leaf(const struct kdtree *tree, size_t node)
{
    return node >> tree->depth;
}

/*
 * The partition is stable, so each side stays sorted. It has no branch, since a branch here would
 * be mispredicted half of the time.
 */
static void partition(struct kdtree *tree, uint32_t *list, size_t count)
{
    size_t left = 0, right = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t point = list[i];
        size_t side = tree->goes_right[point];
        list[left] = point;
        tree->spare[right] = point;
        left += 1 - side;
        right += side;
    }
    memcpy(list + left, tree->spare, right * sizeof *list);
}

static void build_node(struct kdtree *tree, const double *values, size_t node)
{
    size_t points = tree->points, widest = 0;
    struct span span = node_span(tree, node);
    double *box = tree->boxes + 2 * node * tree->dimensions;
    for (size_t d = 0; d < tree->dimensions; d++) {
        box[2 * d] = values[d * points + tree->lists[d * points + span.begin]];
        box[2 * d + 1] = values[d * points + tree->lists[d * points + span.end - 1]];
        if (box[2 * d + 1] - box[2 * d] > box[2 * widest + 1] - box[2 * widest])
            widest = d;
    }
    if (is_leaf(tree, node))
        return;
    size_t middle = node_span(tree, 2 * node).end;
    for (size_t place = span.begin; place < span.end; place++)
        tree->goes_right[tree->lists[widest * points + place]] = place >= middle;
    for (size_t d = 0; d < tree->dimensions; d++)
        if (d != widest)
            partition(tree, tree->lists + d * points + span.begin, span.end - span.begin);
    build_node(tree, values, 2 * node);
    build_node(tree, values, 2 * node + 1);
}

void kdtree_build(struct kdtree *tree, const double *values, const uint32_t *sorted)
{
    memcpy(tree->lists, sorted, tree->points * tree->dimensions * sizeof *sorted);
    build_node(tree, values, 1);
    for (size_t d = 0; d < tree->dimensions; d++)
        for (size_t place = 0; place < tree->points; place++)
            tree->positions[place * tree->dimensions + d] =
                values[d * tree->points + tree->lists[place]];
}

uint32_t kdtree_point(const struct kdtree *tree, size_t place)
{
    return tree->lists[place];
}

const double *kdtree_position(const struct kdtree *tree, size_t place)
{
    return tree->positions + place * tree->dimensions;
}

INLINE double larger(double a, double b)
{
    return a > b ? a : b;
}

INLINE double distance(const double *a, const double *b, size_t dimensions)
{
    double result = fabs(a[0] - b[0]);
    for (size_t d = 1; d < dimensions; d++)
        result = larger(result, fabs(a[d] - b[d]));
    return result;
}

/* No point in the box is closer than this, which is negative inside the box. */
INLINE double box_near(const double *box, const double *position, size_t dimensions)
{
    double result = larger(box[0] - position[0], position[0] - box[1]);
    for (size_t d = 1; d < dimensions; d++)
        result = larger(result, larger(box[2 * d] - position[d], position[d] - box[2 * d + 1]));
    return result;
}

/* No point in the box is farther than this. */
INLINE double box_far(const double *box, const double *position, size_t dimensions)
{
    double result = 0;
    for (size_t d = 0; d < dimensions; d++)
        result = larger(result, larger(position[d] - box[2 * d], box[2 * d + 1] - position[d]));
    return result;
}

struct query {
    const struct kdtree *tree;
    const struct kdtree_search *search;
    const double *position;
    size_t point;
    struct neighbour *nearest;
    double radius; /* of the k-th so far */
};

INLINE bool precedes(struct neighbour a, struct neighbour b)
{
    return a.distance < b.distance || (a.distance == b.distance && a.point < b.point);
}

INLINE void offer(struct query *query, struct neighbour candidate)
{
    size_t window = query->search->window, at = query->search->k - 1;
    if (candidate.point + window - query->point <= 2 * window ||
        !precedes(candidate, query->nearest[at]))
        return;
    for (; at > 0 && precedes(candidate, query->nearest[at - 1]); at--)
        query->nearest[at] = query->nearest[at - 1];
    query->nearest[at] = candidate;
    query->radius = query->nearest[query->search->k - 1].distance;
}

INLINE void search_leaf(struct query *query, size_t node, size_t dimensions)
{
    const struct kdtree *tree = query->tree;
    struct span span = node_span(tree, node);
    struct neighbour found[LEAF_MAX];
    size_t count = 0;
    for (size_t place = span.begin; place < span.end; place++) {
        double apart = distance(query->position, tree->positions + place * dimensions, dimensions);
        found[count] = (struct neighbour){apart, tree->lists[place]};
        count += apart <= query->radius ? 1 : 0;
    }
    /* Gathering first spares a branch on each distance, which would often be mispredicted. */
    for (size_t i = 0; i < count; i++)
        offer(query, found[i]);
}

INLINE double node_near(const struct query *query, size_t node, size_t dimensions)
{
    return box_near(query->tree->boxes + 2 * node * dimensions, query->position, dimensions);
}

/* Neighbours at distance 0 are all alike, so ties among them need no settling. */
INLINE bool may_improve(const struct query *query, size_t node, size_t dimensions)
{
    double near = node_near(query, node, dimensions);
    return near <= query->radius && query->radius > 0 &&
           (near < query->radius || query->search->settles_ties);
}

INLINE void search_below(struct query *query, size_t top, size_t dimensions)
{
    size_t pending[DEPTH_MAX], count = 0;
    pending[count++] = top;
    while (count > 0) {
        size_t node = pending[--count];
        if (!may_improve(query, node, dimensions))
            continue;
        if (is_leaf(query->tree, node)) {
            search_leaf(query, node, dimensions);
            continue;
        }
        size_t nearer = 2 * node + (node_near(query, 2 * node + 1, dimensions) <
                                    node_near(query, 2 * node, dimensions));
        pending[count++] = nearer ^ 1;
        pending[count++] = nearer;
    }
}

/* The query's own leaf gives a tight radius at once, and most of the rest is then pruned. */
INLINE void search_outwards(struct query *query, size_t leaf, size_t dimensions)
{
    search_leaf(query, leaf, dimensions);
    for (size_t node = leaf; node > 1; node /= 2)
        search_below(query, node ^ 1, dimensions);
}

void kdtree_nearest(const struct kdtree *tree, size_t place, const struct kdtree_search *search,
                    struct neighbour *nearest)
{
    struct query query = {tree,    search,  kdtree_position(tree, place), tree->lists[place],
                          nearest, INFINITY};
    for (size_t i = 0; i < search->k; i++)
        nearest[i] = (struct neighbour){INFINITY, UINT32_MAX};
    size_t leaf = ((size_t)1 << tree->depth) + (((place + 1) << tree->depth) - 1) / tree->points;
    if (tree->dimensions == 2) /* the common case gets code of its own */
        search_outwards(&query, leaf, 2);
    else
        search_outwards(&query, leaf, tree->dimensions);
}

size_t kdtree_count(const struct kdtree *tree, const double *position, double radius)
{
    size_t dimensions = tree->dimensions, pending[DEPTH_MAX], count = 0, total = 0;
    pending[count++] = 1;
    while (count > 0) {
        size_t node = pending[--count];
        const double *box = tree->boxes + 2 * node * dimensions;
        if (larger(box_near(box, position, dimensions), 0) >= radius)
            continue;
        struct span span = node_span(tree, node);
        if (box_far(box, position, dimensions) < radius) {
            total += span.end - span.begin;
        } else if (is_leaf(tree, node)) {
            for (size_t place = span.begin; place < span.end; place++)
                total += distance(position, kdtree_position(tree, place), dimensions) < radius;
        } else {
            pending[count++] = 2 * node;
            pending[count++] = 2 * node + 1;
        }
    }
    return total;
}
