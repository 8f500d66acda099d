/* Turns a file's axes into a shape, and refuses to pair two images whose axes are swapped. */
#ifndef LIB_IO_AXES_H
#define LIB_IO_AXES_H

#include "shm/shape.h"

/*
 * The shape of an array whose `count` axes have these lengths, the fastest first. Axes of length 1
 * are dropped, from the last, until three are left. It fails if more remain, or beyond the limits.
 */
int axes_to_shape(const size_t *lengths, size_t count, struct shape *shape, struct error *err);

/*
 * Fails if `a` and `b` are images with as many elements but rows of different lengths, such as
 * [4, 6] and [6, 4]. Of a cube only the slices are compared, and a vector fits any image. Each
 * source is a phrase such as "reconstruct.matrix (control.fits)" or "stream 'wfs'".
 */
int axes_check(struct shape a, const char *a_source, struct shape b, const char *b_source,
               struct error *err);

#endif
