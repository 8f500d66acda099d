/*
 * A geometry made into linear maps. A sensor's slopes are a stencil over the wavefront at some
 * points of the pupil, and a mirror's surface at any points is a stencil over its actuators.
 * Wavefronts are in µm, and points in metres.
 */
#ifndef TOOLS_TOMOGRAPHY_OPTICS_H
#define TOOLS_TOMOGRAPHY_OPTICS_H

#include "lib/io/array.h"
#include "tools/tomography/covariance.h"
#include "tools/tomography/geometry.h"

/* Points of the pupil, seen towards one star. */
struct beam {
    struct xy direction; /* radians */
    double range;        /* to the star, or INFINITY */
    size_t count;
    struct xy *points;
};

/* `count` points spread evenly over the pupil, towards a target. Release it with free(points). */
int beam_to_target(struct beam *beam, const struct geometry *geometry, size_t target, size_t count,
                   struct error *err);
/* Where the beam crosses the geometry's layers. Release the result with free(xy). */
int beam_crossings(const struct beam *beam, const struct geometry *geometry,
                   struct crossings *crossings, struct error *err);

/* The noise of one subaperture's slopes. */
struct slope_noise {
    double xx, xy, yy;
};

struct sensor_model {
    const struct geometry_sensor *sensor;
    struct beam beam;
    struct stencil slopes;
    size_t subapertures;
    size_t *numbers; /* each subaperture's place among all that are valid */
    size_t valid;    /* how many are valid; more than `subapertures` if some were passed over */
    struct slope_noise *noise;
};

/* The place of a subaperture's x (axis 0) or y (axis 1) slope, in a vector for `count` of them. */
static inline size_t slope_place(const struct geometry_sensor *sensor, size_t count,
                                 size_t subaperture, size_t axis)
{
    return sensor->order == SLOPES_XYXY ? 2 * subaperture + axis : axis * count + subaperture;
}

/*
 * Models about `share` of the valid subapertures, chosen at random, or all for a share of 1.
 * Release the model after a failure too.
 */
int sensor_model_init(struct sensor_model *model, const struct geometry *geometry, size_t index,
                      double share, struct error *err);
void sensor_model_release(struct sensor_model *model);
/* For a sensor that reports `gain` times what its `pixel` says. */
void sensor_model_scale(struct sensor_model *model, double gain);
/*
 * Fills a square host block with the covariance of the noise, times `scale`. With `blind`, the mean
 * slopes get so large a variance besides that an inverse takes no notice of them.
 */
void sensor_model_noise(const struct sensor_model *model, struct block block, double scale,
                        bool blind);

struct mirror_model {
    const struct geometry_mirror *mirror;
    size_t width, height, mode_count; /* the first two count actuators */
    struct array modes;     /* float64 [actuators, modes]; empty for each actuator alone */
    struct array influence; /* float64, or empty */
    double scale;           /* µm of wavefront for a command of 1 */
};

/* The scale starts as 1. Release the model after a failure too. */
int mirror_model_init(struct mirror_model *model, const struct geometry *geometry, size_t index,
                      struct error *err);
void mirror_model_release(struct mirror_model *model);
/* The surface at each point of a beam. Release it with stencil_release, after a failure too. */
int mirror_model_surface(const struct mirror_model *model, const struct beam *beam,
                         struct stencil *surface, struct error *err);
/* Fills a host block [modes, actuators] with modes 0, `every`, 2·`every` and so on. */
void mirror_model_commands(const struct mirror_model *model, size_t every, struct block block);

void stencil_release(struct stencil *stencil);

/* All sensors and mirrors of a geometry. */
struct optics {
    const struct geometry *geometry;
    struct sensor_model sensors[SENSORS_MAX];
    struct mirror_model mirrors[MIRRORS_MAX];
    /* Where each sensor's slopes and each mirror's modes begin, and then their totals. */
    size_t first_slope[SENSORS_MAX + 1], first_mode[MIRRORS_MAX + 1];
    size_t slopes, modes;
};

/* Loads the geometry's arrays. Release the optics after a failure too. */
int optics_init(struct optics *optics, const struct geometry *geometry, struct error *err);
void optics_release(struct optics *optics);

/* Each layer's r₀^(−5/3) along the line of sight, as a `struct layer_model` takes them. */
void layer_strengths(const struct geometry *geometry, double strengths[LAYERS_MAX]);
/* The reverse: puts them into the geometry, as its r0 and its strengths. */
void set_layer_strengths(struct geometry *geometry, const double strengths[LAYERS_MAX]);

#endif
