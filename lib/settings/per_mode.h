/* A setting with a value for each mode: a number, a list or an array, and ranges on top of that. */
#ifndef LIB_SETTINGS_PER_MODE_H
#define LIB_SETTINGS_PER_MODE_H

#include <stdbool.h>
#include <stddef.h>

#include "lib/settings/option.h"
#include "lib/settings/per_mode_value.h"

/* False for a key such as control.mult or control.limit that was left out. */
bool per_mode_is_set(const struct per_mode *value);

/*
 * Writes the value of each of `modes` modes to `out`. If `value` names an array, the caller loads
 * it and passes its elements; else `array` is ignored. Fails, naming `key`, such as "control.gain",
 * if a length or a range does not fit or an element is outside the option's bounds.
 */
int per_mode_expand(const struct per_mode *value, const struct option *option, const char *key,
                    const float *array, size_t array_count, size_t modes, float *out,
                    struct error *err);

/* Gives `range` its value, over whatever earlier ranges said. Changes nothing on failure. */
int per_mode_overlay(struct per_mode *value, struct mode_range range, struct error *err);

#endif
