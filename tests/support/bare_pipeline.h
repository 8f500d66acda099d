/* A pipeline without streams or a daemon. For a scratch_test. */
#ifndef TESTS_SUPPORT_BARE_PIPELINE_H
#define TESTS_SUPPORT_BARE_PIPELINE_H

#include "lib/pipeline/pipeline.h"

/*
 * `groups` are the settings, all but `input`. If they have `sensors`, each sensor's frames have the
 * shape `frame`. `previous` may be NULL.
 */
struct generation *bare_generation(const char *groups, struct shape frame,
                                   const struct generation *previous, struct error *err);
/* For settings that must be refused: why. */
const char *bare_refusal(const char *groups, struct shape frame, const struct generation *previous);

struct pipeline *bare_open(const char *groups, struct shape frame);
/* Goes on with other settings. */
void bare_change(struct pipeline *pipeline, const char *groups);

/* Runs a frame, and copies the vector of that name to `values` if the frame gives it. */
enum verdict bare_frame(struct pipeline *pipeline, const void *pixels, enum element_type type,
                        const char *name, float *values);

#endif
