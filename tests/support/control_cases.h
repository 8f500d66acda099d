/*
 * The real daemon in a closed loop, while its predictor and modal response come, go and change. Its
 * commands must be those of the same loop in float64, and its recording must replay on the CPU bit
 * for bit. For a scratch_test.
 */
#ifndef TESTS_SUPPORT_CONTROL_CASES_H
#define TESTS_SUPPORT_CONTROL_CASES_H

struct control_case {
    const char *reconstruct, *control; /* their lists of devices, as in a settings file */
    double delay;
    const char *fault; /* a file that breaks a made-up card halfway, or NULL */
};

void check_control_on_devices(struct control_case how);

#endif
