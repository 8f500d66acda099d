/*
 * Adds modes to the mirrors of a closed loop, ahead of their gates, and reads back what the mirrors
 * were sent. A mirror with channels gets the modes on its channel for pokes. For any other mirror,
 * a stream takes the place of the offset meanwhile, and carries the offset plus the modes.
 */
#ifndef TOOLS_MEASURE_DITHER_H
#define TOOLS_MEASURE_DITHER_H

#include "tools/measure/running_loop.h"

struct dither;

/* Changes nothing yet. Refuses a loop that is open. `loop` must outlive the dither. */
struct dither *dither_open(const struct running_loop *loop, struct error *err);
int dither_start(struct dither *dither, struct error *err);
/* Puts the channels and the offsets back, and warns where it cannot. NULL is allowed. */
void dither_close(struct dither *dither);

/* Whether the mode moves any actuator. */
bool dither_has_mode(const struct dither *dither, size_t mode);

/* From now on the mirrors get Σ amounts[i]·modes[i], and no other mode. */
int dither_send(struct dither *dither, const size_t *modes, const double *amounts, size_t count,
                struct error *err);

/*
 * Projects what the mirrors hold on each of the modes. False unless all of it was made from the
 * camera's frame `origin`.
 */
bool dither_read(struct dither *dither, uint64_t origin, const size_t *modes, double *amounts,
                 size_t count);

/* Fails if the loop has opened, or a stream was re-created. */
int dither_check(const struct dither *dither, struct error *err);

#endif
