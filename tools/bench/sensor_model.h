/*
 * A sensor as docs/stages.md describes it, in float64 and without the daemon's kernels. It draws
 * frames that suit the sensor, and works out the vector that a frame should give. Several threads
 * may use a model at once.
 */
#ifndef TOOLS_BENCH_SENSOR_MODEL_H
#define TOOLS_BENCH_SENSOR_MODEL_H

#include "lib/pipeline/generation.h"
#include "lib/util/random.h"

struct sensor_model;

/* The generation must outlast the model. */
struct sensor_model *sensor_model_create(const struct generation *generation, size_t index,
                                         struct error *err);
/* Takes NULL. */
void sensor_model_free(struct sensor_model *model);

/*
 * Draws a frame that fits `type`. Each window gets a spot, or its template, at a random shift and
 * with noise. A sensor without windows gets random light above its dark, or random slopes about 0.
 */
void sensor_model_draw(const struct sensor_model *model, enum element_type type,
                       struct random *random, double *pixels);

/*
 * Writes the sensor's part of the multiply's input, and overwrites `pixels`. A window gets NAN if
 * float32's rounding may decide which of its pixels count or which shift is best, since it then has
 * no one right answer. False if memory runs out.
 */
bool sensor_model_measure(const struct sensor_model *model, double *pixels, double *x);

#endif
