/*
 * The devices of the process, divided among its loops. All multiplies of all loops are planned
 * together at the start, which gives each loop its cores and a claim on cards. From then on a loop
 * plans with whatever the others have not claimed. A claim never shrinks, so a loop can always go
 * back to an earlier plan. Each loop's control thread may call at any time.
 */
#ifndef LIB_DEVICE_DIVISION_H
#define LIB_DEVICE_DIVISION_H

#include "lib/device/sensor_plan.h"

enum { LOOPS_MAX = 16 };

/* The camera and the mirror's driver need a core each. */
enum { CORES_LEFT_FREE = 2 };

struct loop_demand {
    const char *name;
    const int *cpus; /* that its settings pin it to */
    size_t cpu_count;
    size_t request_count;
    struct split_request requests[SPLIT_REQUESTS_MAX];
    size_t sensor_count;
    struct sensor_request sensors[SENSOR_REQUESTS_MAX];
};

struct division;

/*
 * Refuses loops that do not fit together, or that name the same processor or the same worker. Keeps
 * no pointer into `loops`. A loop that is alone needs only its cpu_count.
 */
struct division *division_create(const struct loop_demand *loops, size_t count, struct error *err);
/* Another reference to the same division. */
struct division *division_share(struct division *division);
/* The last reference frees the devices. Takes NULL. */
void division_release(struct division *division);
/* In place of division_release, if a stuck thread may yet touch a device: none is ever freed. */
void division_abandon(struct division *division);

struct loop_cores {
    size_t cores;      /* that the loop's threads may take, where the choice is ours */
    size_t processors; /* those, and the ones that are left free for the host */
};
struct loop_cores division_cores(const struct division *division, size_t loop);

/* Checks a request, and starts its plan with the devices that it names. */
int division_start_plan(struct division *division, const struct split_request *request,
                        struct split_plan *plan, struct error *err);
/* A device of this host, which lasts as long as the division. */
struct device *division_find(struct division *division, struct device_id id, struct error *err);
/* Completes a loop's plans with choose_devices and plan_settle, and claims what they take. */
int division_place(struct division *division, size_t loop, struct split_plan *plans, size_t count,
                   struct sensor_plan *sensors, size_t cores, struct error *err);
/*
 * Claims room for the bands of `added` while those of `present` still run. False, and nothing is
 * claimed, if a card lacks the memory or the work queues for both, or would need two engines.
 */
bool division_make_room(struct division *division, size_t loop,
                        const struct claim present[DEVICE_SET_SIZE],
                        const struct claim added[DEVICE_SET_SIZE]);

#endif
