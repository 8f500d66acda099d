/* A series of mode vectors in time, to which a predictor is fitted. */
#ifndef TOOLS_INVERSE_MODE_SERIES_H
#define TOOLS_INVERSE_MODE_SERIES_H

#include "lib/io/array.h"

struct mode_series {
    struct array vectors; /* float32, with a slice for each time */
    /* The vectors' frame numbers, or NULL. Vectors are neighbours only where these go up by 1. */
    uint64_t *frames;
};

/* Reads an array, or a recording's open-loop modes. Leaves the series empty on failure. */
int mode_series_load(struct mode_series *series, const char *location, struct error *err);
void mode_series_free(struct mode_series *series);

#endif
