/*
 * How far a measured response can be trusted, from `measure` through `matrix multiply` to `pinv`.
 *
 * The figure that travels is a share: the length of one slice's error, over the rms length of the
 * slices that are not zero. A share stays true if the response is rescaled. 0 means unknown.
 */
#ifndef TOOLS_INVERSE_RESPONSE_ERROR_H
#define TOOLS_INVERSE_RESPONSE_ERROR_H

#include "tools/inverse/dense.h"

/* The length of a slice, without its values that are not finite. */
double response_slice_length(const struct array *response, size_t slice);

/*
 * The share for a response whose slices have errors of these lengths. The largest error counts,
 * unless a slice that stands clear of its own error would then be dropped, as the slices of a
 * mirror in other units would.
 */
double response_error_share(const struct array *response, const double *errors);

/* The share of `product`, which compose_product() made of operands that have these shares. */
int response_error_of_product(const struct array *product, const struct array operands[2],
                              const double shares[2], unsigned how, double scale, double *share,
                              struct error *err);

/*
 * The singular value below which a mode may be nothing but error. The masks may be NULL, and
 * otherwise must fit.
 */
int response_error_floor(const struct array *response, double share,
                         const struct array *sensor_mask, const struct array *actuator_mask,
                         double *floor, struct error *err);

/* A FITS file holds the share in this card. */
struct fits_keyword response_error_card(double share);
/*
 * A stream holds the share in its keywords, for one update only. Call this with `ahead` just before
 * saving, for a `pinv --follow` that reads at once, and without afterwards, for a stream that the
 * saving created. It does nothing for a file.
 */
void response_error_stamp(const char *location, double share, bool ahead);
/* The share that a location holds, or 0. */
double response_error_read(const char *location);

#endif
