/* What the user asks of a GenICam camera. */
#ifndef ARAVIS_SETTINGS_H
#define ARAVIS_SETTINGS_H

#include <stddef.h>

/* What is zero stays as the camera has it. */
struct genicam_settings {
    const char *id;              /* or NULL for the only camera */
    const char *const *features; /* each "NAME=VALUE", or the name of a command */
    size_t feature_count;
    int x, y, width, height;
    double exposure_s, rate_hz;
};

#endif
