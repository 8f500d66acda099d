/* A generation's jobs for devices: what it asks of the plan, and what it loads onto the devices. */
#ifndef LIB_PIPELINE_JOBS_H
#define LIB_PIPELINE_JOBS_H

#include "lib/device/division.h"
#include "lib/device/pool.h"
#include "lib/pipeline/generation.h"

/* Control thread. */

/* Writes a request for each job, in order, and returns how many that is. */
size_t jobs_requests(const struct generation *generation,
                     struct split_request requests[POOL_SPLITS_MAX]);
/* Those, the sensors' requests and the loop's processors. The demand points into `generation`. */
void jobs_demand(const struct generation *generation, struct loop_demand *demand);
/* A pool with that demand alone. */
struct device_pool *jobs_plan(const struct generation *generation, struct error *err);
/*
 * Before jobs_load in a running loop: changes the plan if an optional multiply of `next` is larger
 * than the plan allows. The generation in force goes on. `may_pause` is as for device_pool_change.
 */
int jobs_make_room(const struct generation *next, struct device_pool *pool, bool may_pause,
                   struct error *err);
/* Once `generation` is the only one that is loaded: fits the plan to it again. */
int jobs_give_back_room(const struct generation *generation, struct device_pool *pool,
                        bool may_pause, struct error *err);
/* Whether the two generations of a loop need different plans. */
bool jobs_differ_in_size(const struct generation *a, const struct generation *b);
/* Gives each job its devices, and uploads the matrices that are not there yet. */
int jobs_load(const struct generation *generation, struct device_pool *pool, struct error *err);
/* Before the pool is closed, which frees all that was loaded. */
void jobs_forget_devices(const struct generation *generation);

/* Loop's thread. */

/* Starts the devices on the first generation's matrices. */
void jobs_warm_up(const struct generation *generation);
/* Switches the devices to those matrices of `next` that `old` does not have. */
void jobs_switch(const struct generation *next, const struct generation *old);
/* Wakes the devices that the parts at places [first, end) need for this frame. */
void jobs_wake(const struct generation *generation, size_t first, size_t end);
/* Gives up the jobs that have begun and not finished. */
void jobs_cancel(const struct generation *generation);
/* After a frame or a move. A job that has begun on the next set is left as it is. */
void jobs_rest(const struct generation *generation);

#endif
