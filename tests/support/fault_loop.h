/* A daemon named "ao" with every stage from 6 pixels to 4 actuators, for tests that harm it. */
#ifndef TESTS_SUPPORT_FAULT_LOOP_H
#define TESTS_SUPPORT_FAULT_LOOP_H

#include "tests/support/daemon.h"

enum { FAULT_PIXELS = 6, FAULT_MODES = 3, FAULT_ACTUATORS = 4 };

/* Keys to add to each group, and whole groups. Each may be NULL. */
struct fault_extras {
    const char *input, *control, *groups;
};

/* Its streams are "wfs", "modes", "command" and "dm". The input times out after 1000 s. */
struct fault_loop {
    struct daemon daemon;
    struct port camera, modes, command, mirror;
};

extern const float good_frame[FAULT_PIXELS];

/* Returns the loop's settings, and writes the arrays that they name. */
const char *fault_settings(struct fault_extras extras);
struct fault_loop fault_loop_start(struct fault_extras extras);
/* Starts the loop, closes it, and sends one frame through to the mirror. */
struct fault_loop fault_loop_closed(struct fault_extras extras);

/* Re-creates the camera's stream in its first shape, and sends frames until there is an answer. */
void fault_loop_new_camera(struct fault_loop *loop);
/* Sends good_frame and checks the modes against float64. The loop must have no `calibrate`. */
void expect_modes(struct fault_loop *loop);
/*
 * Does the same, and checks the mirror. With `driving` it must get the map of the command, and
 * without, it must not be written.
 */
void expect_driving(struct fault_loop *loop, bool driving);

#endif
