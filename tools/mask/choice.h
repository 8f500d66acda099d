/*
 * Which elements a mask keeps, given their levels (see levels.h), and which of the rest are dead.
 */
#ifndef TOOLS_MASK_CHOICE_H
#define TOOLS_MASK_CHOICE_H

#include "lib/io/array.h"

enum mark { MARK_DROPPED, MARK_KEPT, MARK_DEAD };

struct choice_settings {
    double share; /* keep the levels above this times the typical one */
    double level; /* or above this, unless it is NaN */
};

struct choice {
    struct array mask;    /* float32, 0 or 1, of the levels' shape */
    unsigned char *marks; /* an enum mark for each element */
    size_t kept, dead;
    double typical, threshold;
    /* `strongest_dropped` is NaN if nothing was dropped. */
    double weakest_kept, strongest_dropped;
};

/*
 * Refuses levels that are only noise, and a mask that keeps nothing. Free the choice after a
 * failure too.
 */
int choice_make(struct choice *choice, const struct array *levels,
                const struct choice_settings *settings, struct error *err);
void choice_free(struct choice *choice);

#endif
