/* Registration for a running loop: loads its arrays, reports the pose, and makes matched matrices.
 */
#ifndef TOOLS_TUNE_ALIGNMENT_H
#define TOOLS_TUNE_ALIGNMENT_H

#include "tools/tune/loop_control.h"

struct alignment;

/* `response` is the location of a zonal response. `control` is only read here. */
struct alignment *alignment_open(const struct loop_control *control, const char *response,
                                 bool corrects, struct error *err);
/* Takes NULL. */
void alignment_close(struct alignment *self);

/* After each update of the tuner. */
int alignment_update(struct alignment *self, const struct dither_evidence *evidence,
                     struct error *err);
/* After a retreat of the tuner. If the residual `jumped`, a fresh correction is taken back. */
int alignment_retreat(struct alignment *self, bool jumped, struct error *err);

/* The path of a matrix that the loop should now be given, or NULL. Gives each matrix once. */
const char *alignment_take_matrix(struct alignment *self);

#endif
