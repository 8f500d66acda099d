/* A pipeline whose frames are its modes, closed through a delay in float64. For a scratch_test. */
#ifndef TESTS_SUPPORT_MODAL_LOOP_H
#define TESTS_SUPPORT_MODAL_LOOP_H

#include "tests/support/bare_pipeline.h"

enum { MODAL_LOOP_MODES_MAX = 96, MODAL_LOOP_DEPTH = 8 };

struct modal_loop {
    struct pipeline *pipeline;
    size_t modes;
    double delay;
    double sensor_gain[MODAL_LOOP_MODES_MAX];
    /* The test sets these for the next frame, and modal_loop_step clears them. */
    double disturbance[MODAL_LOOP_MODES_MAX], noise[MODAL_LOOP_MODES_MAX];
    /* Of the last frame. */
    double residual[MODAL_LOOP_MODES_MAX];
    float gains[MODAL_LOOP_MODES_MAX];
    float mirror[MODAL_LOOP_DEPTH][MODAL_LOOP_MODES_MAX]; /* newest first */
};

/*
 * Opens a pipeline and closes its loop, with a sensor gain of 1. `control` has that group's keys,
 * except `delay`. Unless `project` is NULL, the loop has a mirror with an actuator for each mode,
 * and `project` gives that mirror's limits.
 */
struct modal_loop *modal_loop_open(size_t modes, double delay, const char *control,
                                   const char *project);
void modal_loop_change(struct modal_loop *loop, const char *control, const char *project);
enum verdict modal_loop_step(struct modal_loop *loop);
/* Goes on in a new pipeline with the same settings, from the saved state of the present one. */
void modal_loop_restore(struct modal_loop *loop, const char *control, const char *project);
void modal_loop_close(struct modal_loop *loop);

#endif
