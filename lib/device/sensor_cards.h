/* The engines behind a loop's sensors on cards, as one plan has them. For control threads. */
#ifndef LIB_DEVICE_SENSOR_CARDS_H
#define LIB_DEVICE_SENSOR_CARDS_H

#include "lib/device/card_sensor.h"
#include "lib/device/sensor_plan.h"

struct sensor_cards;

/*
 * A card that cannot be opened is lost, and the call succeeds: its sensors then run on the CPU.
 * NULL if memory runs out.
 */
struct sensor_cards *sensor_cards_open(const struct sensor_plan *plan, struct error *err);
/* Once the lead has let go of them. Takes NULL. */
void sensor_cards_close(struct sensor_cards *cards);
/* Whether they can serve in `plan` too. */
bool sensor_cards_match(const struct sensor_cards *cards, const struct sensor_plan *plan);

/* A sensor has a slot for the generation in use and one for the next. A failed upload is a loss. */
void sensor_cards_load(struct sensor_cards *cards, size_t sensor, int slot,
                       const struct sensor_view *view);
void sensor_cards_unload(struct sensor_cards *cards, size_t sensor, int slot);

/* Any thread. The sensor's card, lost or not; or NULL. */
struct device *sensor_cards_device(const struct sensor_cards *cards, size_t sensor);
/* Any thread. NULL unless the slot is loaded on a card that is not lost. */
struct card_sensor *sensor_cards_find(const struct sensor_cards *cards, size_t sensor, int slot);

#endif
