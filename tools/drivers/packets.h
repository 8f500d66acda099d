/*
 * Puts frames together from numbered packets, which may come twice, late, out of order or not at
 * all. Each packet is a header and the frame's next bytes, and all but the last carry as many. No
 * number in a packet is trusted. Only create and free allocate, and nothing makes a system call.
 */
#ifndef TOOLS_DRIVERS_PACKETS_H
#define TOOLS_DRIVERS_PACKETS_H

#include "tools/drivers/camera_output.h"

enum {
    PACKET_BYTES_MAX = 65507, /* what UDP over IPv4 carries */
    FRAME_PACKETS_MAX = 65536,
    /* A number further than this from the last frame's is believed when a second frame agrees. */
    NEAR_FRAMES = 64,
};

struct header_field {
    size_t offset, bytes;
};

struct packet_layout {
    size_t header_bytes;
    struct header_field frame, packet;
    uint64_t first_packet;
    bool big_endian; /* the header and the pixels */
};

struct assembler;

/* `last_number` is the frame that was published last, or 0. A counter that wraps goes on from it.
 */
struct assembler *assembler_create(const struct packet_layout *layout, size_t pixels,
                                   size_t element_bytes, uint64_t last_number, struct error *err);
/* NULL is allowed. */
void assembler_free(struct assembler *assembler);

enum packet_news {
    PACKET_REFUSED, /* malformed, repeated or late */
    PACKET_KEPT,    /* there is nothing new to publish */
    PACKET_GREW,    /* `frame` has more bytes than before */
    PACKET_ENDED,   /* `frame` is whole */
};

/* `frame` lasts until the next call, and has the `time_ns` of the first of its packets to come. */
enum packet_news assembler_take(struct assembler *assembler, const uint8_t *packet, size_t bytes,
                                int64_t time_ns, struct camera_frame *frame);

/* After a silence: drops the frames that were begun, and believes the next frame's number. */
void assembler_forget(struct assembler *assembler);

#endif
