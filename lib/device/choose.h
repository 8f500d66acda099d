/* Chooses the devices that the settings leave open, and those that replace lost ones. */
#ifndef LIB_DEVICE_CHOOSE_H
#define LIB_DEVICE_CHOOSE_H

#include "lib/device/device_set.h"
#include "lib/device/plan.h"

/*
 * Gives each plan that has no bands, or a band on a lost device, the list with which all multiplies
 * together should take the least time, and notes why. All plans together get `cores` threads, the
 * lead included, unless the other lists already have more. `others` is as for plan_divide.
 */
void choose_devices(struct device_set *set, struct split_plan *plans, size_t count, size_t cores,
                    const struct claim *others);

#endif
