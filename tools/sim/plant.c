#include "tools/sim/plant.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/util/random.h"

/* Noise is drawn from a table, since a logarithm for each pixel would set the frame rate. */
enum { NORMAL_BITS = 16, NORMAL_COUNT = 1 << NORMAL_BITS };

struct plant {
    struct optics *optics;
    struct plant_settings settings;
    struct turbulence *turbulence;
    struct coarse_mirror *mirrors[PLANT_MAX_MIRRORS - 1];
    size_t actuators; /* of all the mirrors */
    float *history;   /* a ring of `depth` commands, the newest at `newest` */
    size_t depth, newest;
    float *acting, *wavefront, *tilt, *image;
    float normals[NORMAL_COUNT];
};

static void fill_normals(float *normals, uint64_t seed)
{
    struct random random = {~seed};
    double power = 0;
    for (size_t i = 0; i < NORMAL_COUNT; i += 2) {
        normals[i] = (float)random_normal(&random);
        normals[i + 1] = -normals[i];
        power += 2.0 * normals[i] * normals[i];
    }
    for (size_t i = 0; i < NORMAL_COUNT; i++)
        normals[i] /= (float)sqrt(power / NORMAL_COUNT);
}

static bool allocate(struct plant *plant)
{
    const struct pupil *pupil = &plant->optics->pupil;
    const struct plant_settings *settings = &plant->settings;
    plant->history = buffer_alloc(plant->depth, plant->actuators * sizeof(float));
    plant->acting = buffer_alloc(plant->actuators, sizeof(float));
    plant->wavefront = buffer_alloc(pupil->count, sizeof(float));
    plant->tilt = buffer_alloc(pupil->count, sizeof(float));
    plant->image =
        buffer_alloc(plant->optics->frame_size[0], plant->optics->frame_size[1] * sizeof(float));
    for (size_t i = 0; i < settings->more_mirrors; i++) {
        plant->mirrors[i] = coarse_mirror_create(pupil, settings->mirror_across[i]);
        if (!plant->mirrors[i])
            return false;
    }
    if (settings->weather.rms > 0) {
        plant->turbulence = turbulence_create(pupil, &settings->weather, settings->seed);
        if (!plant->turbulence)
            return false;
    }
    return plant->history && plant->acting && plant->wavefront && plant->tilt && plant->image;
}

struct plant *plant_create(struct optics *optics, const struct plant_settings *settings,
                           const float *command, struct error *err)
{
    struct plant *plant = calloc(1, sizeof *plant);
    if (plant) {
        plant->optics = optics;
        plant->settings = *settings;
        plant->actuators = optics->mirror_size[0] * optics->mirror_size[1];
        for (size_t i = 0; i < settings->more_mirrors; i++)
            plant->actuators += shape_count(coarse_mirror_shape(settings->mirror_across[i]));
        plant->depth = (size_t)settings->delay + 1;
    }
    if (!plant || !allocate(plant)) {
        plant_destroy(plant);
        fail_memory(err);
        return NULL;
    }
    for (size_t i = 0; i < plant->depth; i++)
        memcpy(plant->history + i * plant->actuators, command, plant->actuators * sizeof(float));
    pupil_tilt(&optics->pupil, plant->tilt);
    fill_normals(plant->normals, settings->seed);
    return plant;
}

void plant_destroy(struct plant *plant)
{
    if (!plant)
        return;
    turbulence_destroy(plant->turbulence);
    for (size_t i = 0; i < plant->settings.more_mirrors; i++)
        coarse_mirror_destroy(plant->mirrors[i]);
    free(plant->image);
    free(plant->history);
    free(plant->acting);
    free(plant->wavefront);
    free(plant->tilt);
    free(plant);
}

/*
 * With a delay of ℓ whole frames and a fraction φ, the ring holds the commands c[t−1] back to
 * c[t−ℓ−1]. The mirror's shape is interpolated between the two oldest.
 */
static void delay_command(struct plant *plant, const float *command)
{
    size_t count = plant->actuators;
    plant->newest = (plant->newest + 1) % plant->depth;
    memcpy(plant->history + plant->newest * count, command, count * sizeof(float));
    const float *earlier = plant->history + (plant->newest + 1) % plant->depth * count;
    const float *later = plant->history + (plant->newest + 2) % plant->depth * count;
    double fraction = plant->settings.delay - floor(plant->settings.delay);
    for (size_t i = 0; i < count; i++)
        plant->acting[i] = (float)((1 - fraction) * later[i] + fraction * earlier[i]);
}

static void disturb(struct plant *plant, double seconds)
{
    size_t count = plant->optics->pupil.count;
    if (plant->turbulence)
        turbulence_wavefront(plant->turbulence, plant->optics->team, seconds, plant->wavefront);
    else
        memset(plant->wavefront, 0, count * sizeof(float));
    double swing = 0;
    for (size_t i = 0; i < plant->settings.sine_count; i++) {
        const struct sine *sine = &plant->settings.sines[i];
        swing += sine->amplitude * sin(2 * M_PI * sine->hertz * seconds);
    }
    for (size_t i = 0; i < count; i++)
        plant->wavefront[i] += (float)(swing * plant->tilt[i]);
}

static void add_surfaces(struct plant *plant)
{
    struct optics *optics = plant->optics;
    optics->add_surface(optics, plant->acting, plant->wavefront);
    const float *command = plant->acting + optics->mirror_size[0] * optics->mirror_size[1];
    for (size_t i = 0; i < plant->settings.more_mirrors; i++) {
        coarse_mirror_add_surface(plant->mirrors[i], command, plant->wavefront);
        command += shape_count(coarse_mirror_shape(plant->settings.mirror_across[i]));
    }
}

/* A multiple of the normals that one draw gives, so that each block begins with a draw. */
enum { NORMALS_A_DRAW = 64 / NORMAL_BITS, ROWS_AT_ONCE = 2 * NORMALS_A_DRAW };

struct exposure {
    const struct plant *plant;
    uint64_t time;
    float *frames;
    size_t blocks; /* of each camera */
};

static void orient(const struct plant *plant, size_t camera, size_t y, float *row)
{
    size_t width = plant->optics->frame_size[0], height = plant->optics->frame_size[1];
    const float *from = plant->image + (camera & 2 ? height - 1 - y : y) * width;
    if (camera & 1)
        for (size_t x = 0; x < width; x++)
            row[x] = from[width - 1 - x];
    else
        memcpy(row, from, width * sizeof *row);
}

static void detect(const struct plant *plant, struct random random, float *pixels, size_t count)
{
    const struct plant_settings *settings = &plant->settings;
    float flux = (float)settings->flux, bias = (float)settings->bias;
    float read_noise = (float)settings->read_noise;
    bool photon_noise = settings->photon_noise;
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        bits = i % NORMALS_A_DRAW ? bits >> NORMAL_BITS : random_bits(&random);
        float light = flux * pixels[i], noise = read_noise;
        if (photon_noise && light > 0)
            noise = sqrtf(read_noise * read_noise + light);
        pixels[i] = bias + light + noise * plant->normals[bits % NORMAL_COUNT];
    }
}

static void expose_block(void *context, size_t task, size_t member)
{
    (void)member;
    const struct exposure *exposure = context;
    const struct plant *plant = exposure->plant;
    size_t width = plant->optics->frame_size[0], height = plant->optics->frame_size[1];
    size_t camera = task / exposure->blocks, top = task % exposure->blocks * ROWS_AT_ONCE;
    size_t rows = min_size(ROWS_AT_ONCE, height - top);
    float *pixels = exposure->frames + (camera * height + top) * width;
    for (size_t y = 0; y < rows; y++)
        orient(plant, camera, top + y, pixels + y * width);
    struct random by_time = {exposure->time ^ (uint64_t)camera << 56};
    struct random random = {plant->settings.seed ^ random_bits(&by_time)};
    random_skip(&random, top * width / NORMALS_A_DRAW);
    detect(plant, random, pixels, rows * width);
}

double plant_frame_us(const struct optics *optics, const struct plant_settings *settings)
{
    size_t pixels = (settings->more_cameras + 1) * optics->frame_size[0] * optics->frame_size[1];
    size_t turbulent_points = settings->weather.rms > 0 ? optics->pupil.count : 0;
    return optics->image_us + 0.003 * (double)pixels + 0.1 * (double)turbulent_points;
}

struct truth plant_make_frame(struct plant *plant, uint64_t time, const float *command,
                              float *frame)
{
    struct optics *optics = plant->optics;
    const struct pupil *pupil = &optics->pupil;
    float *wavefront = plant->wavefront;
    struct truth truth;
    disturb(plant, (double)time / plant->settings.rate);
    truth.disturbance = sqrt(pupil_mean_product(pupil, wavefront, wavefront));
    truth.disturbance_tilt = pupil_mean_product(pupil, wavefront, plant->tilt);

    delay_command(plant, command);
    add_surfaces(plant);
    if (optics->blind_to_piston)
        pupil_remove_piston(pupil, wavefront);
    truth.residual = sqrt(pupil_mean_product(pupil, wavefront, wavefront));
    truth.residual_tilt = pupil_mean_product(pupil, wavefront, plant->tilt);

    optics->image(optics, wavefront, plant->image);
    struct exposure exposure = {plant, time, frame, divide_up(optics->frame_size[1], ROWS_AT_ONCE)};
    team_run(optics->team, (plant->settings.more_cameras + 1) * exposure.blocks, expose_block,
             &exposure);
    return truth;
}
