/* Cuts a sensor's work into the tasks of kernels/sensor_order.h. For control threads. */
#ifndef LIB_DEVICE_TASK_LIST_H
#define LIB_DEVICE_TASK_LIST_H

#include "kernels/sensor_order.h"
#include "lib/device/request.h"
#include "lib/device/sensor_view.h"

struct task_list {
    struct sensor_task *tasks; /* those for blocks first */
    size_t count, blocks;
    size_t (*first_task)[TEAM_ROLES]; /* of each slice, and the end */
};

/* The sensor's sizes, with no arrays yet. */
struct sensor_on_card sensor_sizes(const struct sensor_view *view);
/* The room, in floats, without which a team cannot work on the sensor; SIZE_MAX if none is enough.
 */
size_t sensor_least_room(const struct sensor_view *view);

/* Fills in what a plan needs to know to place the sensor on a card. `view` may be NULL. */
void sensor_weigh(const struct sensor_view *view, struct sensor_request *request);

/* False if memory runs out. Release the list either way. */
bool task_list_make(struct task_list *list, const struct sensor_view *view,
                    struct sensor_teams teams);
void task_list_release(struct task_list *list);

#endif
