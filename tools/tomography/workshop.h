/*
 * The device that tomography computes on, with the covariances that it can make there. The first
 * failure is kept and makes every later call do nothing, so a caller checks once, at the end.
 */
#ifndef TOOLS_TOMOGRAPHY_WORKSHOP_H
#define TOOLS_TOMOGRAPHY_WORKSHOP_H

#include "tools/inverse/linalg_device.h"
#include "tools/tomography/optics.h"

struct workshop {
    struct linalg_device linalg;
    const struct covariance_ops *ops;
    void *context;
    const struct geometry *geometry;
    double strengths[LAYERS_MAX]; /* a caller may change these between calls */
    double *table;
    struct buffer points, half; /* between the steps of one covariance */
    struct buffer host;
    struct error *err;
    bool failed;
};

/* Close it after a failure too. */
int workshop_open(struct workshop *shop, const struct geometry *geometry, struct device_id device,
                  struct error *err);
void workshop_close(struct workshop *shop);
/* Notes the result of a call that was given shop->err. */
void workshop_note(struct workshop *shop, int result);

/* Gives `buffer` that shape, with undefined values, and returns its block. */
struct block workshop_reserve(struct workshop *shop, struct buffer *buffer, size_t rows,
                              size_t columns);
struct block block_part(struct block block, size_t row, size_t rows, size_t column, size_t columns);

/* As in struct algebra. */
void workshop_copy(struct workshop *shop, struct block to, struct block from);
void workshop_multiply(struct workshop *shop, struct block product, struct block left,
                       struct block right, unsigned how, double keep);
void workshop_solve(struct workshop *shop, struct block matrix, struct block right);

/* to(i, j) = the covariance of the wavefront at point i of `rows` and point j of `columns`. */
void cover_wavefronts(struct workshop *shop, struct block to, const struct beam *rows,
                      const struct beam *columns);
/* The same for a sensor's slopes, as the rows, and the wavefront. */
void cover_slopes_and_wavefront(struct workshop *shop, struct block to,
                                const struct sensor_model *sensor, const struct beam *beam);

/* Which sensors' mean slopes are made unknown, as sensor_model_noise does it. */
enum unknown_tilts { TILT_KNOWN, TILT_UNKNOWN_TO_LASERS, TILT_UNKNOWN_TO_ALL };

/*
 * Fills the lower triangle of `to` with the covariance of all these sensors' slopes, plus `noise`
 * times their noise.
 */
void cover_slopes(struct workshop *shop, struct block to, const struct sensor_model *sensors,
                  size_t count, double noise, enum unknown_tilts tilts);

/* to(k, j) = mode k's surface at point j of the beam. `commands` is from mirror_model_commands. */
void workshop_surfaces(struct workshop *shop, struct block to, const struct mirror_model *mirror,
                       struct block commands, const struct beam *beam);
/* As `combine` in struct covariance_ops. */
void workshop_combine(struct workshop *shop, struct block to, struct block from,
                      const struct stencil *stencil, bool across, bool add);

#endif
