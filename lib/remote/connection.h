/*
 * The TCP connection to a worker's port. The connection first carries the proofs of the key, so
 * that nobody reaches UCX without the key. Then it carries the heartbeats by which each end knows
 * that the other is there.
 */
#ifndef LIB_REMOTE_CONNECTION_H
#define LIB_REMOTE_CONNECTION_H

#include "base/clock.h"
#include "lib/remote/address.h"
#include "lib/remote/message.h"

#define HEARTBEAT_NS (50 * NS_PER_MS)

struct connection {
    int socket; /* -1 when it is closed */
    char peer[ADDRESS_TEXT_SIZE];
    int64_t silent_ns, beat_ns;
    /* The message that is coming in. */
    size_t filled;
    struct {
        uint64_t head, size;
        struct description body; /* the longest */
    } incoming;
};

/* Waits end when `stop`, which may be NULL, is set. */

int connection_dial(struct connection *connection, const struct sockaddr_storage *address,
                    const atomic_bool *stop, struct error *err);
/* False if nobody is waiting. */
bool connection_accept(struct connection *connection, int listener);
/* Does nothing to a connection that is closed already. */
void connection_close(struct connection *connection);

int connection_send(struct connection *connection, struct message message, struct error *err);
/* Never waits. Returns 1 with a message, which lasts until the next, 0 with none yet, or -1. */
int connection_poll(struct connection *connection, struct message *message, struct error *err);
/* Waits a few seconds for a message of that kind. A refusal becomes the error. */
int connection_expect(struct connection *connection, enum message_kind kind,
                      const atomic_bool *stop, struct message *message, struct error *err);

/*
 * Call it about every HEARTBEAT_NS. Returns NULL, or a constant that says why the other end is
 * gone: it has closed the connection, or been silent for `limit_ns` in which this process ran.
 */
const char *connection_beat(struct connection *connection, int64_t limit_ns);

#endif
