/* One generation's sensor on whichever card the plan has for it. The pool (pool.h) loads these. */
#ifndef LIB_DEVICE_SENSOR_JOB_H
#define LIB_DEVICE_SENSOR_JOB_H

#include "lib/device/card_sensor.h"

struct split_group;

struct sensor_job {
    struct split_group *group; /* NULL while it is not loaded */
    size_t sensor;
    int slot;
};

/*
 * Lead thread; real-time safe. NULL if the sensor is to run on the CPU. Otherwise no other plan
 * takes over until sensor_job_release, which must wait until no order is unfinished.
 */
struct card_sensor *sensor_job_hold(const struct sensor_job *job);
/* With a `failure`, the card is lost. */
void sensor_job_release(const struct sensor_job *job, const char *failure);

#endif
