/* The surfaces that the masters make, with their slaves, over the pupil. */
#ifndef TOOLS_BASIS_INFLUENCE_H
#define TOOLS_BASIS_INFLUENCE_H

#include "tools/basis/actuators.h"
#include "tools/basis/calculator.h"

struct influence_settings {
    /*
     * A number, the share of a Gaussian poke at the next actuator; or the location of one poke's
     * image; or of a cube with a surface for each actuator. For the first two, the pupil is the
     * masters.
     */
    const char *source;
    /* For a cube: a mask, or NULL for the pixels that are finite in every surface, and not all 0.
     */
    const char *pupil;
    double pitch; /* for one poke: its pixels from one actuator to the next, or 0 if not given */
    /* A shape is left out if the mirror makes it less than `cutoff` times as well as its best. */
    double cutoff;
    struct calculator *calculator;
};

/* The shapes that the mirror can make, as orthonormal surfaces. */
struct influence {
    struct points pupil;
    struct array surfaces; /* float64 [pupil's points, shapes] */
    struct array commands; /* float64 [masters, shapes]: what gives each of those surfaces */
};

/* A mirror whose best piston has less than this rms counts as making none. */
#define INFLUENCE_LEAST_PISTON 1e-4

/* Free the result after a failure too. */
int influence_load(struct influence *influence, const struct influence_settings *settings,
                   const struct actuators *actuators, struct error *err);
void influence_free(struct influence *influence);

/* The error for a request of more modes than the `available` shapes without piston. */
int influence_refuse_modes(size_t available, struct error *err);

#endif
