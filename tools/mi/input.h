/* Picks the variables of an estimate out of an array or a recording. */
#ifndef TOOLS_MI_INPUT_H
#define TOOLS_MI_INPUT_H

#include "tools/mi/request.h"

struct mi_selection {
    const char *variables[2]; /* of X and of Y, such as "0,1,4:8" */
    const char *stages[2];    /* of a recording; NULL for reconstruct */
    bool time_last;           /* time is an array's last axis, not its first */
    size_t first, count;      /* of the samples; a count of 0 takes all */
};

int mi_series_load(struct mi_series *series, const char *location,
                   const struct mi_selection *selection, struct error *err);
/* Call this after a failure too. */
void mi_series_release(struct mi_series *series);

#endif
