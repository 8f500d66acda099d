/*
 * Which sensors run on which card, and how many of its multiprocessors they get. The other sensors
 * run on the CPU (crew.h). It allocates nothing on a device.
 */
#ifndef LIB_DEVICE_SENSOR_PLAN_H
#define LIB_DEVICE_SENSOR_PLAN_H

#include "lib/device/plan.h"

struct planned_sensor {
    struct sensor_request request; /* without its name and devices */
    bool named;                    /* the settings name its devices */
    size_t named_card_count;
    struct device *named_cards[DEVICES_MAX];
    /* sensor_plan_place fills in the rest. */
    struct device *card;   /* or NULL */
    int multiprocessors;   /* that the loop's sensors on this card have together */
    const char *objection; /* why it has none of the cards that are named, or NULL */
};

struct sensor_plan {
    size_t count, cores; /* that the sensors could have on the CPU */
    bool placed;
    struct planned_sensor sensors[SENSOR_REQUESTS_MAX];
};

/*
 * Places the sensors beside multiplies that are settled, and adds what they take to `claims`.
 * `others` are the claims of other loops. The sensors stay where they are while their cards last.
 */
void sensor_plan_place(struct sensor_plan *plan, const struct split_plan *multiplies, size_t count,
                       const struct claim *others, struct claim claims[DEVICE_SET_SIZE]);
/* The requests as the crew sees them, in which a sensor on a card wants no thread. */
void sensor_plan_requests(const struct sensor_plan *plan,
                          struct sensor_request requests[SENSOR_REQUESTS_MAX]);

#endif
