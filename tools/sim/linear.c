#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tools/sim/banded_matrix.h"
#include "tools/sim/optics.h"

struct linear {
    struct optics optics;
    struct banded_matrix *response;
    float *reference;
};

static void add_surface(struct optics *optics, const float *command, float *wavefront)
{
    for (size_t i = 0; i < optics->pupil.count; i++)
        wavefront[i] += command[i];
}

static void image(struct optics *optics, const float *wavefront, float *frame)
{
    struct linear *linear = (struct linear *)optics;
    banded_matrix_multiply(linear->response, optics->team, wavefront, frame);
    for (size_t i = 0; i < optics->frame_size[0] * optics->frame_size[1]; i++)
        frame[i] += linear->reference[i];
}

static void destroy(struct optics *optics)
{
    struct linear *linear = (struct linear *)optics;
    banded_matrix_free(linear->response);
    free(linear->reference);
    free(optics->pupil.inside);
    free(linear);
}

/* An actuator that the sensor cannot see lies outside the pupil. */
static size_t mark_seen(const float *response, size_t pixels, struct pupil *pupil)
{
    size_t seen = 0;
    for (size_t actuator = 0; actuator < pupil->count; actuator++) {
        for (size_t i = 0; i < pixels && !pupil->inside[actuator]; i++)
            pupil->inside[actuator] = response[actuator * pixels + i] != 0;
        seen += pupil->inside[actuator];
    }
    return seen;
}

static int load(struct linear *linear, const float *response, const float *reference,
                struct error *err)
{
    struct optics *optics = &linear->optics;
    size_t pixels = optics->frame_size[0] * optics->frame_size[1];
    struct matrix_view view = matrix_in(response, pixels, optics->pupil.count, 1, pixels);
    linear->response = banded_matrix_pack(&view);
    linear->reference = buffer_alloc(pixels, sizeof(float));
    optics->pupil.inside = calloc(optics->pupil.count, sizeof(bool));
    if (!linear->response || !linear->reference || !optics->pupil.inside)
        return fail_memory(err);
    if (reference)
        memcpy(linear->reference, reference, pixels * sizeof(float));
    if (mark_seen(response, pixels, &optics->pupil) == 0)
        return fail_input(err, "the response is all zero");
    return 0;
}

struct optics *linear_optics_create(const float *response, const float *reference,
                                    const size_t frame_size[2], size_t actuators, struct error *err)
{
    struct linear *linear = calloc(1, sizeof *linear);
    if (!linear) {
        fail_memory(err);
        return NULL;
    }
    size_t side = (size_t)ceil(sqrt((double)actuators));
    bool square = side * side == actuators;
    linear->optics = (struct optics){
        .frame_size = {frame_size[0], frame_size[1]},
        .mirror_size = {square ? side : actuators, square ? side : 1},
        .pupil = {side, actuators, NULL},
        .image_us = 3e-4 * (double)(frame_size[0] * frame_size[1] * actuators),
        .add_surface = add_surface,
        .image = image,
        .destroy = destroy,
    };
    if (load(linear, response, reference, err) < 0) {
        destroy(&linear->optics);
        return NULL;
    }
    return &linear->optics;
}
