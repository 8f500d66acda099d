/* Draws a status on curses' standard screen, whatever its size. */
#ifndef TOOLS_TOP_VIEW_H
#define TOOLS_TOP_VIEW_H

#include "lib/status/status.h"

struct view {
    const char *name;
    bool readable; /* else `problem` says why not */
    struct error problem;
    struct status status;
    bool restarted;                  /* the user has restarted the histogram, */
    uint64_t baseline[LATENCY_BINS]; /* when it held these counts */
};

/* Call this once, after curses has started. */
void view_prepare(void);
void view_draw(const struct view *view);

#endif
