/* Two loops in one real daemon, for the checks that hold on made-up cards and on real ones. */
#ifndef TESTS_SUPPORT_SEVERAL_LOOPS_H
#define TESTS_SUPPORT_SEVERAL_LOOPS_H

#include "tests/support/daemon.h"
#include "tests/support/split_cases.h"

/* The loop reads NAME_wfs and NAME.fits, and writes NAME_modes. */
struct test_loop {
    struct daemon daemon;
    struct problem problem;
    struct port camera, modes;
};

/* Writes the loop's settings and matrix. `more` is further settings of `reconstruct`. */
struct test_loop test_loop_write(const char *name, size_t columns, size_t rows, const char *more);
/* Makes the camera's stream, or makes it anew. */
void test_loop_add_camera(struct test_loop *loop);
/* Returns once both loops are ready. */
void test_loops_start(struct test_loop *a, struct test_loop *b);
void test_loops_stop(struct test_loop *a, struct test_loop *b);
/* Sends one frame, and checks the modes against float64. */
void test_loop_check_frame(struct test_loop *loop);
/* Does the same, and checks that the loop's status shows no fault and no change of settings. */
void test_loop_check_undisturbed(struct test_loop *loop);

void check_reloads_and_cameras_stay_apart(void);
/* One loop is built again to fit its camera, while the other loop's kernel keeps running. */
void check_rebuilding_beside_a_running_loop(void);
/* One loop also has cuda:1, which the file `fault` breaks. */
void check_planning_again_beside_a_running_loop(const char *fault);

#endif
