#include "tools/sim/pupil.h"

#include <math.h>

size_t pupil_points(const struct pupil *pupil)
{
    size_t points = 0;
    for (size_t i = 0; i < pupil->count; i++)
        points += pupil->inside[i];
    return points;
}

/* Of a·b, or of a alone if b is NULL. There are several sums only so that the additions overlap. */
static inline double mean_inside(const struct pupil *pupil, const float *a, const float *b)
{
    double sums[4] = {0};
    size_t points = 0;
    for (size_t i = 0; i < pupil->count; i++) {
        if (pupil->inside[i])
            sums[points++ % 4] += b ? (double)a[i] * b[i] : a[i];
    }
    return (sums[0] + sums[1] + sums[2] + sums[3]) / (double)points;
}

double pupil_mean_product(const struct pupil *pupil, const float *a, const float *b)
{
    return mean_inside(pupil, a, b);
}

void pupil_remove_piston(const struct pupil *pupil, float *wavefront)
{
    float piston = (float)mean_inside(pupil, wavefront, NULL);
    for (size_t i = 0; i < pupil->count; i++)
        wavefront[i] -= piston;
}

void pupil_tilt(const struct pupil *pupil, float *wavefront)
{
    for (size_t i = 0; i < pupil->count; i++)
        wavefront[i] = (float)(i % pupil->width);
    pupil_remove_piston(pupil, wavefront);
    double rms = sqrt(pupil_mean_product(pupil, wavefront, wavefront));
    for (size_t i = 0; i < pupil->count; i++)
        wavefront[i] = rms > 0 ? (float)(wavefront[i] / rms) : 1;
}
