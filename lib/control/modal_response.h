/*
 * Pseudo-open-loop control, for a control matrix C that was made for open-loop slopes. With the
 * response D, the modal response is G = C·D. For the command c̄ that the sensor saw, the disturbance
 * is d = y/sensor_gain − G·c̄, and the controller takes e = d + c̄ in place of y.
 *
 * Create and free it on a control thread. The rest is for the loop's thread.
 */
#ifndef LIB_CONTROL_MODAL_RESPONSE_H
#define LIB_CONTROL_MODAL_RESPONSE_H

#include "lib/part/multiply.h"

struct modal_response;

/* Before the first frame, the caller gives `multiply` the matrix G. */
struct modal_response *modal_response_create(size_t modes, struct multiply *multiply,
                                             struct error *err);
void modal_response_free(struct modal_response *response);

/* Between frames: multiplies c̄ = (1 − fraction)·newer + fraction·older. All vectors are padded. */
enum verdict modal_response_prepare(struct modal_response *response, const float *newer,
                                    const float *older, float fraction);
/* In place of that, for the c̄ that `from` has prepared. False unless both have one matrix. */
bool modal_response_inherit(struct modal_response *response, const struct modal_response *from);
/* Stores d and returns e, or NULL if they overflow. `to_true` is 1/sensor_gain. */
const float *modal_response_apply(struct modal_response *response, const float *y,
                                  const float *to_true, float *disturbance);

#endif
