/* Each end proves that it has the key, by answering both ends' random challenges. */
#ifndef LIB_REMOTE_HANDSHAKE_H
#define LIB_REMOTE_HANDSHAKE_H

#include "lib/remote/connection.h"

/* The loop's side: connects, and does the whole handshake. After a failure the connection is
 * closed. */
int handshake_dial(struct connection *connection, const struct sockaddr_storage *address,
                   const char *key_file, const atomic_bool *stop, struct error *err);

/* The worker's side of a handshake, which starts as all zeros. */
struct handshake {
    bool greeted, proven;
    struct greeting loop, worker;
};

/* Takes the loop's next message and answers it, until `proven`. After a failure, close. */
int handshake_answer(struct handshake *handshake, struct connection *connection,
                     const struct secret *key, const struct message *message, struct error *err);

#endif
