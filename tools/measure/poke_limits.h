/*
 * The limits that a running loop has for a mirror, applied to a measurement's pokes by the gate
 * that the loop itself uses. A poke is scale·pattern on top of the shape at rest, and a NULL
 * pattern is no poke. Actuators that the limits pin are never poked.
 */
#ifndef TOOLS_MEASURE_POKE_LIMITS_H
#define TOOLS_MEASURE_POKE_LIMITS_H

#include "lib/io/array.h"
#include "lib/settings/settings.h"

struct poke_limits;

/* `group` is a mirror's, or the controller's in a loop that has no mirror. */
struct poke_limits *poke_limits_create(const struct settings *settings, const struct group *group,
                                       struct error *err);
void poke_limits_free(struct poke_limits *limits);
/* Such as "loop ao's project", for messages. */
const char *poke_limits_owner(const struct poke_limits *limits);

/* Takes the shape at rest, which the mirror holds now. Fails if that is outside the limits. */
int poke_limits_start(struct poke_limits *limits, const struct array *rest, struct error *err);

/*
 * The largest scale, up to `scale`, at which the pattern can be pushed and pulled. With `at_once`,
 * one write must also be able to go from the pull to the push.
 */
double poke_limits_fit(struct poke_limits *limits, const float *pattern, double scale,
                       bool at_once);

/* Takes the next step towards a poke that fits. Returns whether the mirror has then arrived. */
bool poke_limits_step(struct poke_limits *limits, const float *pattern, double scale);
/* How far that step leaves an actuator from its rest. */
double poke_limits_reached(const struct poke_limits *limits, size_t actuator);

#endif
