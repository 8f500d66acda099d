/*
 * The pipeline's front: runs each sensor's stages as its pixels come, and stores the results in the
 * first multiply's x. For the loop's thread; pipeline.h says in what order things happen.
 */
#ifndef LIB_PIPELINE_INTAKE_H
#define LIB_PIPELINE_INTAKE_H

#include "lib/pipeline/generation.h"
#include "lib/pipeline/part_times.h"

/* How far a sensor's frame has come. All zero before it begins. */
struct sensor_progress {
    struct pass pass;
    size_t ordered, taken, stored; /* slices, of which a whole frame has one */
    int64_t ordered_ns;
    size_t drafted; /* of the sensor's stages */
    size_t broken;  /* one more than the place of the stage that gave a slice that is not finite, or
                       0 */
};

struct intake {
    const struct generation *generation;
    struct part_times *times;
    struct sensor_progress sensors[SENSORS_MAX];
};

/* As pipeline_start_slices and pipeline_poll_slices. `pass` has the pixels, and `closed`. */
enum intake_result intake_take(struct intake *intake, size_t index, const struct pass *pass,
                               const void *on_card, size_t end_slice);
enum intake_result intake_poll(struct intake *intake, size_t index, size_t *oldest_slice);
/* Runs the rest of the sensor's stages, if its frame is complete. */
void intake_finish(struct intake *intake, size_t index, bool closed);
/* Stores in x what is ready and not there yet. With `announce` the devices are told. */
void intake_store(struct intake *intake, bool announce);
/* Takes back from the devices all that was stored. */
void intake_withdraw(struct intake *intake);
void intake_forget(struct intake *intake, size_t index);

/* The sensor whose verdict goes for the set, or NULL if none so far is bad. */
const struct sensor_progress *intake_culprit(const struct intake *intake);
/* `readings` has an item for each part. */
void intake_commit(struct intake *intake, enum verdict verdict, struct part_readings *readings);

#endif
