/*
 * The terms of the control law that need devices: the predictor and the modal response. Both are
 * live settings, so the controller always has all their jobs, and those that it does not need are
 * empty. For control threads.
 */
#ifndef LIB_CONTROL_CONTROL_JOBS_H
#define LIB_CONTROL_CONTROL_JOBS_H

#include "lib/control/modal_response.h"
#include "lib/control/predictor.h"

struct control_jobs {
    struct predictor *predictor;     /* or NULL */
    struct modal_response *response; /* or NULL */
    struct multiply_settings settings;
    struct multiply for_predictor[PREDICTOR_MULTIPLIES], for_response;
};

/* `jobs` starts as zeros, and must not move. Call control_jobs_release even after a failure. */
int control_jobs_init(struct control_jobs *jobs, struct part *part, const struct part_setup *setup,
                      const struct device_list *devices, struct error *err);
void control_jobs_release(struct control_jobs *jobs);

#endif
