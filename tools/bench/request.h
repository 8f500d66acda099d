/* What a benchmark is asked to measure. */
#ifndef TOOLS_BENCH_REQUEST_H
#define TOOLS_BENCH_REQUEST_H

#include <stdbool.h>
#include <stddef.h>

/* The name of the loop that is measured. */
#define WORKLOAD_LOOP "bench"

/* `precisions` and `waits` are bit sets, in which bit n stands for the enumeration's value n. */
struct bench_request {
    const char *name;
    const char *config; /* a settings file, or NULL for a made-up loop of the sizes below */
    size_t inputs, outputs;
    size_t cameras;      /* cameras that share the inputs; 0 means 1 */
    size_t actuators;    /* if not 0, `control` and `project` follow */
    size_t slices;       /* 0: as the settings say */
    bool calibrate;      /* uint16 frames with dark, mask, normalisation and reference */
    const char *devices; /* such as "cuda:0,cpu"; NULL leaves it as it is, like `engine` */
    const char *engine;
    const char *key_file; /* of the workers; NULL leaves it as it is */
    const char *record;   /* a folder to record every frame in, or NULL */
    unsigned precisions;  /* 0: as the settings say */
    unsigned waits;
    size_t frames; /* 0: choose, like `rate` */
    double rate;
    bool alone; /* no baseline and no floor */
};

#endif
