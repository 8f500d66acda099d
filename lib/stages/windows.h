/* Where a Shack-Hartmann sensor's windows lie on the frame. Not for real-time threads. */
#ifndef LIB_STAGES_WINDOWS_H
#define LIB_STAGES_WINDOWS_H

#include "lib/io/array.h"
#include "lib/settings/option.h"

struct window_settings {
    struct pair grid;   /* windows across and down; not needed with a table of corners */
    struct pair size;   /* pixels in each */
    struct pair origin; /* added to every corner */
    double pitch;       /* pixels from one window to the next; NAN or 0: `size` */
};

struct window {
    size_t x, y;              /* its first pixel, which is the true corner rounded */
    float x_offset, y_offset; /* the true corner less that */
};

struct windows {
    struct shape shape;   /* of an array with a value for each window */
    struct window *items; /* in that array's order; release them with free() */
};

/*
 * `corners` is NULL, or holds each window's x and y as finite float32, in numpy's shape (n, 2),
 * (2, n) or (rows, columns, 2). Refuses a window that leaves the frame. `name` begins the keys in
 * messages, such as "centroid".
 */
int windows_lay_out(struct windows *windows, const struct window_settings *settings,
                    const struct array *corners, struct shape frame, const char *name,
                    struct error *err);

/* The smallest frame that holds them all. */
struct shape windows_extent(const struct window_settings *settings, const struct array *corners);

#endif
