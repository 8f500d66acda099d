/*
 * Keeps a loop's ring of frames (lib/loop/frame_ring.h) once a reader has asked for it, and watches
 * the tuner: its findings go to the status, and its dither ends with it.
 */
#ifndef DAEMON_RING_SERVICE_H
#define DAEMON_RING_SERVICE_H

#include "daemon/reload.h"

/* Start from all zero, and set `modes` for each loop that is started. */
struct ring_service {
    size_t modes;
    struct ring_writer *writer;
    uint64_t beats;
    int64_t beat_ns, retry_ns;
    bool watching; /* a tuner is there, or its dither may be */
    bool tuned;
    double updates; /* as the status has them */
};

int ring_service_offer(struct ring_service *service, struct loop *loop,
                       const struct settings *settings, struct error *err);
/* Call it every turn. */
void ring_service_follow(struct ring_service *service, const struct pipeline *pipeline,
                         struct reload *reload, struct monitor *monitor);
/* Once the loop has stopped. */
void ring_service_withdraw(struct ring_service *service);

#endif
