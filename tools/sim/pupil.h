/* The points on which a simulated wavefront is known, and averages over them. */
#ifndef TOOLS_SIM_PUPIL_H
#define TOOLS_SIM_PUPIL_H

#include <stdbool.h>
#include <stddef.h>

/* Evenly spaced across the telescope, x fastest. The last row may be short. */
struct pupil {
    size_t width, count;
    bool *inside; /* the points that averages take in; at least one */
};

/* How many points are inside the pupil. */
size_t pupil_points(const struct pupil *pupil);
double pupil_mean_product(const struct pupil *pupil, const float *a, const float *b);
void pupil_remove_piston(const struct pupil *pupil, float *wavefront);
/* A slope along x, without piston, of rms 1. It is piston where the pupil is one column. */
void pupil_tilt(const struct pupil *pupil, float *wavefront);

#endif
