#include "tools/measure/response.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/util/progress.h"
#include "tools/inverse/response_error.h"

/*
 * However quiet the sensor, an actuator's response is trusted only to this share of a typical
 * actuator's. A shape that the sensor sees more weakly than that takes up the turbulence which the
 * mirror cannot make, and grows until its actuators reach their stops.
 */
static const double LEAST_ERROR = 0.02;

static int play(struct rig *rig, const struct patterns *patterns, const struct poking *poking,
                float *pattern, float *frames, struct error *err)
{
    size_t pixels = shape_count(rig_sensor_shape(rig)), total = poking->cycles * patterns->count;
    for (size_t done = 0; done < total; done++) {
        size_t cycle = done / patterns->count, index = done % patterns->count;
        progress_show("response", done, total);
        patterns_fill(patterns, index, pattern);
        /* Alternating the order cancels a slow drift. */
        if (push_pull_add(rig, pattern, poking, (cycle + index) % 2, 1 / (double)poking->cycles,
                          frames + index * pixels, err) < 0)
            return -1;
    }
    return 0;
}

/* Returns the sum of squares from before the slices were scaled to a stroke of 1. */
static double decode(const struct rig *rig, const struct patterns *patterns, struct array *response)
{
    size_t pixels = shape_count(rig_sensor_shape(rig));
    patterns_decode(patterns, response->f32, pixels);
    response->shape.size[2] = patterns->slices;
    response->count = shape_count(response->shape);
    double squares = 0;
    for (size_t slice = 0; slice < patterns->slices; slice++) {
        float *frame = response->f32 + slice * pixels, stroke = patterns_stroke(patterns, slice);
        for (size_t i = 0; i < pixels; i++) {
            double value = rig_pixel_is_bad(rig, i) ? 0 : frame[i];
            squares += value * value;
            frame[i] = (float)(value / stroke);
        }
    }
    return squares;
}

/* Raises the errors of one mirror's actuators to the least that is trusted. */
static void doubt_actuators(const struct array *response, size_t first, size_t end, double *errors)
{
    double squares = 0, count = 0;
    for (size_t slice = first; slice < end; slice++) {
        double length = response_slice_length(response, slice);
        squares += length * length;
        count += length > 0;
    }
    for (size_t slice = first; count > 0 && slice < end; slice++)
        errors[slice] = fmax(errors[slice], LEAST_ERROR * sqrt(squares / count));
}

static int find_error_share(const struct rig *rig, const struct patterns *patterns,
                            const struct array *response, struct quality *quality,
                            struct error *err)
{
    double *errors = calloc(patterns->slices, sizeof *errors);
    if (!errors)
        return fail_memory(err);
    bool modal = patterns->basis == BASIS_MODAL;
    double noise = sqrt(quality->noise * patterns_noise_gain(patterns) /
                        (double)(modal ? patterns->count : patterns->used_count));
    for (size_t slice = 0; slice < patterns->slices; slice++)
        errors[slice] = noise / patterns_stroke(patterns, slice);
    for (size_t mirror = 0, first = 0; !modal && first < patterns->slices; mirror++) {
        size_t end = first + shape_count(rig_mirror_shape(rig, mirror));
        doubt_actuators(response, first, end, errors);
        first = end;
    }
    quality->error_share = response_error_share(response, errors);
    free(errors);
    return 0;
}

int response_measure(struct rig *rig, const struct patterns *patterns, const struct poking *poking,
                     size_t window, struct array *response, struct quality *quality,
                     struct error *err)
{
    struct shape sensor = rig_sensor_shape(rig);
    struct shape shape = shape_3d(sensor.size[0], sensor.size[1] * sensor.size[2],
                                  max_size(patterns->count, patterns->slices));
    if (array_create(response, shape, ELEMENT_F32, err) < 0)
        return -1;
    float *pattern = calloc(patterns->actuators, sizeof *pattern);
    int result =
        pattern ? play(rig, patterns, poking, pattern, response->f32, err) : fail_memory(err);
    free(pattern);
    if (result == 0)
        result = quality_measure(rig, patterns, poking, window, response->f32, quality, err);
    progress_clear();
    if (result == 0)
        result = quality_judge(quality, patterns, decode(rig, patterns, response), err);
    if (result == 0)
        result = find_error_share(rig, patterns, response, quality, err);
    if (result < 0)
        array_free(response);
    return result;
}
