#include "lib/remote/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "base/memory.h"

enum { NAP_MS = 20, DIAL_NAPS = 75, ANSWER_NAPS = 500 };
enum { FRAMING = 2 * sizeof(uint64_t) };

static void adopt(struct connection *connection, int socket, const struct sockaddr_storage *peer)
{
    const struct timeval send_limit = {.tv_sec = 1};
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &send_limit, sizeof send_limit);
    connection->socket = socket;
    connection->filled = 0;
    connection->silent_ns = connection->beat_ns = 0;
    address_text(peer, connection->peer);
}

/* Uses up `naps`. */
static bool await_event(int socket, short event, const atomic_bool *stop, int *naps)
{
    while ((*naps)-- > 0 && !(stop && atomic_load(stop)))
        if (poll(&(struct pollfd){.fd = socket, .events = event}, 1, NAP_MS) > 0)
            return true;
    return false;
}

int connection_dial(struct connection *connection, const struct sockaddr_storage *address,
                    const atomic_bool *stop, struct error *err)
{
    int descriptor = socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor < 0)
        return fail_errno(
            err, ERROR_RUNTIME,
            "this process may not use the network; for a service, install the drop-in remote.conf");
    adopt(connection, descriptor, address);
    int cause =
        connect(descriptor, (const struct sockaddr *)address, sizeof *address) < 0 ? errno : 0;
    if (cause == EINPROGRESS && await_event(descriptor, POLLOUT, stop, &(int){DIAL_NAPS}))
        getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    if (cause == 0 && fcntl(descriptor, F_SETFL, 0) == 0)
        return 0;
    connection_close(connection);
    errno = cause == EINPROGRESS ? ETIMEDOUT : cause;
    return fail_errno(err, ERROR_RUNTIME, "cannot connect; is aortcd --worker running there?");
}

bool connection_accept(struct connection *connection, int listener)
{
    struct sockaddr_storage peer = {0};
    int socket =
        accept4(listener, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}, SOCK_CLOEXEC);
    if (socket >= 0)
        adopt(connection, socket, &peer);
    return socket >= 0;
}

void connection_close(struct connection *connection)
{
    if (connection->socket >= 0)
        close(connection->socket);
    connection->socket = -1;
}

int connection_send(struct connection *connection, struct message message, struct error *err)
{
    uint64_t framing[] = {message_pack(message).head, message.size};
    struct iovec parts[] = {{framing, FRAMING}, {(void *)message.body, message.size}};
    struct msghdr whole = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    if (sendmsg(connection->socket, &whole, MSG_NOSIGNAL) != (ssize_t)(FRAMING + message.size))
        return fail_runtime(err, "the connection was closed");
    return 0;
}

/* No byte beyond the message is read, since heartbeats may follow. */
int connection_poll(struct connection *connection, struct message *message, struct error *err)
{
    for (;;) {
        size_t size = connection->filled < FRAMING ? 0 : connection->incoming.size;
        if (size > sizeof connection->incoming.body)
            return fail_runtime(err, "it does not speak aortc's protocol; check the port");
        if (connection->filled == FRAMING + size)
            break;
        ssize_t count = recv(connection->socket, (char *)&connection->incoming + connection->filled,
                             FRAMING + size - connection->filled, MSG_DONTWAIT);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return 0;
        if (count <= 0)
            return fail_runtime(err, "the connection was closed");
        connection->filled += (size_t)count;
    }
    connection->filled = 0;
    const char *fault =
        message_parse((struct packet){connection->incoming.head, &connection->incoming.body,
                                      connection->incoming.size},
                      message);
    return fault ? fail_runtime(err, "%s", fault) : 1;
}

int connection_expect(struct connection *connection, enum message_kind kind,
                      const atomic_bool *stop, struct message *message, struct error *err)
{
    int result, naps = ANSWER_NAPS;
    while ((result = connection_poll(connection, message, err)) == 0)
        if (!await_event(connection->socket, POLLIN, stop, &naps))
            return fail_runtime(err, "no answer came in time");
    if (result < 0)
        return -1;
    if (message->kind == MESSAGE_REFUSAL)
        return fail_runtime(err, "%s", (const char *)message->body);
    return message->kind == kind ? 0 : fail_runtime(err, "a message came out of turn");
}

const char *connection_beat(struct connection *connection, int64_t limit_ns)
{
    int64_t now = clock_now_ns(), passed = now - connection->beat_ns;
    if (passed >= HEARTBEAT_NS / 2) {
        connection->silent_ns += passed < 2 * HEARTBEAT_NS ? passed : 2 * HEARTBEAT_NS;
        connection->beat_ns = now;
        send(connection->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    char beats[4096];
    ssize_t count = recv(connection->socket, beats, sizeof beats, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        return "the connection was closed";
    if (count > 0)
        connection->silent_ns = 0;
    return connection->silent_ns > limit_ns ? "its heartbeat stopped" : NULL;
}
