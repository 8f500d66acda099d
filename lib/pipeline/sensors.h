/* A generation's sensors: their frames, and how their vectors lie side by side in x. */
#ifndef LIB_PIPELINE_SENSORS_H
#define LIB_PIPELINE_SENSORS_H

#include "lib/pipeline/arrays.h"
#include "lib/stages/stage.h"
#include "shm/directory.h"

enum { SENSOR_LABEL_SIZE = UNIT_NAME_SIZE + STREAM_NAME_MAX + 24 };

/* What has become of the pixels that a sensor was given. */
enum intake_result {
    INTAKE_DONE,
    INTAKE_BUSY,   /* a card is still reading them */
    INTAKE_FAILED, /* the card that had the frame is lost, so the frame has to be dropped */
};

struct sensor {
    char name[VECTOR_NAME_SIZE];   /* of its frames in telemetry, such as "input" */
    char label[SENSOR_LABEL_SIZE]; /* for messages: its stream, and its name if it has one */
    const struct input_settings *input;
    struct shape frame;
    struct slicing *slicing; /* of a frame, or NULL */
    size_t first_stage, end_stage;
    const struct part *last; /* the stage that gives its vector */
    size_t first_column;     /* of that vector in x */
    /* With sync = "latest": room for the frame that is held, and for the next. */
    void *copies[2];
    struct card_work *card; /* NULL unless a card can take the sensor */
};

/* For a sensor's input.slices. NULL if that names no array. */
struct held_array *sensor_slice_map(const struct settings *settings, const struct arrays *arrays,
                                    size_t index);
/* From input.slices and that map. Sets `slicing` to NULL for whole frames. */
int sensor_slicing(const struct settings *settings, size_t index, const struct held_array *map,
                   struct shape frame, struct slicing **slicing, struct error *err);

/* Fills in all but the stages, `last` and `first_column`. Release it even after a failure. */
int sensor_init(struct sensor *sensor, const struct settings *settings, const struct arrays *arrays,
                size_t index, struct shape frame, struct error *err);
/* For a sensor of two stages. A card can take them if they are calibrate and centroid. */
int sensor_offer_to_cards(struct sensor *sensor, struct stage *first, struct stage *second,
                          struct error *err);
void sensor_release(struct sensor *sensor);
bool sensor_same_slices(const struct sensor *a, const struct sensor *b);

/* The input of the stage that follows the sensors. */
struct joined_vector {
    struct vector_form form;
    uint32_t *kept, *packed_columns;
    uint16_t *arrival;
};

/* Sets their first columns. Release it even after a failure. */
int sensors_join(struct sensor *sensors, size_t count, struct joined_vector *joined,
                 struct error *err);
void joined_vector_release(struct joined_vector *joined);
/* Adds the size of each sensor's vector to the message in `err`. */
void sensors_add_sizes(const struct sensor *sensors, const struct settings *settings,
                       struct error *err);

#endif
