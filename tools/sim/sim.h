/* Runs a simulated plant as streams: one for each camera and each mirror. */
#ifndef TOOLS_SIM_SIM_H
#define TOOLS_SIM_SIM_H

#include "tools/sim/pacer.h"
#include "tools/sim/plant.h"
#include "tools/sim/wire.h"

struct sim_settings {
    /* As many as `plant` has. */
    char cameras[PLANT_MAX_CAMERAS][STREAM_NAME_MAX + 1];
    char mirrors[PLANT_MAX_MIRRORS][STREAM_NAME_MAX + 1];
    const char *truth; /* a stream for each frame's disturbance and residual, or NULL */
    enum element_type camera_type;
    struct plant_settings plant;
    struct pacing pacing;
    struct wire_settings wire;
    uint64_t frames; /* 0: until interrupt_requested() */
    uint64_t settle; /* frames at the start that the report leaves out */
    bool await_loop; /* repeats frame 0 until a command made from it reaches the mirror */
};

/* Averages are NaN if no frame came after settling. */
struct sim_report {
    uint64_t frames;
    uint64_t answered; /* frames whose command was on the mirror before the next was made */
    double seconds;
    double disturbance, residual;      /* rms */
    double rejection[PLANT_MAX_SINES]; /* at each sine: residual over disturbance, in amplitude */
};

/* Fails if a mirror is given a command that is not finite, or if a stream is replaced. */
int sim_run(struct optics *optics, const struct sim_settings *settings, struct sim_report *report,
            struct error *err);

#endif
