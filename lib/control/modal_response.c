#include "lib/control/modal_response.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

struct modal_response {
    const struct elementwise *kernels;
    size_t modes;
    struct multiply *multiply; /* its product is −G·c̄ */
    float *zeros, *minus_seen, *errors;
};

struct modal_response *modal_response_create(size_t modes, struct multiply *multiply,
                                             struct error *err)
{
    struct modal_response *response = buffer_alloc(1, sizeof *response);
    if (response)
        *response = (struct modal_response){.kernels = elementwise_for(cpu_isa_best()),
                                            .modes = modes,
                                            .multiply = multiply,
                                            .zeros = padded_alloc(modes),
                                            .minus_seen = padded_alloc(modes),
                                            .errors = padded_alloc(modes)};
    if (response && response->zeros && response->minus_seen && response->errors)
        return response;
    modal_response_free(response);
    (void)fail_memory(err);
    return NULL;
}

void modal_response_free(struct modal_response *response)
{
    if (!response)
        return;
    free(response->zeros);
    free(response->minus_seen);
    free(response->errors);
    free(response);
}

enum verdict modal_response_prepare(struct modal_response *response, const float *newer,
                                    const float *older, float fraction)
{
    if (!response->kernels->subtract_between(response->zeros, NULL, newer, older, fraction,
                                             response->minus_seen, response->modes))
        return VERDICT_NOT_FINITE;
    bool delivered = multiply_run(response->multiply, response->minus_seen);
    multiply_rest(response->multiply);
    return delivered ? VERDICT_GOOD : VERDICT_NO_DEVICE;
}

bool modal_response_inherit(struct modal_response *response, const struct modal_response *from)
{
    if (response->multiply->weights != from->multiply->weights)
        return false;
    memcpy(response->minus_seen, from->minus_seen, response->modes * sizeof(float));
    memcpy(response->multiply->product, from->multiply->product, response->modes * sizeof(float));
    return true;
}

const float *modal_response_apply(struct modal_response *response, const float *y,
                                  const float *to_true, float *disturbance)
{
    const struct elementwise *kernels = response->kernels;
    kernels->multiply_add(response->multiply->product, y, to_true, disturbance, response->modes);
    return kernels->scale(disturbance, 1, response->minus_seen, response->errors, response->modes,
                          INTO_CACHE)
               ? response->errors
               : NULL;
}
