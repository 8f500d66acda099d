/*
 * A linear filter that estimates the coming disturbance from the last p pseudo-open-loop vectors of
 * n modes. Its array is [n·p, n], with mode i at lag d in column d·n + i; or, to filter each mode
 * by itself, [p, n].
 *
 * Create, share and release it on a control thread. The rest is real-time safe, for one thread.
 */
#ifndef LIB_CONTROL_PREDICTOR_H
#define LIB_CONTROL_PREDICTOR_H

#include <stdbool.h>

#include "lib/control/history.h"
#include "shm/shape.h"

struct predictor;

/* Keeps no pointer into `filter`. */
struct predictor *predictor_create(const float *filter, struct shape shape, size_t modes,
                                   struct error *err);
/* Another reference to the predictor, for a later generation. */
struct predictor *predictor_share(struct predictor *predictor);
void predictor_release(struct predictor *predictor);

size_t predictor_order(const struct predictor *predictor);

/*
 * Between frames: sums the terms that the next frame has no part in. `past` is at least p − 1 deep.
 * False if they overflow.
 */
bool predictor_prepare(struct predictor *predictor, const struct history *past);
/* Adds the terms of the newest vector, and returns the prediction. Both are padded. */
const float *predictor_run(struct predictor *predictor, const float *newest);

#endif
