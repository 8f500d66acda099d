/* Stands in for a camera, with the header that `aortc camera udp` expects by default. */
#ifndef TOOLS_DRIVERS_UDP_SENDER_H
#define TOOLS_DRIVERS_UDP_SENDER_H

#include "tools/drivers/packets.h"

enum { SENDER_HEADER_BYTES = 12, SENDER_PAYLOAD_MAX = PACKET_BYTES_MAX - SENDER_HEADER_BYTES };

#define SENDER_LAYOUT ((struct packet_layout){SENDER_HEADER_BYTES, {0, 8}, .packet = {8, 4}})

struct udp_sender {
    int socket; /* from udp_connect() */
    size_t frame_bytes, payload;
    size_t bytes; /* of the packet below */
    uint8_t packet[PACKET_BYTES_MAX];
};

size_t udp_sender_packets(const struct udp_sender *sender);

/* Makes packet `index` of a frame, which udp_sender_send() then sends. */
void udp_sender_pack(struct udp_sender *sender, uint64_t number, const void *frame, size_t index);
/* As on a wire, a packet that cannot be sent is lost without a word. */
void udp_sender_send(const struct udp_sender *sender);

#endif
