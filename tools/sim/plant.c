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
        turbulence_wavefront(plant->turbulence, seconds, plant->wavefront);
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

static void orient(const struct plant *plant, size_t camera, float *frame)
{
    size_t width = plant->optics->frame_size[0], height = plant->optics->frame_size[1];
    for (size_t y = 0; y < height; y++) {
        const float *row = plant->image + (camera & 2 ? height - 1 - y : y) * width;
        for (size_t x = 0; x < width; x++)
            frame[y * width + x] = row[camera & 1 ? width - 1 - x : x];
    }
}

static void detect(const struct plant *plant, uint64_t time, size_t camera, float *frame)
{
    const struct plant_settings *settings = &plant->settings;
    struct random by_time = {time ^ (uint64_t)camera << 56};
    struct random random = {settings->seed ^ random_bits(&by_time)};
    float flux = (float)settings->flux, bias = (float)settings->bias;
    float read_noise = (float)settings->read_noise;
    uint64_t bits = 0;
    for (size_t i = 0; i < plant->optics->frame_size[0] * plant->optics->frame_size[1]; i++) {
        bits = i % (64 / NORMAL_BITS) ? bits >> NORMAL_BITS : random_bits(&random);
        float light = flux * frame[i], noise = read_noise;
        if (settings->photon_noise && light > 0)
            noise = sqrtf(read_noise * read_noise + light);
        frame[i] = bias + light + noise * plant->normals[bits % NORMAL_COUNT];
    }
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
    for (size_t camera = 0; camera <= plant->settings.more_cameras; camera++) {
        orient(plant, camera, frame);
        detect(plant, time, camera, frame);
        frame += optics->frame_size[0] * optics->frame_size[1];
    }
    return truth;
}
