/*
 * What calibrate subtracts: factor·(reference + offset), laid out as p. Either part may be replaced
 * between frames.
 */
#ifndef LIB_STAGES_FRAME_REFERENCE_H
#define LIB_STAGES_FRAME_REFERENCE_H

#include "lib/stages/pixels.h"

enum reference_part { REFERENCE_BASE, REFERENCE_OFFSET, REFERENCE_PARTS };

struct reference_setup {
    const float *parts[REFERENCE_PARTS]; /* images, of which one may be NULL */
    const float *weight;                 /* multiplies both; or NULL */
    double factor;
    bool normalize; /* divide by the sum as well */
};

struct frame_reference {
    float *values; /* padded */
    const struct pixels *pixels;
    float *weight;
    double factor;
    bool normalize;
    float *parts[REFERENCE_PARTS];         /* the offset is NULL if there is none */
    const float *sources[REFERENCE_PARTS]; /* the images that it began with; only to compare */
    _Atomic double sums[REFERENCE_PARTS];  /* control threads may read these */
    float *spare_part, *spare_values;      /* where new ones are checked */
};

/* Control thread. `pixels` must outlast it. Release it even after a failure. */
int frame_reference_init(struct frame_reference *reference, const struct pixels *pixels,
                         const struct pixel_arrays *arrays, const struct reference_setup *setup,
                         struct error *err);
void frame_reference_release(struct frame_reference *reference);

/*
 * Real-time safe. False, with nothing changed, if a kept pixel would not be finite or there is no
 * sum to divide by. `values` moves.
 */
bool frame_reference_set(struct frame_reference *reference, enum reference_part part,
                         const float *image);

#endif
