/* The sensor's response to the mirror, from a push-pull of each pattern. */
#ifndef TOOLS_MEASURE_RESPONSE_H
#define TOOLS_MEASURE_RESPONSE_H

#include "tools/measure/quality.h"

/*
 * Creates `response`, with a sensor frame for each of the patterns' slices, and judges it as
 * tools/measure/quality.h says. Bad pixels are 0 in it.
 */
int response_measure(struct rig *rig, const struct patterns *patterns, const struct poking *poking,
                     size_t window, struct array *response, struct quality *quality,
                     struct error *err);

#endif
