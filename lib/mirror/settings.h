/* A mirror's settings: the group `project`, or one of `mirrors`. */
#ifndef LIB_MIRROR_SETTINGS_H
#define LIB_MIRROR_SETTINGS_H

#include "lib/mirror/gate.h"
#include "lib/part/multiply.h"
#include "lib/settings/per_mode.h"

/* The name of the group in a loop with one mirror. */
#define MIRROR_GROUP "project"

struct project_settings {
    struct multiply_settings multiply;
    struct per_mode min, max;        /* for each actuator; ∓INFINITY when unset */
    double max_step, max_difference; /* INFINITY when unset */
    char *actuators;                 /* array */
    long row_length;                 /* 0 when unset */
    char *inverse;                   /* array */
    long first_mode;
    char *channels; /* names */
    struct {
        long frames; /* 0 unless the mirror is slow */
        double gain;
    } offload;
    char *output;
};

extern const struct option mirror_options[];

/* The group's `check`. */
int mirror_settings_check(const void *values, const char *path, bool controlled, struct error *err);
int mirror_fail_without_range(const char *path, struct error *err);

/*
 * Lays out the actuators of limits->shape as the settings say. `places` is the plain mask that
 * `actuators` names, or is empty; `limits` may point into it afterwards.
 */
int mirror_find_neighbours(const struct project_settings *settings, const char *name,
                           const struct array *places, struct gate_limits *limits,
                           struct error *err);

static inline bool mirror_is_slow(const struct project_settings *settings)
{
    return settings->offload.frames > 0;
}

#endif
