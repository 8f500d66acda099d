/* The driver of a camera that sends each frame as numbered UDP packets. */
#ifndef TOOLS_DRIVERS_UDP_CAMERA_H
#define TOOLS_DRIVERS_UDP_CAMERA_H

#include "tools/drivers/packets.h"

struct udp_camera_settings {
    const char *stream;
    const char *listen; /* ADDRESS:PORT */
    int socket;         /* from udp_listen(), if `listen` is NULL; the driver takes it over */
    const char *from;   /* the camera's ADDRESS, or NULL for the first that sends a whole frame */
    struct camera_format format;
    struct packet_layout layout;
    bool spin;
};

/* Runs until interrupt_requested(). */
int udp_camera_run(const struct udp_camera_settings *settings, struct error *err);

#endif
