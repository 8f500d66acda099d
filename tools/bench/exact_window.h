/* The slopes of one window in float64, written apart from the kernels so as to check them. */
#ifndef TOOLS_BENCH_EXACT_WINDOW_H
#define TOOLS_BENCH_EXACT_WINDOW_H

#include "lib/stages/centroid.h"

struct exact_window {
    const struct centroid_settings *settings;
    struct window place;
    double threshold;
    const float *pattern; /* the weights or the template; or NULL */
};

/*
 * Gives x and y from the window's true centre, or NAN where a choice is too close for float32 to
 * call. False if the window has no light. `room` has a window's size.
 */
bool exact_window_measure(const struct exact_window *window, const double *image, size_t stride,
                          double *room, double slopes[2]);

#endif
