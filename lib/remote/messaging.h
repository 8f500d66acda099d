/* Checked messages on a link. Real-time safe. The texts are as in struct links. */
#ifndef LIB_REMOTE_MESSAGING_H
#define LIB_REMOTE_MESSAGING_H

#include "base/clock.h"
#include "lib/remote/message.h"
#include "lib/remote/module.h"

#define OUT_OF_TURN "a message came out of turn"

/* For control threads. Opening a card can take this long; heartbeats notice a dead peer sooner. */
static const struct link_wait CONTROL_WAIT = {.limit_ns = 60 * NS_PER_S};

static inline const char *message_send(struct link *link, struct message message,
                                       struct link_wait wait)
{
    return remote_links->send(link, message_pack(message), wait);
}

static inline const char *message_receive(struct link *link, struct message *message,
                                          struct link_wait wait)
{
    struct packet packet;
    const char *failure = remote_links->receive(link, &packet, wait);
    return failure ? failure : message_parse(packet, message);
}

/* What the other end of `link` needs to connect to it. */
static inline struct message message_address(const struct link *link)
{
    struct packet address = remote_links->address(link);
    return (struct message){.kind = MESSAGE_ADDRESS, .body = address.body, .size = address.size};
}

#endif
