/* `aortc tune`: feeds a running loop's frames to a tuner, and the tuner's settings to the loop. */
#ifndef TOOLS_TUNE_TUNE_H
#define TOOLS_TUNE_TUNE_H

#include "tools/tune/design.h"

struct tune_job {
    const char *directory, *loop;
    struct gain_range range; /* zeros: by the kind of sensor */
    const char *response;    /* zonal, or NULL */
    bool corrects;
};

/* Returns 0 once interrupted. Fails if the loop ends, or becomes one that cannot be tuned. */
int tune_run(const struct tune_job *job, struct error *err);

#endif
