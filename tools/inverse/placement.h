/* Where the elements of a packed block lie in an array, given its masks and any transposition. */
#ifndef TOOLS_INVERSE_PLACEMENT_H
#define TOOLS_INVERSE_PLACEMENT_H

#include "tools/inverse/dense.h"

/* The places along one side of a matrix that a mask keeps. */
struct selection {
    size_t count, total;
    size_t *kept; /* or NULL for all; release it with free() */
};

/*
 * The rows and the columns of `matrix` where the masks are not 0, or all for a mask that is NULL.
 * The selections must be zeroed or filled before; what they held is released.
 */
int selections_from_masks(struct selection *sensors, struct selection *actuators,
                          const struct array *matrix, const struct array *sensor_mask,
                          const struct array *actuator_mask, struct error *err);

static inline struct selection selection_all(size_t count)
{
    return (struct selection){count, count, NULL};
}

/* The place of kept element `i` among all. */
static inline size_t selection_at(struct selection selection, size_t i)
{
    return selection.kept ? selection.kept[i] : i;
}

/* Element (i, j) of the block is kept row i, kept column j. */
struct placement {
    const struct array *array;
    struct selection rows, columns;
    size_t row_stride, column_stride;
};

/* `rows` and `columns` are those of the array; the block is its transpose if `transposed`. */
struct placement placement_of(const struct array *array, struct selection rows,
                              struct selection columns, bool transposed);

/*
 * Fills `block` with the rows from `first` on, times `scale`. Returns the largest magnitude before
 * scaling, which is infinite if a value is not finite.
 */
double placement_gather(const struct placement *placement, size_t first, struct block block,
                        bool single, double scale);
/* The reverse of placement_gather. Returns the largest magnitude that `block` held. */
double placement_scatter(const struct placement *placement, size_t first, struct block block,
                         bool single, double scale);

/* An input error that locates the first kept value that is not finite. */
int placement_refuse_nonfinite(const struct placement *placement, struct error *err);

#endif
