/* The controller of the `control` group: its settings, made into a control law (control_law.h). */
#ifndef LIB_CONTROL_INTEGRATOR_H
#define LIB_CONTROL_INTEGRATOR_H

#include "lib/control/controller.h"
#include "lib/settings/per_mode.h"

struct control_settings {
    struct loop_policy policy;
    double loop_gain, loop_mult, loop_limit;
    struct per_mode gain, setpoint;
    struct per_mode leak, mult;      /* if per_mode_is_set(&mult), it stands for 1 − leak */
    struct per_mode limit, max_step; /* INFINITY: none */
    double delay;                    /* frames; set whenever another setting needs it */
    struct per_mode sensor_gain;
    bool auto_gain;
    struct per_mode max_gain;
    char *gain_output;
    char *filter; /* array */
    char *open_loop_output;
    char *predictor; /* array */
    struct per_mode predictor_mix;
    bool predictor_guard;
    struct per_mode dither;
    char *modal_response; /* array */
    struct device_list devices;
    char *output;
};

extern const struct controller_type integrator_controller;

/* These two take a controller of any kind. */

/* Any thread: whether control.dither is above 0 for a mode in use. */
bool integrator_dithers(const struct controller *controller);

/* For the loop's thread, of the last step. */
struct integrator_view {
    const float *command; /* as controller_command gives it, but without the dither */
    bool dithers;
    bool cut;         /* by a limit or a mirror's gate */
    bool fallen_back; /* control.predictor_guard has taken the predictor out */
};
struct integrator_view integrator_view(const struct controller *controller);

#endif
