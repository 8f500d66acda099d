/*
 * What correlation needs of a template, worked out once on a control thread, for every device.
 * sensor_math.h says how it is used.
 */
#ifndef KERNELS_CORRELATION_TEMPLATE_H
#define KERNELS_CORRELATION_TEMPLATE_H

#include <stdbool.h>
#include <stddef.h>

/* A whole shift and its eight neighbours, row by row. */
enum { NEAR_SHIFTS = 9, SHIFT_ITSELF = 4 };

/* Of the part of the template that lies on a shift's overlap. */
struct template_shift {
    float mean;
    /* 1/√Σ(template − its mean there)², as the template moves on to each of the near shifts. */
    float scales[NEAR_SHIFTS];
};

/* A window's size, and how far the search goes each way. Each reach is less than its size. */
struct search {
    int width, height, reach_x, reach_y;
};

/* `max_shift` is the setting: 0 stands for half a window. */
struct search search_of(size_t width, size_t height, size_t max_shift);

static inline size_t search_shifts(struct search search)
{
    return (size_t)(2 * search.reach_x + 1) * (size_t)(2 * search.reach_y + 1);
}

/* A prepared template has a border of one pixel, which repeats its edge. */
static inline size_t search_bordered_area(struct search search)
{
    return (size_t)(search.width + 2) * (size_t)(search.height + 2);
}

/*
 * `image` has a window's size. `bordered` gets it with a mean of 0 and a norm of 1, or all 0 if it
 * is uniform: template(x, y) is bordered[(y + 1)·(width + 2) + x + 1]. `shifts` gets an entry for
 * each shift, row by row from (−reach_x, −reach_y). False if memory runs out.
 */
bool template_prepare(struct search search, const float *image, float *bordered,
                      struct template_shift *shifts);

#endif
