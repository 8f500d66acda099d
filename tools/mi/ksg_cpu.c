#include "tools/mi/ksg_cpu.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tools/mi/kdtree.h"

/* Points whose searches of a sorted list run side by side, to hide each other's loads. */
enum { GROUP = 8 };

struct margin {
    size_t first, count; /* components */
    double *ascending;   /* for one component */
    struct kdtree *tree; /* for several */
};

struct ksg_margins {
    const struct ksg_problem *problem;
    struct margin sides[2];
};

struct ksg_joint {
    const struct ksg_problem *problem;
    const struct margin *sides;
    struct kdtree *tree;
    double *values;   /* as the problem's, with Y reordered */
    uint32_t *sorted; /* likewise */
    uint32_t *partner, *inverse;
    struct neighbour *nearest;
};

static int margin_build(struct margin *margin, const struct ksg_problem *problem)
{
    size_t points = problem->points;
    const double *values = problem->values + margin->first * points;
    const uint32_t *sorted = problem->sorted + margin->first * points;
    if (margin->count > 1) {
        margin->tree = kdtree_create(points, margin->count);
        if (margin->tree)
            kdtree_build(margin->tree, values, sorted);
        return margin->tree ? 0 : -1;
    }
    margin->ascending = calloc(points, sizeof(double));
    for (size_t rank = 0; margin->ascending && rank < points; rank++)
        margin->ascending[rank] = values[sorted[rank]];
    return margin->ascending ? 0 : -1;
}

struct ksg_margins *ksg_margins_create(const struct ksg_problem *problem)
{
    struct ksg_margins *margins = calloc(1, sizeof *margins);
    if (!margins)
        return NULL;
    margins->problem = problem;
    margins->sides[0] = (struct margin){.count = problem->x_count};
    margins->sides[1] = (struct margin){.first = problem->x_count, .count = problem->y_count};
    if (margin_build(&margins->sides[0], problem) == 0 &&
        margin_build(&margins->sides[1], problem) == 0)
        return margins;
    ksg_margins_destroy(margins);
    return NULL;
}

void ksg_margins_destroy(struct ksg_margins *margins)
{
    for (size_t side = 0; margins && side < 2; side++) {
        free(margins->sides[side].ascending);
        kdtree_destroy(margins->sides[side].tree);
    }
    free(margins);
}

struct ksg_joint *ksg_joint_create(const struct ksg_margins *margins)
{
    const struct ksg_problem *problem = margins->problem;
    size_t points = problem->points, components = problem->x_count + problem->y_count;
    struct ksg_joint *joint = malloc(sizeof *joint);
    if (!joint)
        return NULL;
    *joint = (struct ksg_joint){
        .problem = problem,
        .sides = margins->sides,
        .tree = kdtree_create(points, components),
        .values = calloc(points * components, sizeof(double)),
        .sorted = calloc(points * components, sizeof(uint32_t)),
        .partner = calloc(points, sizeof(uint32_t)),
        .inverse = calloc(points, sizeof(uint32_t)),
        .nearest = buffer_alloc(problem->k, sizeof(struct neighbour)),
    };
    if (!joint->tree || !joint->values || !joint->sorted || !joint->partner || !joint->inverse ||
        !joint->nearest) {
        ksg_joint_destroy(joint);
        return NULL;
    }
    memcpy(joint->values, problem->values, problem->x_count * points * sizeof(double));
    memcpy(joint->sorted, problem->sorted, problem->x_count * points * sizeof(uint32_t));
    return joint;
}

void ksg_joint_destroy(struct ksg_joint *joint)
{
    if (!joint)
        return;
    kdtree_destroy(joint->tree);
    free(joint->values);
    free(joint->sorted);
    free(joint->partner);
    free(joint->inverse);
    free(joint->nearest);
    free(joint);
}

void ksg_joint_load(struct ksg_joint *joint, size_t chunk)
{
    const struct ksg_problem *problem = joint->problem;
    size_t points = problem->points;
    problem->pair(problem->context, chunk, joint->partner);
    for (size_t i = 0; i < points; i++)
        joint->inverse[joint->partner[i]] = (uint32_t)i;
    for (size_t c = problem->x_count; c < problem->x_count + problem->y_count; c++) {
        size_t row = c * points;
        for (size_t i = 0; i < points; i++) {
            joint->values[row + i] = problem->values[row + joint->partner[i]];
            joint->sorted[row + i] = joint->inverse[problem->sorted[row + i]];
        }
    }
    kdtree_build(joint->tree, joint->values, joint->sorted);
}

static double side_distance(const struct ksg_joint *joint, const struct margin *side, size_t a,
                            size_t b)
{
    double result = 0;
    for (size_t c = side->first; c < side->first + side->count; c++) {
        const double *row = joint->values + c * joint->problem->points;
        double apart = fabs(row[a] - row[b]);
        result = apart > result ? apart : result;
    }
    return result;
}

/* Points closer than this count. Algorithm 2 counts the boundary too, hence the next float up. */
static double side_radius(const struct ksg_joint *joint, const struct margin *side, size_t point)
{
    if (joint->problem->algorithm == 1)
        return joint->nearest[joint->problem->k - 1].distance;
    double radius = 0;
    for (size_t i = 0; i < joint->problem->k; i++) {
        double apart = side_distance(joint, side, point, joint->nearest[i].point);
        radius = apart > radius ? apart : radius;
    }
    return nextafter(radius, INFINITY);
}

/* The points that were counted but lie in the exclusion window, the point itself among them. */
static size_t count_excluded(const struct ksg_joint *joint, const struct margin *side, size_t point,
                             double radius)
{
    size_t window = joint->problem->window, count = 0;
    if (window == 0)
        return radius > 0;
    size_t end = min_size(point + window + 1, joint->problem->points);
    for (size_t other = point - min_size(point, window); other < end; other++)
        count += side_distance(joint, side, point, other) < radius;
    return count;
}

/*
 * Rounding is monotonic, so bisecting on the rounded difference gives the same count as comparing
 * all pairs would.
 */
static void count_in_list(const double *ascending, size_t points, const double centre[GROUP],
                          const double radius[GROUP], size_t counts[GROUP])
{
    size_t low[GROUP] = {0}, high[GROUP] = {0};
    for (size_t span = points; span > 1; span -= span / 2) {
        size_t half = span / 2;
        for (size_t i = 0; i < GROUP; i++) {
            low[i] += half * (centre[i] - ascending[low[i] + half] >= radius[i]);
            high[i] += half * (ascending[high[i] + half] - centre[i] < radius[i]);
        }
    }
    for (size_t i = 0; i < GROUP; i++) {
        size_t too_low = low[i] + (centre[i] - ascending[low[i]] >= radius[i]);
        counts[i] = radius[i] > 0 ? high[i] + 1 - too_low : 0;
    }
}

static int64_t sum_side(const struct ksg_joint *joint, const struct margin *side, size_t begin,
                        size_t size, const double radius[GROUP])
{
    size_t counts[GROUP] = {0};
    double centre[GROUP] = {0};
    for (size_t i = 0; i < size; i++) {
        const double *position = kdtree_position(joint->tree, begin + i) + side->first;
        centre[i] = position[0];
        if (side->tree)
            counts[i] = kdtree_count(side->tree, position, radius[i]);
    }
    if (!side->tree)
        count_in_list(side->ascending, joint->problem->points, centre, radius, counts);
    int64_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        size_t point = kdtree_point(joint->tree, begin + i);
        sum += joint->problem->term[counts[i] - count_excluded(joint, side, point, radius[i])];
    }
    return sum;
}

int64_t ksg_joint_sum(struct ksg_joint *joint, size_t begin, size_t end)
{
    const struct ksg_problem *problem = joint->problem;
    struct kdtree_search search = {problem->k, problem->window, problem->algorithm == 2};
    int64_t sum = 0;
    for (; begin < end; begin += GROUP) {
        size_t size = min_size(GROUP, end - begin);
        double radius[2][GROUP] = {{0}};
        for (size_t i = 0; i < size; i++) {
            size_t point = kdtree_point(joint->tree, begin + i);
            kdtree_nearest(joint->tree, begin + i, &search, joint->nearest);
            for (size_t side = 0; side < 2; side++)
                radius[side][i] = side_radius(joint, &joint->sides[side], point);
        }
        for (size_t side = 0; side < 2; side++)
            sum += sum_side(joint, &joint->sides[side], begin, size, radius[side]);
    }
    return sum;
}
