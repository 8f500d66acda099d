/*
 * The arithmetic of the calibrate stage: x = scale·p/F − reference, for whole frames or slice by
 * slice. With no arrays and the default settings, x is the frame.
 *
 * Create and free it on a control thread. The rest is real-time safe, for one thread at a time.
 */
#ifndef LIB_STAGES_CALIBRATION_H
#define LIB_STAGES_CALIBRATION_H

#include "lib/device/crew.h"
#include "lib/part/masks.h"
#include "lib/part/part.h"
#include "lib/stages/frame_reference.h"

struct calibrate_settings {
    bool present;
    char *dark, *flat, *mask, *flux, *reference, *reference_offset; /* arrays */
    enum map_order map_order;
    bool normalize, normalize_reference;
    double flux_floor, min_flux, min_flux_share, scale, reference_scale;
    double saturation; /* 0 for an integer type's largest value */
    long min_flux_frames;
    char *output, *corrected_output, *normalized_output, *reference_output;
};

struct calibration_setup {
    size_t pixels;
    const float *dark, *flat, *mask, *reference; /* each may be NULL */
    bool pack;                     /* leave dropped pixels out of x; otherwise they are 0 */
    const char *name;              /* begins the keys in messages */
    const float *reference_offset; /* or NULL */
    const struct slicing *slicing; /* the camera's, which must outlast it; or NULL */
    bool may_be_late;              /* what takes x can apply a late flux */
    const struct crew *crew;       /* which must outlast the calibration; or NULL */
    float saturation;              /* as in struct pixel_arrays */
};

/* A block of the flux (kernels/sensor_math.h), which one thread calibrates. */
struct frame_block {
    struct pixel_run pixels;
    bool direct; /* all its pixels come in its own slice, so it is read from the camera */
};

/* Others only read it. */
struct calibration {
    struct pixels pixels;
    struct frame_reference reference; /* its values are NULL if there is none */
    bool normalize, given_flux;
    bool identity; /* x is the frame */
    bool passes_p; /* x is p, so a caller that gives p as the place for x saves a pass */
    double flux_floor, min_flux, scale;
    const struct crew *crew;
    struct frame_block *blocks; /* by slice, and then by place */
    size_t *first_block;        /* for each slice, and one more */

    /* Of the last frame. */
    float *p;
    double flux;      /* without the floor; NAN where there is no need to sum the pixels */
    float factor;     /* scale/F */
    size_t saturated; /* of the pixels that are kept */
    struct block_tally *tallies; /* for each block */

    /* In slices. */
    const struct slicing *camera;
    struct slicing *groups, *output; /* of the frame in whole groups of pixels, and of x */
    struct slicing *copied; /* the pixels that no direct block has, or NULL if there are none */
    void *held;             /* room for those, unless the frame's source has its own */
    bool late;              /* x is provisional, as `late_flux` says */
    struct late_flux late_flux;
    size_t first_output;    /* the slice before which nothing of x is final */
    double early_reference; /* its sum over the pixels that have come by then */
    /* The frame under way. */
    double sums[GROUP];
    float provisional_factor;
    bool subtracts_reference, summed, finite;
};

/* Refuses values that are not finite, except at dropped pixels. */
struct calibration *calibration_create(const struct calibrate_settings *settings,
                                       const struct calibration_setup *setup, struct error *err);
/* Takes NULL. */
void calibration_free(struct calibration *calibration);

/* As frame_reference_set. */
bool calibration_set_reference(struct calibration *calibration, enum reference_part part,
                               const float *image);
/* F, where the settings name a `flux` and do not normalize. */
void calibration_set_flux(struct calibration *calibration, float flux);

/* A whole frame. Stores each element of x at most once, and the raw pixels whatever the verdict. */
enum verdict calibration_run(struct calibration *calibration, struct pixel_source source, float *x,
                             enum route route);

/*
 * Each slice in turn. Copies its pixels to source.raw, if that is given, and stores its runs of
 * `output` in x. False once something is not finite.
 */
bool calibration_slice(struct calibration *calibration, struct pixel_source source, size_t slice,
                       float *x, enum route route);
/* In place of either of those, where a card has done the work: the frame's figures so far. */
void calibration_take_sums(struct calibration *calibration, const double sums[GROUP],
                           size_t saturated, bool finite);
/* scale/F, for a frame whose p adds up to `sum`. */
float calibration_factor(const struct calibration *calibration, double sum);
/* After the last slice. */
enum verdict calibration_finish(struct calibration *calibration);

#endif
