/* Compares a measured response with the one that the geometry predicts. */
#ifndef TOOLS_TOMOGRAPHY_REGISTRATION_H
#define TOOLS_TOMOGRAPHY_REGISTRATION_H

#include "tools/tomography/optics.h"

struct registration {
    double gains[SENSORS_MAX]; /* each sensor's slopes over what its `pixel` says */
    /* The lowest correlation of the two responses, over the mirrors that a sensor sees. */
    double agreement[SENSORS_MAX];
};

/*
 * Gives the mirrors of `optics` their signs and scales, and the sensors their gains. Fails, naming
 * the sensor or the mirror, if no scale makes the two responses agree. `response` has a column of
 * slopes for each mode.
 */
int register_optics(struct optics *optics, const struct array *response,
                    struct registration *registration, struct error *err);

#endif
