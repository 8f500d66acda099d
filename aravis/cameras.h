/*
 * GigE Vision and USB3 Vision cameras, which aortc-genicam.so exports as "aortc_cameras". One
 * thread makes all calls. Any call but `take` may wait for seconds if the camera does not answer.
 */
#ifndef ARAVIS_CAMERAS_H
#define ARAVIS_CAMERAS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "aravis/settings.h"
#include "base/error.h"

struct genicam;

/* What an open camera is set to. */
struct genicam_state {
    char id[256];
    uint32_t pixel_format; /* its number in GenICam's naming convention */
    int width, height;
    double exposure_s, rate_hz; /* 0 if the camera does not say */
};

struct genicam_image {
    const void *data; /* NULL if packets are missing, or the image is not as the state says */
    size_t bytes;
    uint64_t id;        /* the camera's counter */
    int64_t arrival_ns; /* of the first packet, on clock_wall_ns() */
};

struct cameras {
    /* Prints a table of the cameras. This broadcasts on every network interface. */
    void (*list)(FILE *out);
    /*
     * Sets the camera up and starts it. The error is ERROR_INPUT if the camera refuses a setting,
     * and ERROR_RUNTIME if another try may succeed.
     */
    struct genicam *(*open)(const struct genicam_settings *settings, struct genicam_state *state,
                            struct error *err);
    /* False if no image comes in time. An image lasts until the next call. */
    bool (*take)(struct genicam *camera, int64_t timeout_ns, struct genicam_image *image);
    /* Whether the camera still answers and obeys. A camera may be silent for want of a trigger. */
    bool (*answers)(struct genicam *camera);
    void (*close)(struct genicam *camera);
};

#endif
