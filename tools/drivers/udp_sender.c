#include "tools/drivers/udp_sender.h"

#include <string.h>

#include "base/memory.h"
#include "tools/drivers/udp.h"

size_t udp_sender_packets(const struct udp_sender *sender)
{
    return divide_up(sender->frame_bytes, sender->payload);
}

void udp_sender_pack(struct udp_sender *sender, uint64_t number, const void *frame, size_t index)
{
    const size_t first = index * sender->payload;
    const size_t bytes = min_size(sender->payload, sender->frame_bytes - first);
    memcpy(sender->packet, &number, sizeof number);
    memcpy(sender->packet + sizeof number, &(uint32_t){(uint32_t)index}, sizeof(uint32_t));
    memcpy(sender->packet + SENDER_HEADER_BYTES, (const char *)frame + first, bytes);
    sender->bytes = SENDER_HEADER_BYTES + bytes;
}

void udp_sender_send(const struct udp_sender *sender)
{
    udp_send(sender->socket, sender->packet, sender->bytes);
}
