/*
 * A camera's packets: five bytes choose the layout, and then each packet follows its length. Every
 * byte of a frame that is given must have come from a packet.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tools/drivers/packets.h"

enum { CHOICES = 5 };

static void require(bool promise)
{
    if (!promise)
        abort();
}

/* The packet is copied so that the sanitizer sees a step past its end. No pixel is left 0. */
static void feed(struct assembler *assembler, const uint8_t *data, size_t bytes, size_t header,
                 size_t frame_bytes)
{
    uint8_t *packet = malloc(bytes);
    require(packet);
    for (size_t i = 0; i < bytes; i++)
        packet[i] = data[i] | (i >= header);
    struct camera_frame frame;
    enum packet_news news = assembler_take(assembler, packet, bytes, 1, &frame);
    if (news == PACKET_GREW || news == PACKET_ENDED) {
        require(news == PACKET_ENDED ? frame.bytes == frame_bytes : frame.bytes < frame_bytes);
        require(!memchr(frame.pixels, 0, frame.bytes));
    }
    free(packet);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < CHOICES)
        return 0;
    const struct packet_layout layout = {data[0] % 20,
                                         {data[1] >> 4, data[1] & 15},
                                         {data[2] >> 4, data[2] & 15},
                                         .first_packet = data[3] & 1,
                                         .big_endian = data[3] & 2};
    const size_t element_bytes = (size_t)1 << (data[3] >> 2 & 3), pixels = (size_t)data[4] + 1;
    struct assembler *assembler =
        assembler_create(&layout, pixels, element_bytes, data[3] >> 4, NULL);
    for (size_t at = CHOICES; assembler && at < size && data[at] < size - at; at += 1 + data[at]) {
        if (data[at] == 0)
            assembler_forget(assembler);
        else
            feed(assembler, data + at + 1, data[at], layout.header_bytes, pixels * element_bytes);
    }
    assembler_free(assembler);
    return 0;
}
