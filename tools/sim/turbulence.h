/*
 * One frozen layer of von Kármán turbulence, blown across the pupil. It is a sum of plane waves
 * rather than a stored screen, so it is exact at any shift and never repeats.
 */
#ifndef TOOLS_SIM_TURBULENCE_H
#define TOOLS_SIM_TURBULENCE_H

#include <stdint.h>

#include "lib/util/team.h"
#include "tools/sim/pupil.h"

struct weather {
    double rms;            /* over the pupil and over time, without piston */
    double diameter;       /* m, from the pupil's first column to its last */
    double wind_speed;     /* m/s */
    double wind_direction; /* degrees from +x towards +y */
};

/* One thread at a time. */
struct turbulence;

/* NULL when memory is short. */
struct turbulence *turbulence_create(const struct pupil *pupil, const struct weather *weather,
                                     uint64_t seed);
void turbulence_destroy(struct turbulence *turbulence);

/* The wavefront at every point of the pupil, less its mean over the points inside. */
void turbulence_wavefront(struct turbulence *turbulence, struct team *team, double seconds,
                          float *wavefront);

#endif
