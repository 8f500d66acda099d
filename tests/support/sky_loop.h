/*
 * A pipeline in a noisy closed loop with a delay of 2 frames, at a few microseconds a frame. Its
 * frames are the modes: cosines of rms 1 on a 10×10 mirror with a range of ±1. For a scratch_test.
 */
#ifndef TESTS_SUPPORT_SKY_LOOP_H
#define TESTS_SUPPORT_SKY_LOOP_H

#include "lib/util/random.h"
#include "tests/support/bare_pipeline.h"

enum { SKY_MODES = 64, SKY_SIDE = 10, SKY_ACTUATORS = SKY_SIDE * SKY_SIDE };

struct sky_loop {
    struct pipeline *pipeline;
    bool projects; /* else the command is the mirror, and has no limit */
    struct random random;

    /* The test may change these between frames. */
    double seeing;      /* the turbulence's rms over the mirror */
    double noise;       /* the rms that the sensor adds, over all modes */
    double tilt, shake; /* on mode 0: a steady offset, and the amplitude of a vibration */
    double cycles;      /* of the vibration, in each frame */
    double full_scale;  /* the largest rms that the sensor can report, or 0 if it is linear */
    float response[SKY_MODES]; /* the sensor's gain for each mode */

    /* Of the last frame. */
    float frame[SKY_MODES];
    float mirror[SKY_ACTUATORS]; /* the modes themselves, without `projects` */
    double residual;             /* rms */
    size_t clipped;

    uint64_t frames;
    float air[SKY_MODES], late[SKY_MODES];
    float seen[SKY_ACTUATORS][SKY_MODES]; /* what each actuator does to the modes */
};

/*
 * The loop is open, with a seeing of 0.1. `control` has that group's keys, and `project` any more
 * of that group's, or is NULL for a loop without one.
 */
struct sky_loop *sky_loop_create(uint64_t seed, const char *control, const char *project);
void sky_loop_free(struct sky_loop *loop);
void sky_loop_change(struct sky_loop *loop, const char *control);
/* Moves the mirror sideways by so many pitches, and turns it by so many radians. */
void sky_loop_misregister(struct sky_loop *loop, double shift, double angle);

/* Opens, zeroes, runs so many frames and closes, as an operator would. */
void sky_loop_close(struct sky_loop *loop, size_t open_frames);
/* Makes the next frame, which the test may spoil before sky_loop_send. */
void sky_loop_expose(struct sky_loop *loop);
enum verdict sky_loop_send(struct sky_loop *loop);
/* Runs so many frames, unless a closed loop opens first. Returns how many were held. */
size_t sky_loop_run(struct sky_loop *loop, size_t frames);

struct pipeline_readings sky_loop_readings(const struct sky_loop *loop);

#endif
