/*
 * Responses of several mirrors or sensors, each in a unit of its own. A mirror is a run of the
 * response's columns, and a sensor is a run of its rows. An element's level is the rms of its
 * column or row.
 */
#ifndef TOOLS_INVERSE_UNITS_H
#define TOOLS_INVERSE_UNITS_H

#include "tools/inverse/dense.h"

enum units_side { UNITS_MIRRORS, UNITS_SENSORS };

/* Makes float64 levels. They are 0 where `mask`, which may be NULL, is 0. */
int units_levels(struct array *levels, const struct array *response, enum units_side side,
                 const struct array *mask, struct error *err);

/* Fails if a run at either end looks like a mirror or sensor of its own, `factor` times weaker. */
int units_check(const struct array *levels, enum units_side side, double factor, struct error *err);

/*
 * `sizes` gives the length of each run, as in "2,97". Makes a float64 factor for each element that
 * brings its run to the typical level of the first run.
 */
int units_factors(struct array *factors, const struct array *levels, enum units_side side,
                  const char *sizes, struct error *err);

/* Multiplies each column or row by its factor. Does nothing if `factors` is empty. */
void units_scale(struct array *matrix, enum units_side side, const struct array *factors);

#endif
