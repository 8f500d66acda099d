/* What every way of inverting must get right, on any device. */
#ifndef TESTS_SUPPORT_INVERSE_H
#define TESTS_SUPPORT_INVERSE_H

#include "tools/inverse/inverter.h"

/* Normal values in float64. */
struct array random_array(struct shape shape, uint64_t seed);
/* A float64 matrix of that rank, with singular values falling evenly in log from 1 to `weakest`. */
struct array matrix_with_spectrum(size_t rows, size_t columns, size_t rank, double weakest);

struct array must_load(const char *location);
void must_save(const struct array *array, const char *location, enum element_type type);
void save_and_free(struct array array, const char *location, enum element_type type);
/* ‖array − reference‖₂ / ‖reference‖₂, for float64 arrays of one size. */
double array_error(const struct array *array, const struct array *reference);

/* The stored inverse by a direct SVD of all of `a`, with nothing of tools/inverse in it. */
struct array reference_inverse(const struct array *a, const struct inverse_settings *settings);

/* Each of these checks takes the method, the device and the precision from `settings`. */
void check_inverse_shapes(struct inverse_settings settings, double tolerance);
void check_inverse_options(struct inverse_settings settings);
void check_inverse_instruments(struct inverse_settings settings);
/* Checks the automatic choice of method, at a cutoff that `eigen` cannot resolve. */
void check_inverse_small_cutoff(struct device_id device);

#endif
