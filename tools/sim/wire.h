/*
 * The simulator as the other end of the UDP drivers. Its first camera's frames also go out as
 * packets, and a thread writes the commands that arrive to its first mirror's stream.
 */
#ifndef TOOLS_SIM_WIRE_H
#define TOOLS_SIM_WIRE_H

#include "shm/stream.h"

struct wire_settings {
    const char *frames_to, *commands_at; /* ADDRESS:PORT, or NULL */
    long packet_bytes;                   /* of pixels */
    double loss;                         /* the share of the frames' packets that is dropped */
};

struct wire;

/* The streams must outlive the wire. */
struct wire *wire_open(const struct wire_settings *settings, const struct stream *camera,
                       struct stream *mirror, struct error *err);
/* NULL is allowed. */
void wire_close(struct wire *wire);

/* Sends the packets that the first `bytes` of the camera's stream have completed. */
void wire_send(struct wire *wire, uint64_t number, struct timespec atime, size_t bytes);

#endif
