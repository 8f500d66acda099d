/* A simulated mirror and sensor: commands become a surface, and a wavefront becomes an image. */
#ifndef TOOLS_SIM_OPTICS_H
#define TOOLS_SIM_OPTICS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "lib/util/team.h"
#include "tools/sim/pupil.h"

/* One thread at a time. */
struct optics {
    size_t frame_size[2], mirror_size[2];
    struct pupil pupil;
    bool blind_to_piston;
    double image_us;   /* about how long one thread takes for an image */
    struct team *team; /* that shares the work of a frame; NULL at first */
    /* Adds the shape that the mirror takes for `command` to `wavefront`, which is on the pupil. */
    void (*add_surface)(struct optics *optics, const float *command, float *wavefront);
    /* The image for a flux of 1. */
    void (*image)(struct optics *optics, const float *wavefront, float *frame);
    void (*destroy)(struct optics *optics);
};

/*
 * A linear sensor: frame = reference + response·wavefront, with a point of the pupil for each
 * actuator. `response` has a frame for each actuator, and `reference` may be NULL. Both are copied.
 */
struct optics *linear_optics_create(const float *response, const float *reference,
                                    const size_t frame_size[2], size_t actuators,
                                    struct error *err);

/*
 * A Shack-Hartmann sensor of `across`² subapertures of `pixels`² each behind a round pupil, and a
 * mirror with an actuator at each of their corners. A lit subaperture holds a flux of 1, and its
 * spot moves by one pixel for each unit by which the wavefront rises across it.
 */
struct optics *hartmann_optics_create(size_t across, size_t pixels, struct error *err);

/* Whether subaperture (x, y) gets light. */
bool hartmann_is_lit(size_t across, size_t x, size_t y);

#endif
