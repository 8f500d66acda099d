/* The driver of a GigE Vision or USB3 Vision camera. It loads aortc-genicam.so. */
#ifndef TOOLS_DRIVERS_GENICAM_CAMERA_H
#define TOOLS_DRIVERS_GENICAM_CAMERA_H

#include "aravis/cameras.h"

int genicam_camera_list(FILE *out, struct error *err);

/* Runs until interrupt_requested(), and waits for a camera that is absent or goes away. */
int genicam_camera_run(const char *stream, const struct genicam_settings *settings,
                       struct error *err);

#endif
