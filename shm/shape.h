/* The shape of a stream or an array, in milk's and FITS's order: size[0] varies fastest. */
#ifndef SHM_SHAPE_H
#define SHM_SHAPE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define SHAPE_MAX_AXES 3
/* milk's own limit, which is 40 GB of float32. */
#define SHAPE_MAX_ELEMENTS ((size_t)10000000000)

struct shape {
    size_t axes;                 /* 1 to 3 */
    size_t size[SHAPE_MAX_AXES]; /* unused axes are 1 */
};

static inline struct shape shape_1d(size_t x)
{
    return (struct shape){1, {x, 1, 1}};
}

static inline struct shape shape_2d(size_t x, size_t y)
{
    return (struct shape){2, {x, y, 1}};
}

static inline struct shape shape_3d(size_t x, size_t y, size_t z)
{
    return (struct shape){3, {x, y, z}};
}

static inline size_t shape_count(struct shape shape)
{
    return shape.size[0] * shape.size[1] * shape.size[2];
}

/* [n] equals [n, 1], but not [1, n]. */
static inline bool shape_equal(struct shape a, struct shape b)
{
    return a.size[0] == b.size[0] && a.size[1] == b.size[1] && a.size[2] == b.size[2];
}

/* Whether the shape has two axes, both longer than 1. */
static inline bool shape_is_image(struct shape shape)
{
    return shape.size[0] > 1 && shape.size[1] > 1 && shape.size[2] == 1;
}

/* Refuses a shape that is empty or too large, so that shape_count() cannot overflow afterwards. */
int shape_check(struct shape shape, struct error *err);

/* Reads "120x120" or "120,120". */
int shape_parse(const char *text, struct shape *shape, struct error *err);

/* For messages: printf("%s", shape_text(shape).text) prints "[120, 120]". */
struct shape_text {
    char text[72];
};
struct shape_text shape_text(struct shape shape);

#endif
