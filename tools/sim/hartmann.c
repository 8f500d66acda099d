#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tools/sim/optics.h"

/* The wavefront's grid is finer than the mirror's, so the mirror can never correct all of it. */
enum { POINTS_PER_PITCH = 2 };
/* An actuator moves the points this near. A Gaussian's far tails would be denormal, and slow. */
enum { REACH = 4 * POINTS_PER_PITCH - 1 };

static const double COUPLING = 0.3; /* of an actuator's stroke, at its neighbour */
static const double SPOT_FWHM = 2;  /* pixels */
static const double FWHM_SIGMAS = 2.3548200450309493;

struct hartmann {
    struct optics optics;
    size_t across, pixels;
    float *influence; /* along one axis: [actuator][point] */
    float *half_done; /* the surface after the pass along x: [actuator row][point] */
    float *profiles;  /* for each row of subapertures: of one spot, along x and then y */
    /* The image under way. */
    const float *wavefront;
    float *frame;
};

static size_t first_moved(size_t actuator)
{
    return max_size(actuator * POINTS_PER_PITCH, REACH) - REACH;
}

static size_t end_moved(size_t actuator, size_t width)
{
    return min_size(actuator * POINTS_PER_PITCH + REACH + 1, width);
}

typedef float four_floats __attribute__((vector_size(16), aligned(4), may_alias));

static void add_scaled(float *sum, const float *line, float factor, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        *(four_floats *)(sum + i) += factor * *(const four_floats *)(line + i);
    for (; i < count; i++)
        sum[i] += factor * line[i];
}

/* The influence function is a Gaussian, so the surface takes one pass along each axis. */
static void add_surface(struct optics *optics, const float *command, float *wavefront)
{
    struct hartmann *sensor = (struct hartmann *)optics;
    size_t actuators = sensor->across + 1, width = optics->pupil.width;
    memset(sensor->half_done, 0, actuators * width * sizeof(float));
    for (size_t row = 0; row < actuators; row++) {
        float *line = sensor->half_done + row * width;
        for (size_t column = 0; column < actuators; column++) {
            size_t first = first_moved(column);
            add_scaled(line + first, sensor->influence + column * width + first,
                       command[row * actuators + column], end_moved(column, width) - first);
        }
        for (size_t y = first_moved(row); y < end_moved(row, width); y++)
            add_scaled(wavefront + y * width, line, sensor->influence[row * width + y], width);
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

static void draw_spot(const struct hartmann *sensor, const float *corner, float *profiles,
                      float *window)
{
    size_t pixels = sensor->pixels, width = sensor->optics.pupil.width;
    float *along_x = profiles, *along_y = along_x + pixels;
    spot_profile(rise(corner, 1, width), pixels, along_x);
    spot_profile(rise(corner, width, 1), pixels, along_y);
    for (size_t y = 0; y < pixels; y++)
        add_scaled(window + y * sensor->optics.frame_size[0], along_x, along_y[y], pixels);
}

static size_t profiles_stride(size_t pixels)
{
    return round_up(2 * pixels, 2 * CACHE_LINE / sizeof(float));
}

static void draw_row(void *context, size_t y, size_t member)
{
    (void)member;
    const struct hartmann *sensor = context;
    size_t pixels = sensor->pixels, side = sensor->optics.frame_size[0];
    const float *corners = sensor->wavefront + y * POINTS_PER_PITCH * sensor->optics.pupil.width;
    float *windows = sensor->frame + y * pixels * side;
    memset(windows, 0, pixels * side * sizeof(float));
    for (size_t x = 0; x < sensor->across; x++)
        if (hartmann_is_lit(sensor->across, x, y))
            draw_spot(sensor, corners + x * POINTS_PER_PITCH,
                      sensor->profiles + y * profiles_stride(pixels), windows + x * pixels);
}

static void image(struct optics *optics, const float *wavefront, float *frame)
{
    struct hartmann *sensor = (struct hartmann *)optics;
    sensor->wavefront = wavefront;
    sensor->frame = frame;
    team_run(optics->team, sensor->across, draw_row, sensor);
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
    double dx = (double)x + 0.5 - radius, dy = (double)y + 0.5 - radius;
    return dx * dx + dy * dy <= radius * radius;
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
        for (size_t x = first_moved(actuator); x < end_moved(actuator, pupil->width); x++) {
            double distance = (double)x / POINTS_PER_PITCH - (double)actuator;
            sensor->influence[actuator * pupil->width + x] =
                (float)pow(COUPLING, distance * distance);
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
                   .image_us = 0.03 * (double)(across * across * pixels),
                   .add_surface = add_surface,
                   .image = image,
                   .destroy = destroy},
        .across = across,
        .pixels = pixels,
        .influence = calloc((across + 1) * width, sizeof(float)),
        .half_done = calloc((across + 1) * width, sizeof(float)),
        .profiles = buffer_alloc(across * profiles_stride(pixels), sizeof(float)),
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
