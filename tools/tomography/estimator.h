/*
 * The minimum-variance control matrix C = F·Cφs·(Css + Cnoise)⁻¹, where F fits the mirrors' modes
 * to the wavefronts towards the targets, and the error that it leaves.
 */
#ifndef TOOLS_TOMOGRAPHY_ESTIMATOR_H
#define TOOLS_TOMOGRAPHY_ESTIMATOR_H

#include "lib/device/device_id.h"
#include "tools/tomography/optics.h"

/* The rms of the wavefront in nm, without piston, and with no lag between sensor and mirror. */
struct target_error {
    double uncorrected, residual, without_tilt;
};

struct estimate {
    struct array control;        /* float32, shaped as the response */
    struct array modal_response; /* float32 [modes, modes] */
    struct target_error errors[TARGETS_MAX];
    size_t bytes; /* of the device's memory that the matrices took */
};

/* Refuses optics that are too large for the device's memory. */
int estimator_check_room(const struct optics *optics, struct device_id device, struct error *err);

/* For optics that are registered with `response`. Free the arrays after a failure too. */
int estimator_run(const struct optics *optics, const struct array *response,
                  struct device_id device, struct estimate *estimate, struct error *err);

#endif
