/* Everything between a command and the next frame: delay, disturbances, optics and detector. */
#ifndef TOOLS_SIM_PLANT_H
#define TOOLS_SIM_PLANT_H

#include <stdint.h>

#include "tools/sim/coarse_mirror.h"
#include "tools/sim/optics.h"
#include "tools/sim/turbulence.h"

enum { PLANT_MAX_SINES = 32, PLANT_MAX_CAMERAS = 32, PLANT_MAX_MIRRORS = 16 };

/* A tilt that swings to and fro. */
struct sine {
    double hertz;
    double amplitude; /* the tilt's rms over the pupil, at the peak */
};

struct plant_settings {
    double rate;  /* frames per simulated second */
    double delay; /* frames, at least 1, as `control.delay` counts them */
    struct weather weather;
    struct sine sines[PLANT_MAX_SINES];
    size_t sine_count;
    double flux, bias; /* frame = bias + flux·image + noise */
    double read_noise; /* rms */
    bool photon_noise; /* adds a variance of flux·image */
    uint64_t seed;

    /*
     * Cameras and mirrors beyond the one of each that the optics have. Every camera sees the same
     * wavefront, with its own noise. Camera k, counted from 0, has its image reversed in x if k is
     * odd, and in y if k/2 is odd.
     */
    size_t more_cameras, more_mirrors;
    size_t mirror_across[PLANT_MAX_MIRRORS - 1]; /* as coarse_mirror_create() takes it */
};

/* The wavefront behind one frame, which no sensor could give. */
struct truth {
    double disturbance, residual;           /* rms over the pupil, before and after the mirror */
    double disturbance_tilt, residual_tilt; /* their parts along the sines' shape */
};

/* One thread at a time. */
struct plant;

/*
 * `optics` must outlive the plant. The mirrors start at rest in `command`. Here and below, a
 * command is that of each mirror in turn, and a frame that of each camera.
 */
struct plant *plant_create(struct optics *optics, const struct plant_settings *settings,
                           const float *command, struct error *err);
void plant_destroy(struct plant *plant);

/* About how long one thread takes for a frame. */
double plant_frame_us(const struct optics *optics, const struct plant_settings *settings);

/*
 * Makes frame number `time`, given the command that was made from the frame before. The frame
 * depends only on the seed, `time` and the commands so far.
 */
struct truth plant_make_frame(struct plant *plant, uint64_t time, const float *command,
                              float *frame);

#endif
