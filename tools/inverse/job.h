/* An inversion from locations to locations, once or each time that a stream changes. */
#ifndef TOOLS_INVERSE_JOB_H
#define TOOLS_INVERSE_JOB_H

#include "tools/inverse/compose.h"
#include "tools/inverse/inverter.h"

/* Locations are as for lib/io/array.h. Those after `output` may be NULL. */
struct inverse_request {
    struct inverse_settings settings; /* without its masks and its noise */
    bool drops_noise; /* also the modes that the response's measured error could have made */
    enum response_layout layout;
    const char *response, *output;
    const char *sensor_mask, *actuator_mask;
    const char *targets; /* F: with it, `output` gets A⁺·F in place of the inverse */
    const char *singular_values, *right_vectors;
    const char *noise, *prior; /* as for whitening.h; not with `right_vectors` */
    /* By enum units_side: the sizes for units_factors(). Only for a plain inverse. */
    const char *units[2];
};

struct inverse_outcome {
    const struct spectrum *spectrum; /* valid until the next run */
    double seconds;                  /* from arrays in memory to arrays in memory */
};

struct inverse_job;

/* Checks the outputs, reads the masks and opens the device. `request` must outlive the job. */
struct inverse_job *inverse_job_open(const struct inverse_request *request, struct error *err);
/* NULL is allowed. */
void inverse_job_close(struct inverse_job *job);

/* Loads, inverts and saves. Nothing is saved unless every result could be computed. */
int inverse_job_run(struct inverse_job *job, struct inverse_outcome *outcome, struct error *err);

/*
 * Whether the response is a stream that holds something other than what the last run took. If it
 * cannot be opened, `why` (which may be NULL) says so.
 */
bool inverse_job_is_stale(struct inverse_job *job, struct error *why);

#endif
