/*
 * A geometry file: where the telescope's layers of air, stars, sensors, mirrors and targets are.
 * The units are the file's: metres, arcseconds on the sky, and degrees of rotation.
 */
#ifndef TOOLS_TOMOGRAPHY_GEOMETRY_H
#define TOOLS_TOMOGRAPHY_GEOMETRY_H

#include <stdio.h>

#include "lib/settings/settings.h"

enum { LAYERS_MAX = 64, TARGETS_MAX = 64, GEOMETRY_NAME_SIZE = 48 };

#define RADIANS_PER_ARCSECOND 4.84813681109536e-6

/* Every group of the file begins with this. */
struct geometry_group {
    char path[GEOMETRY_NAME_SIZE]; /* such as "sensors.lgs1" */
    const char *name;              /* the end of the path */
    int line;
};

/* How the grid of a sensor or a mirror lies in the pupil. */
struct grid_placement {
    double pitch, rotation;
    struct per_mode shift;
    bool flip;
};

struct geometry_telescope {
    struct geometry_group group;
    double diameter, obstruction, zenith_angle;
};

struct geometry_atmosphere {
    struct geometry_group group;
    double r0, outer_scale;
    struct per_mode heights, strengths; /* lists of equal length */
};

enum slope_layout { SLOPES_XXYY, SLOPES_XYXY };

struct geometry_sensor {
    struct geometry_group group;
    struct per_mode direction;
    double height; /* INFINITY for a natural star */
    long grid;
    char *valid;
    struct grid_placement placement;
    enum slope_layout order;
    double pixel, noise;
    struct per_mode launch;
    double thickness, spot;
};

struct geometry_mirror {
    struct geometry_group group;
    char *modes;
    long grid;
    bool tilt;
    double height, coupling, influence_pixel;
    char *influence;
    struct grid_placement placement;
};

struct geometry_target {
    struct geometry_group group;
    struct per_mode direction;
    double weight;
};

struct geometry {
    const char *path;
    struct geometry_telescope telescope;
    struct geometry_atmosphere atmosphere;
    size_t sensor_count, mirror_count, target_count;
    struct geometry_sensor sensors[SENSORS_MAX];
    struct geometry_mirror mirrors[MIRRORS_MAX];
    struct geometry_target targets[TARGETS_MAX];
};

/* Reads and checks the file, whose path must last. Opens none of the arrays that it names. */
struct geometry *geometry_load(const char *path, struct error *err);
/* Takes NULL. */
void geometry_free(struct geometry *geometry);

/* Puts the file, the line and the group before the message in `err`, and returns -1. */
int geometry_blame(const struct geometry *geometry, const struct geometry_group *group,
                   struct error *err);

struct xy {
    double x, y;
};

/* For `direction`, `shift` and `launch`. */
static inline struct xy xy_of(const struct per_mode *pair)
{
    return pair->list ? (struct xy){pair->list[0], pair->list[1]} : (struct xy){0, 0};
}

/* Prints a table of the keys of each group, in Markdown. */
void geometry_print_keys(FILE *out);

#endif
