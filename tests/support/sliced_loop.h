/* Frames in slices through the real daemon, on any devices. For a scratch_test. */
#ifndef TESTS_SUPPORT_SLICED_LOOP_H
#define TESTS_SUPPORT_SLICED_LOOP_H

/* `multiply` is the part of the reconstruct group that names the devices and the engine. */

/*
 * Compares a loop that takes slices with a loop that takes whole frames, for each kind of sensor
 * and of slice map. The sliced loop's recording must replay exactly.
 */
void expect_slices_to_equal_whole_frames(const char *multiply);
/* Frames that are abandoned, not finite or slow to come, of one sensor and of two. */
void expect_broken_slices_to_publish_nothing(const char *multiply);

#endif
