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
/* Gives each job its devices, and uploads the matrices that are not there yet. */
int jobs_load(const struct generation *generation, struct device_pool *pool, struct error *err);
/* Before the pool is closed, which frees all that was loaded. */
void jobs_forget_devices(const struct generation *generation);

/* Loop's thread. */

/* Starts the devices on the first generation's matrices. */
void jobs_warm_up(const struct generation *generation);
/* Switches the devices to those matrices of `next` that `old` does not have. */
void jobs_switch(const struct generation *next, const struct generation *old);
/* Wakes the devices of the parts at places [first, end), unless a part skips this frame. */
void jobs_wake(const struct generation *generation, size_t first, size_t end);
/* Gives up the jobs that have begun and not finished. */
void jobs_cancel(const struct generation *generation);
/* After a frame or a move. A job that has begun on the next set is left as it is. */
void jobs_rest(const struct generation *generation);

#endif
