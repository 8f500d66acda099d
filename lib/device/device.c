#include "lib/device/device.h"

#include <string.h>

#include "base/memory.h"

void device_lose(struct device *device, const char *reason)
{
    atomic_store(&device->return_step, RETURN_NONE);
    if (!device->can_be_lost || atomic_exchange(&device->failure_claimed, true))
        return;
    char *text = device->failure_texts[atomic_fetch_add(&device->failure_count, 1) %
                                       COUNT_OF(device->failure_texts)];
    size_t length = strnlen(reason, DEVICE_TEXT_SIZE - 1);
    memcpy(text, reason, length);
    text[length] = '\0';
    atomic_store(&device->failure, text);
}

const char *device_failure(const struct device *device)
{
    return atomic_load(&device->failure);
}

static bool take_step(struct device *device, enum return_step from, enum return_step to)
{
    return atomic_compare_exchange_strong(&device->return_step, &from, to);
}

/* The step is read first, because a passed trial clears the failure before it clears the step. */
bool device_is_away(const struct device *device)
{
    return atomic_load(&device->return_step) == RETURN_NONE && device_failure(device);
}

bool device_offer_return(struct device *device)
{
    return device_is_away(device) && take_step(device, RETURN_NONE, RETURN_OFFERED);
}

bool device_can_be_planned(const struct device *device)
{
    return !device_failure(device) || atomic_load(&device->return_step) == RETURN_ON_TRIAL;
}

bool device_is_offered(const struct device *device)
{
    return atomic_load(&device->return_step) == RETURN_OFFERED;
}

bool device_begin_trial(struct device *device)
{
    return take_step(device, RETURN_OFFERED, RETURN_ON_TRIAL);
}

void device_end_trial(struct device *device, bool passed)
{
    if (passed && atomic_load(&device->return_step) == RETURN_ON_TRIAL) {
        atomic_store(&device->failure_claimed, false);
        atomic_store(&device->failure, NULL);
    }
    take_step(device, RETURN_ON_TRIAL, passed ? RETURN_NONE : RETURN_OFFERED);
}
