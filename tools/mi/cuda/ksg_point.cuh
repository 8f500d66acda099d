/*
 * One point's KSG term, for one GPU thread.
 *
 * Each side is kept in ascending order of its first component. A search sweeps outwards from the
 * point's own place and stops when that component alone is too far. So it visits about √(kN)
 * points instead of N, and the threads of a warp read consecutive addresses.
 */
#ifndef TOOLS_MI_CUDA_KSG_POINT_CUH
#define TOOLS_MI_CUDA_KSG_POINT_CUH

#include <math.h>
#include <stddef.h>
#include <stdint.h>

struct Side {
    const double *values; /* [component][place] */
    int components, points;

    __device__ double distance(int a, int b) const
    {
        double result = fabs(values[a] - values[b]);
        for (int c = 1; c < components; c++) {
            const double *row = values + (size_t)c * points;
            result = fmax(result, fabs(row[a] - row[b]));
        }
        return result;
    }
};

/* One chunk, in device memory. A place is a rank in X unless it is called a place in Y. */
struct Chunk {
    Side x, y;
    Side paired;                /* Y in the order of X */
    const uint32_t *point_at;   /* [place] */
    const uint32_t *place_of;   /* [point] */
    const uint32_t *place_in_y; /* [point before reordering] */
    const uint32_t *partner;    /* [point] */
    const int64_t *term;        /* [count] */
    double *nearest_distance;   /* [rank][place], nearest first */
    uint32_t *nearest_point;    /* likewise */
    int algorithm, k, window;
};

/* Enters a candidate among the k nearest so far, and returns the distance of the k-th. */
static __device__ double offer(const Chunk &chunk, int place, double apart, uint32_t point)
{
    double *distances = chunk.nearest_distance + place;
    uint32_t *points = chunk.nearest_point + place;
    size_t stride = chunk.x.points, last = (chunk.k - 1) * stride;
    auto precedes = [&](size_t at) {
        return apart < distances[at] || (apart == distances[at] && point < points[at]);
    };
    if (precedes(last)) {
        size_t at = last;
        for (; at > 0 && precedes(at - stride); at -= stride) {
            distances[at] = distances[at - stride];
            points[at] = points[at - stride];
        }
        distances[at] = apart;
        points[at] = point;
    }
    return distances[last];
}

/* Returns the distance of the k-th nearest candidate. */
static __device__ double find_nearest(const Chunk &chunk, int place)
{
    int points = chunk.x.points, own = (int)chunk.point_at[place];
    for (int rank = 0; rank < chunk.k; rank++)
        chunk.nearest_distance[(size_t)rank * points + place] = INFINITY;
    double radius = INFINITY, centre = chunk.x.values[place];
    auto visit = [&](int other) {
        if (other < 0 || other >= points || fabs(chunk.x.values[other] - centre) > radius)
            return false;
        double apart = fmax(chunk.x.distance(place, other), chunk.paired.distance(place, other));
        if (apart <= radius && abs((int)chunk.point_at[other] - own) > chunk.window)
            radius = offer(chunk, place, apart, chunk.point_at[other]);
        return true;
    };
    /* Neighbours at distance 0 are all alike, so ties among them need no settling. */
    for (int reach = 1; radius > 0; reach++) {
        bool below = visit(place - reach), above = visit(place + reach);
        if (!below && !above)
            break;
    }
    return radius;
}

/* The first place at which `reached` holds. It must hold at all later places too. */
template <typename Test> static __device__ int bisect(int points, Test reached)
{
    int low = 0, high = points;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (reached(middle))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* How many points of a sorted side are closer than `radius` to the one at `place`. */
static __device__ int count_within(const Side &side, int place, double radius)
{
    if (radius == 0)
        return 0;
    double centre = side.values[place];
    int begin = bisect(side.points, [&](int at) { return centre - side.values[at] < radius; });
    int end = bisect(side.points, [&](int at) { return side.values[at] - centre >= radius; });
    if (side.components == 1)
        return end - begin;
    int count = 0;
    for (int other = begin; other < end; other++)
        count += side.distance(place, other) < radius;
    return count;
}

/*
 * How many of the counted points lie in the exclusion window, the point itself included. `side` is
 * in X's order.
 */
static __device__ int count_excluded(const Chunk &chunk, const Side &side, int place, double radius)
{
    int own = (int)chunk.point_at[place], count = 0;
    int last = min(own + chunk.window, side.points - 1);
    for (int point = max(own - chunk.window, 0); point <= last; point++)
        count += side.distance(place, (int)chunk.place_of[point]) < radius;
    return count;
}

/* Algorithm 2 counts the boundary too, hence the next float up. */
static __device__ double enclosing_radius(const Chunk &chunk, const Side &side, int place)
{
    double radius = 0;
    for (int rank = 0; rank < chunk.k; rank++) {
        uint32_t point = chunk.nearest_point[(size_t)rank * side.points + place];
        radius = fmax(radius, side.distance(place, (int)chunk.place_of[point]));
    }
    return nextafter(radius, (double)INFINITY);
}

static __device__ int64_t point_term(const Chunk &chunk, int place)
{
    double x_radius = find_nearest(chunk, place), y_radius = x_radius;
    if (chunk.algorithm == 2) {
        x_radius = enclosing_radius(chunk, chunk.x, place);
        y_radius = enclosing_radius(chunk, chunk.paired, place);
    }
    int place_in_y = (int)chunk.place_in_y[chunk.partner[chunk.point_at[place]]];
    int x_count =
        count_within(chunk.x, place, x_radius) - count_excluded(chunk, chunk.x, place, x_radius);
    int y_count = count_within(chunk.y, place_in_y, y_radius) -
                  count_excluded(chunk, chunk.paired, place, y_radius);
    return chunk.term[x_count] + chunk.term[y_count];
}

#endif
