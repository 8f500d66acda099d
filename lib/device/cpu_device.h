/* The host's processors as a device. Each band on it is one thread. */
#ifndef LIB_DEVICE_CPU_DEVICE_H
#define LIB_DEVICE_CPU_DEVICE_H

#include "lib/device/device.h"

/* A further spinning core is used only if it saves this part of the time. */
#define CORE_PRICE 0.03

/* For device_set_find. Release it with free(). */
struct device *cpu_device_create(struct error *err);

#endif
