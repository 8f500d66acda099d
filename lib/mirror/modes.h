/*
 * What follows from a mirror's modes: which places they move, how far, and the inverse that takes a
 * map back to modes. Generations share it for as long as the modes are the same.
 */
#ifndef LIB_MIRROR_MODES_H
#define LIB_MIRROR_MODES_H

#include <stdbool.h>

#include "lib/device/weights.h"
#include "lib/part/part.h"

/* Read only, outside modes.c. */
struct mirror_modes {
    size_t references;
    size_t modes, actuators;
    bool *moved;  /* for each actuator: whether any mode moves it */
    float *peaks; /* for each mode: the most that it moves an actuator */
    /* 1 unless the inverse is a scaled transpose: then what that had to be divided by. */
    double overlap;
    float *inverse; /* a padded vector of modes for each actuator, or NULL */
};

/* Control thread. */

/*
 * `shapes` has a row for each actuator. `inverse` is the option that may name one; if it is NULL
 * there will be none.
 */
struct mirror_modes *mirror_modes_create(const struct matrix_view *shapes,
                                         const struct named_array *inverse, struct error *err);
struct mirror_modes *mirror_modes_share(struct mirror_modes *self);
/* Takes NULL. */
void mirror_modes_release(struct mirror_modes *self);

/* Real time: modes += inverse·(a − b). It takes time only where the two maps differ. */
void mirror_modes_add_difference(const struct mirror_modes *self, const struct elementwise *kernels,
                                 const float *a, const float *b, float *modes);

#endif
