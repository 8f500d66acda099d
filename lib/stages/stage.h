/*
 * A stage turns one vector into another. Each sensor has its own first stages, and the later ones
 * serve the whole loop. To add a stage, write its pair of files and give it a line in
 * lib/pipeline/parts.c. Settings, arrays, output streams, status and telemetry find it there.
 */
#ifndef LIB_STAGES_STAGE_H
#define LIB_STAGES_STAGE_H

#include "lib/device/crew.h"
#include "lib/part/part.h"

struct card_work;

/* One frame on its way through the stages. */
struct pass {
    /* For a sensor's first stage. Unless `raw` is NULL, it receives the pixels as they were read.
     */
    const void *pixels;
    enum element_type type;
    void *raw;
    /* Unless this is NULL, that stage stores its output here, each element once, by `route`. */
    float *destination;
    enum route route;
    struct card_work *card; /* unless NULL, it has done the arithmetic of calibrate and centroid */
    const float *input;     /* for the other stages: finite and padded */
    bool closed;
    /* For `commit`. */
    enum verdict verdict;
    struct part_readings *readings;
};

struct calibration;
struct light;
struct spots;

struct stage {
    struct part part;
    /* If the stage judges the light: what recent frames showed. A dark loop refuses to close. */
    const struct light *light;
    /* For a sensor's stage. `create` guesses a frame's time on one core, which decides the crew. */
    double work_us;
    struct crew crew;
    /* The arithmetic that a card can take over, if the stage is calibrate or centroid. */
    struct calibration *calibration;
    struct spots *spots;
    void *raw; /* room for the pixels as they were read, if the stage needs them after the frame */
};

/* These run on the loop's thread, and none allocates, logs or locks. Only `draft` is required. */
struct stage_type {
    struct part_type part;
    bool takes_pixels; /* the stage is each sensor's first, and runs even without its group */
    bool reads_image;  /* the shape of its input matters, and not only the size */

    /* Before a frame in slices, and before the stage's multiply begins, which it may use. */
    void (*prepare_slices)(struct stage *stage);
    /*
     * For a sensor's stage whose input has a slicing. It is called for every slice in turn, with
     * the same pass, and then `draft` is; slice 0 begins a frame. It sets values[0], in which that
     * slice's runs of form.slicing are now final. False if they are not finite, so that the devices
     * must not be given them.
     */
    bool (*draft_slice)(struct stage *stage, const struct pass *pass, size_t slice);
    /* Computes `values` and changes no state, since a later part may yet reject the frame. */
    enum verdict (*draft)(struct stage *stage, const struct pass *pass);
    /* After publishing, for each stage that drafted, the last first, whatever pass->verdict is. */
    void (*commit)(struct stage *stage, const struct pass *pass);
    /* The first output in its full shape, where its form has `kept` or `late_flux`, or the part has
     * `on_card`. */
    const float *(*expand)(struct stage *stage);
    /* The loop was closed, and has opened for whatever reason. */
    void (*opened)(struct stage *stage);
};

static inline const struct stage_type *stage_type(const struct stage *stage)
{
    return (const struct stage_type *)stage->part.type;
}

/* For the `create` of a stage that works slice by slice, after part_set_output. Takes NULL. */
static inline void stage_set_slicing(struct stage *stage, const struct slicing *slicing)
{
    stage->part.form.slicing = slicing;
    stage->part.form.arrival = slicing ? slicing->slice_of : NULL;
}

#endif
