/* What a measurement is asked to do. */
#ifndef TOOLS_MEASURE_MEASUREMENT_H
#define TOOLS_MEASURE_MEASUREMENT_H

#include "tools/measure/latency.h"

struct measurement {
    struct rig_settings rig;
    const char *output; /* the location of an array; optional for the latency */
    size_t frames;      /* averaged: in all, or for each poke */
    const char *dark;   /* taken off a mean, or NULL */

    /* For measurements that move the mirror. */
    struct mirror_part parts[RIG_MAX_MIRRORS]; /* of the rig's mirrors, less `name` and `shape` */
    struct stepping stepping;

    /* For the response. */
    enum basis basis;
    double delay;  /* frames; 0 to measure it first */
    size_t settle; /* frames to leave out after the delay */
    size_t cycles;
};

#endif
