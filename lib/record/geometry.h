/*
 * Where each value of a generation lies: which subapertures and pixels are in use, which column of
 * the matrix takes each of them, and how each matrix is read. docs/telemetry-format.md describes
 * the keys. For control threads.
 */
#ifndef LIB_RECORD_GEOMETRY_H
#define LIB_RECORD_GEOMETRY_H

#include <jansson.h>

#include "lib/pipeline/generation.h"

/*
 * An object with "sensors", "matrix", "mirrors" and "sampled". Its "expanded" has the elements of
 * each setting that is a list or has ranges. NULL on failure.
 */
json_t *geometry_of(const struct generation *generation, struct error *err);
/* The same, with "corners" for each sensor that has windows: the x and y of each, slope by slope.
 */
json_t *geometry_with_corners(const struct generation *generation, struct error *err);

#endif
