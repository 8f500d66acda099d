/* The values of a per-mode setting, for a program that has only a loop's settings. */
#ifndef LIB_SETTINGS_MODE_VALUES_H
#define LIB_SETTINGS_MODE_VALUES_H

#include "lib/settings/settings.h"

/* Loads the array that the setting may name. `directory` is that of the streams, or NULL. */
int mode_values_load(const struct setting *setting, const char *directory, size_t modes,
                     float *values, struct error *err);

#endif
