/*
 * A small instrument for `aortc tomography`, in a scratch_test: three lasers and a star on 6 × 6
 * subapertures, with a mirror of 7 × 7 Gaussian actuators on the ground and another at 6 km.
 */
#ifndef TESTS_SUPPORT_TOMOGRAPHY_BENCH_H
#define TESTS_SUPPORT_TOMOGRAPHY_BENCH_H

#include "tests/support/process.h"

/* µm of wavefront for a command of 1. */
#define GROUND_SCALE (-0.8)
#define HIGH_SCALE 2.5

/* Writes response.fits, from the pokes' gradients. The second laser is turned by 90°. */
void save_bench_response(void);
/* Writes geometry.cfg, with the first `old` in it replaced by `fresh`. Both may be empty. */
void write_bench_geometry(const char *old, const char *fresh);

#define run_tomography(...) run_aortc("tomography", "geometry.cfg", "response.fits", __VA_ARGS__)

#endif
