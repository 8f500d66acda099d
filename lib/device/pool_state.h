/* What pool.c and pool_plan.c share. */
#ifndef LIB_DEVICE_POOL_STATE_H
#define LIB_DEVICE_POOL_STATE_H

#include "lib/device/pool.h"
#include "lib/device/split_control.h"

struct device_pool {
    struct division *division;
    size_t loop;
    /* Counted at the start: later the control threads are kept off the loop's processors. */
    struct loop_cores cores;
    struct realtime realtime;
    struct split_group *group; /* NULL until the pool is opened */
    struct pinned_inputs pinned;
    bool thread_is_stuck;    /* and may yet touch the devices */
    bool return_needs_pause; /* the last try to take a worker back beside the frames showed that */
    struct crew_threads *crew; /* in force, or NULL */
    struct sensor_plan sensors;
    struct sensor_cards *cards;                                       /* in force, or NULL */
    const struct sensor_view *views[SENSOR_REQUESTS_MAX][BAND_SLOTS]; /* that are loaded */
    /* For any thread: each sensor's card, and the last one that it has lost. */
    _Atomic(struct device *) sensor_cards[SENSOR_REQUESTS_MAX], lost_cards[SENSOR_REQUESTS_MAX];
    size_t count;
    struct split_request requests[POOL_SPLITS_MAX]; /* their lists of devices are in `named` */
    struct device *named[POOL_SPLITS_MAX][DEVICES_MAX];
    char storages[STORAGES_SIZE];
    struct split_plan plans[];
};

/* Places `plans`, which may be the pool's own, and the pool's sensors on the devices. */
int pool_place(struct device_pool *pool, struct split_plan *plans, struct error *err);
/* The threads of the first `count` plans, the lead included. */
size_t pool_count_threads(const struct split_plan *plans, size_t count);
/* For `plans`: the sensors' crew, and the threads of all multiplies with those of that crew. */
struct crew_plan pool_plan_crew(const struct device_pool *pool, const struct split_plan *plans);
size_t pool_count_all_threads(const struct device_pool *pool, const struct split_plan *plans);

#endif
