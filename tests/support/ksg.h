/* Checks of mutual information that every device must pass. `device` is as a user names it. */
#ifndef TESTS_SUPPORT_KSG_H
#define TESTS_SUPPORT_KSG_H

#include "tools/mi/mi.h"

/* Algorithm 1, k = 4, normalised, no noise. */
struct mi_options ksg_options(const char *device);
/*
 * Seeded series of X and Y that depend on each other. Unless `levels` is 0, the values are rounded
 * to multiples of 1/levels, so that many distances are equal.
 */
struct mi_series ksg_series(size_t samples, size_t x_count, size_t y_count, double levels);
struct mi_result ksg_estimate(const struct mi_series *series, const struct mi_options *options,
                              size_t lag);

/* Compares with a search of all pairs, for various sizes, dimensions, ties, windows and shifts. */
void ksg_check_all_pairs(const char *device);

/*
 * These compare with what JIDT 1.6.1 gives for the files in the test data's ksg folder, and skip if
 * that folder is absent.
 */
void ksg_check_reference_estimates(const char *device);
void ksg_check_reference_lags(const char *device);
void ksg_check_reference_surrogates(const char *device);

#endif
