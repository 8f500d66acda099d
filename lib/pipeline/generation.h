/*
 * One set of settings and arrays, checked and made into a list of parts. It is built and freed on
 * a control thread, one at a time, and then given to a pipeline. Outside lib/pipeline/ it is read
 * only, and once it is in use its parts and samples belong to the loop's thread.
 *
 * The lists of parts, jobs and vectors keep their order and length through every live change.
 */
#ifndef LIB_PIPELINE_GENERATION_H
#define LIB_PIPELINE_GENERATION_H

#include "lib/mirror/mirror.h"
#include "lib/pipeline/loop_state.h"
#include "lib/pipeline/slow_modes.h"
#include "lib/stages/stage.h"

/* An output of a part. */
struct vector {
    char name[VECTOR_NAME_SIZE]; /* such as "reconstruct" or "lgs1_centroid" */
    char key[SETTINGS_KEY_SIZE]; /* the setting that names its stream */
    const char *stream;          /* or NULL */
    struct part *part;
    size_t index;       /* among the part's outputs */
    struct shape shape; /* all zero if the settings leave it out */
    bool drives_mirror; /* its stream is a mirror's */
};

/*
 * An array that is a stream which the loop reads between frames, or the sum of a mirror's channels,
 * with its last good value.
 */
struct sample {
    char name[VECTOR_NAME_SIZE]; /* of its column in telemetry */
    char key[SETTINGS_KEY_SIZE];
    const struct option *option;
    const struct named_array *array; /* these two are NULL for a sum */
    const char *stream;
    struct part *part;
    const struct sensor *sensor; /* that the part belongs to, or NULL */
    size_t count;
    float *values;
    float *incoming; /* room for the next value */
};

/* A stream that is one term of a sample, with its last good value. */
struct channel {
    struct stream_name stream;
    struct sample *sum;
    float *values;
};

struct generation {
    struct settings *settings;
    struct arrays *arrays;
    const struct elementwise *kernels;
    size_t sensor_count, mirror_count, part_count, job_count;
    size_t vector_count, sample_count, channel_count;
    struct sensor sensors[SENSORS_MAX];
    /* The sensors' stages, the stages that they share, the controller and the mirrors. */
    struct part *parts[PARTS_MAX + 1]; /* ends with NULL */
    size_t first_shared_stage, stage_count;
    struct controller *controller;    /* or NULL */
    const struct loop_policy *policy; /* NULL without a controller */
    struct mirror *mirrors[MIRRORS_MAX];
    struct job jobs[SPLIT_REQUESTS_MAX]; /* of all parts, in order */
    struct vector *vectors;
    struct sample *samples;
    struct channel *channels; /* those of one sum are together */
    struct joined_vector joined;
    struct slow_modes slow;          /* the daemon sets their periods before it vets */
    struct multiply *first_multiply; /* the one whose x is that vector, or NULL */
    double max_rate;                 /* the lowest input.max_rate, or 0 */
    const struct vector *measured;   /* the last before the controller and the mirrors */
    size_t modes;                    /* its length */
};

#define EACH_PART(each, generation)                             \
    for (struct part * (each) = (generation)->parts[0]; (each); \
         (each) = (generation)->parts[(each)->place + 1])

#define EACH_JOB(each, generation)                      \
    for (const struct job *(each) = (generation)->jobs; \
         (each) < (generation)->jobs + (generation)->job_count; (each)++)

/* For a place below stage_count. */
static inline struct stage *generation_stage(const struct generation *generation, size_t place)
{
    return (struct stage *)generation->parts[place];
}

/* The vector that a part after the sensors takes from the frame under way. */
static inline const float *generation_input_of(const struct generation *generation,
                                               const struct part *part)
{
    if (part->job_count > 0 && part->jobs[0].multiply == generation->first_multiply)
        return generation->first_multiply->x;
    size_t first_mirror = generation->part_count - generation->mirror_count;
    return generation->parts[(part->place < first_mirror ? part->place : first_mirror) - 1]
        ->values[0];
}

/*
 * Copies the settings and shares the arrays, which must be what the settings name. `frames` has a
 * shape for each sensor; where there are several sensors, those whose shape has no axes are not
 * known yet, and share the matrix's spare columns. Matrices that are the same in `previous`, which
 * may be NULL, are shared with it. Touches no device.
 */
struct generation *generation_create(const struct settings *settings, struct arrays *arrays,
                                     const struct shape *frames, const struct generation *previous,
                                     struct error *err);
/*
 * Asks each part whether the generation would do harm (`vet` in part.h). The daemon calls this for
 * every generation that it makes, and a replay never does. `previous` may be NULL.
 */
int generation_vet(struct generation *generation, const struct generation *previous,
                   struct error *err);
/* Takes NULL. */
void generation_free(struct generation *generation);
/* A setup with only the group's name, settings and arrays filled in. */
struct part_setup generation_setup_of(const struct generation *generation,
                                      const struct group *group);

/* The rest is real-time safe. These two give NULL if there is none of that name. */
const struct vector *generation_vector(const struct generation *generation, const char *name);
struct part *generation_part(const struct generation *generation, const char *name);
/* A part's first output. */
const struct vector *generation_output_of(const struct generation *generation,
                                          const struct part *part);
/* NULL if the frame under way did not give the vector: it was rejected, or the loop was open. */
const float *vector_values(const struct vector *vector);
/* Of a vector or a sample, such as "centroid" or "lgs1_centroid". */
void name_in_unit(char name[VECTOR_NAME_SIZE], const struct settings *settings,
                  const struct group *group, const char *plain);
/* Puts sample->incoming to use. False, with nothing changed, if it is not finite. */
bool generation_take_sample(const struct generation *generation, struct sample *sample);
/* Adds up the sample's channels, and takes that. */
void generation_sum_channels(const struct generation *generation, struct sample *sum);

#endif
