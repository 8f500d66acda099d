/*
 * Frames through the real daemon, against float64, on any devices. A placement is the settings that
 * choose them, such as `devices = ["cuda:0"]; engine = "resident";`. For a scratch_test.
 */
#ifndef TESTS_SUPPORT_WHOLE_PATH_H
#define TESTS_SUPPORT_WHOLE_PATH_H

#include <stddef.h>

#include "lib/device/layout.h"
#include "lib/settings/settings.h"

void check_random_matrix(const char *placement, size_t inputs, size_t outputs, enum layout layout);

/* Each inverts the instrument's response with `aortc pinv`, once. The list ends with NULL. */
void check_ao3k(const char *const *placements);
void check_kalao(const char *const *placements);

/* Raw uint16 pixels to a mirror, closed, with a new matrix and a new gain on the way. */
void check_whole_chain(const char *placement, size_t side, size_t modes, size_t actuators);

/* y = W·x in float64, where W[r, c] is matrix[r·row_stride + c·column_stride]. */
void multiply_exactly(const float *matrix, size_t rows, size_t columns, size_t row_stride,
                      size_t column_stride, const double *x, double *y);
/* Uniform in [low, high). The memory from these two functions lasts until the program ends. */
float *random_floats(size_t count, double low, double high, unsigned seed);
double *as_doubles(const float *values, size_t count);

#endif
