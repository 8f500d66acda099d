/*
 * Finds the layers' strengths from a recording. The covariance of the pseudo-open-loop slopes is
 * linear in them and in each sensor's noise, so least squares with no negative value gives them.
 */
#ifndef TOOLS_TOMOGRAPHY_PROFILE_H
#define TOOLS_TOMOGRAPHY_PROFILE_H

#include "tools/tomography/registration.h"

struct profile {
    size_t frames;
    double strengths[LAYERS_MAX]; /* as layer_strengths gives them */
    double noise[SENSORS_MAX];    /* as a sensor's `noise` */
};

/* For optics that are registered with `response`. */
int profile_fit(const struct optics *optics, const struct registration *registration,
                const struct array *response, const char *recording, struct profile *profile,
                struct error *err);

#endif
