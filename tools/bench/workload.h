/* A loop to measure: its settings and arrays in a private folder, frames, and the right answers. */
#ifndef TOOLS_BENCH_WORKLOAD_H
#define TOOLS_BENCH_WORKLOAD_H

#include <limits.h>

#include "lib/pipeline/generation.h"
#include "shm/slice_map.h"
#include "tools/bench/request.h"

/*
 * How many frames are played in turn. The number is prime, so that a stale frame from a ring or a
 * pair of slots does not pass for the right one.
 */
enum { WORKLOAD_FRAMES = 7 };

struct camera {
    struct stream *stream;
    struct slicing *slicing; /* or NULL */
    char *frames;
    size_t frame_bytes;
    const struct vector *slopes; /* if the loop publishes them; otherwise NULL */
};

struct workload {
    char folder[PATH_MAX];
    struct settings *settings;
    struct generation *generation; /* for whole frames */
    struct camera cameras[SENSORS_MAX];
    size_t camera_count;
    size_t slices;                      /* the most of any camera; 0 if all publish whole frames */
    const struct vector *command, *map; /* what a mirror's map is made from, and the map; or NULL */
    const struct vector *first,
        *last;       /* the first output that is checked, and the one that is timed */
    double *answers; /* `first` for each frame; NULL if a controller comes before */
    double *inputs;  /* the sensors' vectors side by side, for each frame */
    /* How many of those come from the CPU's own stages, because rounding may decide them. */
    size_t borrowed;
};

/* `workload` starts zeroed, and is to be closed even after a failure. */
int workload_open(struct workload *workload, const struct bench_request *request,
                  struct error *err);
void workload_close(struct workload *workload);

const void *workload_frame(const struct workload *workload, size_t camera, uint64_t count);

/* ‖output − answer‖ / ‖answer‖ for `first`, made from the cameras' frame number `count`. */
double workload_error(const struct workload *workload, uint64_t count, const float *output);
/* The same for a camera's `slopes`. */
double workload_slope_error(const struct workload *workload, size_t camera, uint64_t count,
                            const float *slopes);
/* The same for a mirror map, given the command that it was made from. Slow. */
double workload_map_error(const struct workload *workload, const float *command, const float *map);

/* Saves each camera's frames, and the float64 `inputs` and `answers`, as .npy files. */
int workload_save(const struct workload *workload, const char *folder, struct error *err);

#endif
