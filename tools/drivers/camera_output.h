/*
 * The stream of a camera's driver. Frames go in under the camera's own numbers, so that a reader
 * counts as missed those that never arrived. One thread at a time uses an output.
 */
#ifndef TOOLS_DRIVERS_CAMERA_OUTPUT_H
#define TOOLS_DRIVERS_CAMERA_OUTPUT_H

#include "base/clock.h"
#include "shm/stream.h"

struct camera_output;

struct camera_format {
    enum element_type type;
    struct shape shape;
    size_t slices; /* even ones, as slice_map_even() makes them; 0 or 1 for whole frames */
};

struct camera_frame {
    uint64_t number;    /* becomes cnt0; a frame numbered 0 is no news to a reader */
    int64_t atime_ns;   /* since 1970 on CLOCK_TAI, or 0 for now */
    const void *pixels; /* room for a whole frame, of the stream's type */
    size_t bytes;       /* how many of them have arrived, from the first on */
};

/* The present time, as `atime_ns` wants it. */
static inline int64_t camera_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_TAI, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/*
 * Refuses a stream that does not fit, or that has a driver. A stream that does not exist is made
 * with the first whole frame. `kind` is a word for `aortc status`, such as "udp".
 */
struct camera_output *camera_output_open(const char *name, const char *kind,
                                         const struct camera_format *format, struct error *err);
/* The stream stays. NULL is allowed. */
void camera_output_close(struct camera_output *output);

/* The stream's cnt0, or 0 while there is no stream. */
uint64_t camera_output_number(const struct camera_output *output);

/*
 * Publishes the slices that are new, or the frame once it is whole. Call this whenever `bytes` has
 * grown. Numbers that are passed over count as lost. Fails only if the stream cannot be made.
 */
int camera_output_publish(struct camera_output *output, const struct camera_frame *frame,
                          struct error *err);
/* Voids the slices of the frame that was begun, if any. */
void camera_output_abandon(struct camera_output *output);

/* Counts a packet or buffer that was of no use. */
void camera_output_refuse(struct camera_output *output);

/*
 * Follows the stream's name and updates the status, if that is due. Call this after each whole
 * frame, and every DRIVER_TURN_NS (tally.h) while none comes.
 */
void camera_output_tend(struct camera_output *output);

#endif
