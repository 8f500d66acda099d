/*
 * The modes that a sensor with sync = "latest" measures alone, or nearly so. Their feedback is
 * delayed by that sensor's period. For control threads.
 */
#ifndef LIB_PIPELINE_SLOW_MODES_H
#define LIB_PIPELINE_SLOW_MODES_H

#include "lib/part/multiply.h"
#include "lib/pipeline/sensors.h"

/* All zero if no sensor is slow. */
struct slow_modes {
    const struct weights *matrix; /* that the modes were found in */
    uint8_t *sensors;             /* for each mode: 1 + its slow sensor, or 0 */
    float *periods;               /* as in struct part_setup */
};

/* `previous` may be NULL. Release `slow` even after a failure. */
int slow_modes_find(struct slow_modes *slow, const struct sensor *sensors, size_t sensor_count,
                    const struct weights *matrix, const struct slow_modes *previous,
                    struct error *err);
void slow_modes_release(struct slow_modes *slow);
/* How many modes there are in all, or 0 if no sensor is slow. */
size_t slow_modes_count(const struct slow_modes *slow);
/* Takes each sensor's period, in frames of the loop, or 0 where that is not known yet. */
void slow_modes_set_periods(const struct slow_modes *slow, const double *periods);

#endif
