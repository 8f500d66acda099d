#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/sim/optics.h"

/* The wavefront's grid is finer than the mirror's, so the mirror can never correct all of it. */
enum { POINTS_PER_PITCH = 2 };

static const double COUPLING = 0.3; /* of an actuator's stroke, at its neighbour */
static const double SPOT_FWHM = 2;  /* pixels */
static const double FWHM_SIGMAS = 2.3548200450309493;

struct hartmann {
    struct optics optics;
    size_t across, pixels;
    float *influence; /* along one axis: [actuator][point] */
    float *half_done; /* the surface after the pass along x: [actuator row][point] */
    float *profiles;  /* of one spot, along x and then y */
};

/* The influence function is a Gaussian, so the surface takes one pass along each axis. */
static void add_surface(struct optics *optics, const float *command, float *wavefront)
{
    struct hartmann *sensor = (struct hartmann *)optics;
    size_t actuators = sensor->across + 1, width = optics->pupil.width;
    memset(sensor->half_done, 0, actuators * width * sizeof(float));
    for (size_t row = 0; row < actuators; row++) {
        float *line = sensor->half_done + row * width;
        for (size_t column = 0; column < actuators; column++)
            for (size_t x = 0; x < width; x++)
                line[x] +=
                    command[row * actuators + column] * sensor->influence[column * width + x];
        for (size_t y = 0; y < width; y++)
            for (size_t x = 0; x < width; x++)
                wavefront[y * width + x] += line[x] * sensor->influence[row * width + y];
    }
}

/* The mean rise from one edge of a subaperture to the opposite one, by the trapezoid rule. */
static double rise(const float *corner, size_t across_stride, size_t along_stride)
{
    double sum = 0;
    for (size_t i = 0; i <= POINTS_PER_PITCH; i++) {
        const float *start = corner + i * along_stride;
        sum +=
            (start[POINTS_PER_PITCH * across_stride] - start[0]) * (i % POINTS_PER_PITCH ? 1 : 0.5);
    }
    return sum / POINTS_PER_PITCH;
}

/* The share of a Gaussian spot that falls on each pixel of a line. */
static void spot_profile(double shift, size_t pixels, float *profile)
{
    double scale = FWHM_SIGMAS / (SPOT_FWHM * M_SQRT2), centre = (double)pixels / 2 + shift;
    double below = erf(-centre * scale);
    for (size_t i = 0; i < pixels; i++) {
        double above = erf(((double)i + 1 - centre) * scale);
        profile[i] = (float)((above - below) / 2);
        below = above;
    }
}

static void draw_spot(struct hartmann *sensor, const float *corner, float *window)
{
    size_t pixels = sensor->pixels, width = sensor->optics.pupil.width;
    float *along_x = sensor->profiles, *along_y = along_x + pixels;
    spot_profile(rise(corner, 1, width), pixels, along_x);
    spot_profile(rise(corner, width, 1), pixels, along_y);
    for (size_t y = 0; y < pixels; y++)
        for (size_t x = 0; x < pixels; x++)
            window[y * sensor->optics.frame_size[0] + x] = along_x[x] * along_y[y];
}

static void image(struct optics *optics, const float *wavefront, float *frame)
{
    struct hartmann *sensor = (struct hartmann *)optics;
    size_t side = optics->frame_size[0];
    memset(frame, 0, side * side * sizeof(float));
    for (size_t y = 0; y < sensor->across; y++)
        for (size_t x = 0; x < sensor->across; x++)
            if (hartmann_is_lit(sensor->across, x, y))
                draw_spot(sensor, wavefront + (y * optics->pupil.width + x) * POINTS_PER_PITCH,
                          frame + (y * side + x) * sensor->pixels);
}

static void destroy(struct optics *optics)
{
    struct hartmann *sensor = (struct hartmann *)optics;
    free(sensor->influence);
    free(sensor->half_done);
    free(sensor->profiles);
    free(optics->pupil.inside);
    free(sensor);
}

bool hartmann_is_lit(size_t across, size_t x, size_t y)
{
    double radius = (double)across / 2;
    return hypot((double)x + 0.5 - radius, (double)y + 0.5 - radius) <= radius;
}

static void lay_out(struct hartmann *sensor)
{
    struct pupil *pupil = &sensor->optics.pupil;
    double radius = (double)(pupil->width - 1) / 2;
    for (size_t y = 0; y < pupil->width; y++)
        for (size_t x = 0; x < pupil->width; x++)
            pupil->inside[y * pupil->width + x] =
                hypot((double)x - radius, (double)y - radius) <= radius;
    for (size_t actuator = 0; actuator <= sensor->across; actuator++) {
        for (size_t x = 0; x < pupil->width; x++) {
            double distance = (double)x / POINTS_PER_PITCH - (double)actuator;
            /* The Gaussian's far tails are cut off, since they would be denormal, and slow. */
            sensor->influence[actuator * pupil->width + x] =
                fabs(distance) < 4 ? (float)pow(COUPLING, distance * distance) : 0;
        }
    }
}

struct optics *hartmann_optics_create(size_t across, size_t pixels, struct error *err)
{
    struct hartmann *sensor = calloc(1, sizeof *sensor);
    if (!sensor) {
        fail_memory(err);
        return NULL;
    }
    size_t width = across * POINTS_PER_PITCH + 1;
    *sensor = (struct hartmann){
        .optics = {.frame_size = {across * pixels, across * pixels},
                   .mirror_size = {across + 1, across + 1},
                   .pupil = {width, width * width, calloc(width * width, sizeof(bool))},
                   .blind_to_piston = true,
                   .add_surface = add_surface,
                   .image = image,
                   .destroy = destroy},
        .across = across,
        .pixels = pixels,
        .influence = calloc((across + 1) * width, sizeof(float)),
        .half_done = calloc((across + 1) * width, sizeof(float)),
        .profiles = calloc(2 * pixels, sizeof(float)),
    };
    if (!sensor->optics.pupil.inside || !sensor->influence || !sensor->half_done ||
        !sensor->profiles) {
        destroy(&sensor->optics);
        fail_memory(err);
        return NULL;
    }
    lay_out(sensor);
    return &sensor->optics;
}
