#include "tools/sim/coarse_mirror.h"

#include <math.h>
#include <stdlib.h>

static const double COUPLING = 0.3; /* of an actuator's stroke, at its neighbour */

struct coarse_mirror {
    size_t across, width, points;
    float profiles[]; /* each actuator's influence along one axis; for tip-tilt, one ramp */
};

struct shape coarse_mirror_shape(size_t across)
{
    return across == MIRROR_TIP_TILT ? shape_2d(2, 1) : shape_2d(across, across);
}

struct coarse_mirror *coarse_mirror_create(const struct pupil *pupil, size_t across)
{
    size_t width = pupil->width, profiles = across == MIRROR_TIP_TILT ? 1 : across;
    struct coarse_mirror *mirror = calloc(1, sizeof *mirror + profiles * width * sizeof(float));
    if (!mirror)
        return NULL;
    *mirror = (struct coarse_mirror){across, width, pupil->count};
    for (size_t i = 0; i < profiles * width; i++) {
        size_t actuator = i / width;
        double place = width > 1 ? (double)(i % width) / (double)(width - 1) : 0.5;
        double distance = place * (double)(profiles - 1) - (double)actuator;
        /*
         * The Gaussian's far tails are cut off, since they would be denormal numbers, which are
         * slow.
         */
        double bump = fabs(distance) < 4 ? pow(COUPLING, distance * distance) : 0;
        mirror->profiles[i] = (float)(across == MIRROR_TIP_TILT ? 2 * place - 1 : bump);
    }
    return mirror;
}

void coarse_mirror_destroy(struct coarse_mirror *mirror)
{
    free(mirror);
}

static float height(const struct coarse_mirror *mirror, const float *command, size_t x, size_t y)
{
    const float *profiles = mirror->profiles;
    if (mirror->across == MIRROR_TIP_TILT)
        return command[0] * profiles[x] + command[1] * profiles[y];
    float sum = 0;
    for (size_t row = 0; row < mirror->across; row++) {
        float along_y = profiles[row * mirror->width + y];
        for (size_t column = 0; along_y != 0 && column < mirror->across; column++)
            sum += command[row * mirror->across + column] * along_y *
                   profiles[column * mirror->width + x];
    }
    return sum;
}

void coarse_mirror_add_surface(const struct coarse_mirror *mirror, const float *command,
                               float *wavefront)
{
    for (size_t i = 0; i < mirror->points; i++)
        wavefront[i] += height(mirror, command, i % mirror->width, i / mirror->width);
}
