/* Measures the real daemon from stream to stream, beside its baseline and the hardware's floor. */
#ifndef TOOLS_BENCH_BENCH_H
#define TOOLS_BENCH_BENCH_H

#include <jansson.h>
#include <stdio.h>

#include "base/spread.h"
#include "kernels/matrix.h"
#include "lib/settings/settings.h"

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

/* One run of the daemon. */
struct bench_trial {
    bool baseline;
    size_t slices;      /* 0 on whole frames */
    size_t other_loops; /* loops that ran in the same daemon */
    enum precision precision;
    enum input_wait wait;
    char devices[512], engine[16];
    struct spread latency_us;
    size_t missed;
    double error; /* the worst of any output against float64 */
    double start_s, peak_bytes;
    double cores; /* cores that the daemon kept busy, on average */
    uint64_t recorded, dropped;
};

/* Times are medians in µs, summed over the loop's multiplies. What was not measured is NAN. */
struct bench_floor {
    const char *openblas_kernels; /* the processor that OpenBLAS takes this one for, or NULL */
    double wake_up, echo, bytes_per_second;
    double matrix_read;     /* to read the float32 matrices at that speed */
    double bare_baseline;   /* cuBLAS with its copies, or OpenBLAS, called directly */
    double bare_product[2]; /* our CPU multiply called directly, for each precision */
    double round_trip;      /* of a frame and its rows through UCX, to the slowest worker */
    char transport[64];     /* UCX's name for what carried them, or empty */
};

struct bench_result {
    const char *name;
    char processor[128], card[256]; /* `card` is empty for a loop on the CPU */
    size_t inputs, outputs, actuators, slices;
    size_t frames;
    double rate;
    bool crowded; /* too few cores for the writer, the reader and the loop to have their own */
    size_t trial_count;
    struct bench_trial trials[16];
    struct bench_floor floor;
};

int bench_run(const struct bench_request *request, struct bench_result *result, struct error *err);

const char *bench_wait_name(enum input_wait wait);

/* Fails if a trial's outputs were wrong. */
int bench_verdict(const struct bench_result *result, struct error *err);
void bench_print(const struct bench_result *result, FILE *out);
json_t *bench_json(const struct bench_result *result);

#endif
