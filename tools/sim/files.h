/*
 * The simulator's files: optics that are loaded from arrays, and arrays that describe its own
 * optics.
 */
#ifndef TOOLS_SIM_FILES_H
#define TOOLS_SIM_FILES_H

#include "tools/sim/optics.h"

/* `response` is [wx, wy, actuators] or [pixels, actuators]. `reference` may be NULL. */
struct optics *linear_optics_load(const char *response, const char *reference, struct error *err);

/* Saves the map of lit subapertures, as `centroid.valid` takes it. */
int hartmann_save_valid(size_t across, const char *location, struct error *err);

#endif
