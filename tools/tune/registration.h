/*
 * Follows a mirror's shift, rotation and magnification from how each mode's dither shows in the
 * other modes. There are no streams in here.
 */
#ifndef TOOLS_TUNE_REGISTRATION_H
#define TOOLS_TUNE_REGISTRATION_H

#include "tools/tune/moved_mirror.h"
#include "tools/tune/tuner.h"

struct registration;

/*
 * `model` must last. `matrix` is the loop's control matrix, [modes][inputs], and is refused unless
 * it suits the model at `pose`: closely, if it is to be `replaced` by least squares.
 */
struct registration *registration_create(struct moved_mirror *model, const double *matrix,
                                         struct pose pose, bool replaced, struct error *err);
void registration_free(struct registration *self);

void registration_update(struct registration *self, const struct dither_evidence *evidence);
/* The loop has this matrix from now on. */
void registration_use(struct registration *self, const double *matrix);
/* The mirror may have jumped, or stopped. */
void registration_doubt(struct registration *self);

/* The pose so many frames after the last update. */
struct pose registration_pose(const struct registration *self, double frames);

#endif
