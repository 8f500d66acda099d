/*
 * A linear filter that estimates the coming disturbance from the last p pseudo-open-loop vectors of
 * n modes. Its array is [n·p, n], with mode i at lag d in column d·n + i; or, to filter each mode
 * by itself, [p, n].
 *
 * A filter across modes is two multiplies on devices. Only that of the newest lag delays a command,
 * since the older lags are known before the frame comes.
 *
 * Create and free it on a control thread. The rest is for the loop's thread.
 */
#ifndef LIB_CONTROL_PREDICTOR_H
#define LIB_CONTROL_PREDICTOR_H

#include "lib/control/history.h"
#include "lib/part/multiply.h"

enum { PREDICTOR_NEWEST, PREDICTOR_OLDER, PREDICTOR_MULTIPLIES };

struct predictor;

/* Before the first frame, the caller gives each of `multiplies` its predictor_matrix. */
struct predictor *predictor_create(const float *filter, struct shape shape, size_t modes,
                                   struct multiply multiplies[PREDICTOR_MULTIPLIES],
                                   struct error *err);
void predictor_free(struct predictor *predictor);

size_t predictor_order(const struct predictor *predictor);
/* A view of the filter. It has no columns if the predictor does not need that multiply. */
struct matrix_view predictor_matrix(const struct predictor *predictor, size_t multiply);

/* Between frames: sums the terms that the next frame has no part in. `past` is p − 1 deep or more.
 */
enum verdict predictor_prepare(struct predictor *predictor, const struct history *past);
/* In place of that, for the past that `from` has prepared. False unless both have one matrix. */
bool predictor_inherit(struct predictor *predictor, const struct predictor *from);
/* Hands over the newest vector, which is padded and finite. A card starts on it at once. */
void predictor_begin(struct predictor *predictor, const float *newest);
/* The prediction, padded, or NULL if a device failed. */
const float *predictor_finish(struct predictor *predictor);

#endif
