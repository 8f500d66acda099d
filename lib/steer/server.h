/*
 * The daemon's end of <stream directory>/<name>.sock. For the control thread alone. Nothing blocks:
 *
 *     poll steer_server_fd for POLLIN, among others, for 100 ms at most
 *     steer_server_service(server, clock_now_ns());
 *     while (ready for a request && (request = steer_server_next(server)))
 *         act on it; now or on a later turn, call steer_reply or steer_refuse
 */
#ifndef LIB_STEER_SERVER_H
#define LIB_STEER_SERVER_H

#include <stdbool.h>
#include <stdint.h>

#include "lib/steer/message.h"

enum {
    STEER_CLIENTS_MAX = 64, /* connected at once */
    STEER_WAITING_MAX = 32, /* requests unanswered */
    STEER_RATE_MAX = 2000,  /* requests a second */
};

struct steer_server;

/*
 * `directory` may be NULL, for where milk looks. The socket is for this user and for `group`, or
 * for the process's own group if that is NULL. Replaces the socket of a dead daemon, and fails if a
 * live one has the name.
 */
struct steer_server *steer_server_open(const char *directory, const char *name, const char *group,
                                       struct error *err);
/* Refuses the requests that are unanswered, and removes the socket. Takes NULL. */
void steer_server_close(struct steer_server *server);

int steer_server_fd(const struct steer_server *server);
/*
 * Accepts, reads and writes what can be done without blocking, and drops clients that are overdue.
 * The rate limit counts its seconds by `now_ns`.
 */
void steer_server_service(struct steer_server *server, int64_t now_ns);

/*
 * The oldest request not yet taken, or NULL. The caller must answer every request that it takes,
 * and the request is valid until then.
 */
const struct steer_request *steer_server_next(struct steer_server *server);
/* `text` is what the command prints, with its newlines, or NULL. The client may have left. */
void steer_reply(const struct steer_request *request, const char *text);
void steer_refuse(const struct steer_request *request, const struct error *why);

/*
 * Returns a descriptor with which any thread can ask whether the sender has given up. On failure it
 * is -1, and the sender then never counts as gone. Close the descriptor before answering, since the
 * sender reads until the connection ends.
 */
int steer_sender_watch(const struct steer_request *request);
bool steer_sender_has_left(int watch);

#endif
