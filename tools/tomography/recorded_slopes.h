/* The covariance of the slopes that a recorded loop would have seen with its mirrors at rest. */
#ifndef TOOLS_TOMOGRAPHY_RECORDED_SLOPES_H
#define TOOLS_TOMOGRAPHY_RECORDED_SLOPES_H

#include "tools/tomography/optics.h"

struct slope_choice {
    size_t count;
    size_t *places; /* among all sensors' slopes, rising from sensor to sensor */
};

/*
 * Fills the lower triangle of a host block with the covariance of the chosen slopes, less the
 * response to the commands that each frame saw. It takes the frames of the closed loop or, if the
 * loop never closed, all. `frames` gets their number.
 */
int recorded_covariance(const char *recording, const struct optics *optics,
                        const struct array *response, struct slope_choice choice,
                        struct block covariance, size_t *frames, struct error *err);

#endif
