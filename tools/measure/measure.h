/* Whole measurements, from opening the streams to saving the result with its settings. */
#ifndef TOOLS_MEASURE_MEASURE_H
#define TOOLS_MEASURE_MEASURE_H

#include "tools/measure/measurement.h"
#include "tools/measure/response.h"

struct measured {
    struct shape shape;              /* of the array */
    double mean, rms;                /* of its finite elements */
    size_t bad_pixels;               /* of the sensor: they are NaN in the array */
    struct quality quality;          /* of a response */
    double rate;                     /* frames a second, if the mirror was moved */
    struct measured_latency latency; /* as measured; or only `frames`, as given */
};

/* `kind` goes into the header, and is "dark" or "reference". */
int measure_mean(const struct measurement *job, const char *kind, struct measured *result,
                 struct error *err);
/* The array that is saved is the step response. */
int measure_latency(const struct measurement *job, struct measured *result, struct error *err);
int measure_response(const struct measurement *job, struct measured *result, struct error *err);

#endif
