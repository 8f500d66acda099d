/*
 * One window by the contract in kernels/sensor_math.h, a pixel at a time and with no thought of
 * speed. Every device's kernel must give these very bits.
 */
#ifndef TESTS_SUPPORT_WINDOW_MODEL_H
#define TESTS_SUPPORT_WINDOW_MODEL_H

#include <stddef.h>

struct window_model {
    const float *corner; /* its first pixel */
    size_t stride, width, height;
    float threshold;
    size_t brightest;                /* 0: all */
    const float *weights, *template; /* as the settings give them; at most one is not NULL */
    size_t max_shift;
    float reference[2];
};

struct modelled_window {
    float slopes[2], flux, sum;
};

struct modelled_window model_window(const struct window_model *model);

#endif
