#include "lib/steer/server.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/steer/socket.h"

enum { FIRST_BUFFER = 4096 };
#define TIMEOUT_NS (5 * NS_PER_S)

enum phase { PHASE_FREE, PHASE_READING, PHASE_QUEUED, PHASE_TAKEN, PHASE_WRITING };

struct client {
    struct steer_request request; /* first, so that a request leads back to its client */
    struct steer_server *server;
    enum phase phase;
    int socket;
    char *buffer; /* the request, and then the reply */
    size_t size, done;
    int64_t since_ns; /* when this phase began, or a reply last made progress */
};

struct steer_server {
    struct steer_listener listener;
    char *group;
    int epoll;
    int64_t second_ns; /* the start of the second for which `requests` is counted */
    size_t requests;
    struct client clients[STEER_CLIENTS_MAX];
};

static struct client *clients_end(struct steer_server *server)
{
    return server->clients + STEER_CLIENTS_MAX;
}

/*
 * Moves a client to `phase`. Its socket is in the epoll set only while reading or writing. In the
 * other phases, a client that hung up would make every epoll_wait() return at once.
 */
static void enter(struct client *client, enum phase phase)
{
    int epoll = client->server->epoll;
    if (client->phase == PHASE_READING || client->phase == PHASE_WRITING)
        epoll_ctl(epoll, EPOLL_CTL_DEL, client->socket, NULL);
    client->phase = phase;
    client->since_ns = clock_now_ns();
    struct epoll_event event = {phase == PHASE_READING ? EPOLLIN : EPOLLOUT, {.ptr = client}};
    if (phase == PHASE_READING || phase == PHASE_WRITING)
        epoll_ctl(epoll, EPOLL_CTL_ADD, client->socket, &event);
}

static void drop(struct client *client)
{
    enter(client, PHASE_FREE);
    close(client->socket);
    free(client->buffer);
    client->buffer = NULL;
}

static void write_reply(struct client *client)
{
    ssize_t sent = send(client->socket, client->buffer + client->done, client->size - client->done,
                        MSG_NOSIGNAL);
    if (sent > 0) {
        client->done += (size_t)sent;
        client->since_ns = clock_now_ns();
    }
    if (client->done == client->size || (sent < 0 && errno != EAGAIN && errno != EINTR))
        drop(client);
}

static void answer(struct client *client, enum error_kind kind, const char *text)
{
    char *reply = steer_reply_format(kind, text, NULL);
    free(client->buffer);
    client->buffer = reply;
    if (!reply) {
        drop(client);
        return;
    }
    client->size = strlen(reply);
    client->done = 0;
    enter(client, PHASE_WRITING);
    write_reply(client);
}

void steer_reply(const struct steer_request *request, const char *text)
{
    answer((struct client *)request, ERROR_NONE, text ? text : "");
}

void steer_refuse(const struct steer_request *request, const struct error *why)
{
    answer((struct client *)request, why->kind ? why->kind : ERROR_RUNTIME, why->text);
}

/* Opening the loop is the emergency stop, so no limit applies to it. */
static int admit(struct client *client, size_t length, struct error *err)
{
    struct steer_server *server = client->server;
    if (steer_request_parse(client->buffer, length, &client->request, err) < 0)
        return -1;
    if (client->request.verb == STEER_OPEN)
        return 0;
    if (++server->requests > STEER_RATE_MAX)
        return fail_runtime(err,
                            "more than %d requests a second; send fast changes through a stream",
                            STEER_RATE_MAX);
    size_t waiting = 0;
    for (struct client *other = server->clients; other < clients_end(server); other++)
        waiting += other->phase == PHASE_QUEUED || other->phase == PHASE_TAKEN;
    if (waiting >= STEER_WAITING_MAX)
        return fail_runtime(err, "%d requests are waiting already; try again", STEER_WAITING_MAX);
    return 0;
}

static int make_room(struct client *client, struct error *err)
{
    if (client->done < client->size)
        return 0;
    if (client->size == STEER_REQUEST_MAX)
        return fail_input(err, "the request is longer than %d bytes", STEER_REQUEST_MAX);
    size_t size = client->size ? STEER_REQUEST_MAX : FIRST_BUFFER;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a dropped client's buffer is NULL again. */
    char *buffer = realloc(client->buffer, size);
    if (!buffer)
        return fail_memory(err);
    client->buffer = buffer;
    client->size = size;
    return 0;
}

static void read_request(struct client *client)
{
    struct error err;
    if (make_room(client, &err) < 0) {
        steer_refuse(&client->request, &err);
        return;
    }
    char *fresh = client->buffer + client->done;
    ssize_t got = recv(client->socket, fresh, client->size - client->done, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0) {
        answer(client, ERROR_INPUT, "the request ended before its newline");
        return;
    }
    client->done += (size_t)got;
    const char *newline = memchr(fresh, '\n', (size_t)got);
    if (newline && admit(client, (size_t)(newline - client->buffer), &err) < 0)
        steer_refuse(&client->request, &err);
    else if (newline)
        enter(client, PHASE_QUEUED);
}

static struct client *longest_in(struct steer_server *server, enum phase phase)
{
    struct client *longest = NULL;
    for (struct client *client = server->clients; client < clients_end(server); client++)
        if (client->phase == phase && (!longest || client->since_ns < longest->since_ns))
            longest = client;
    return longest;
}

/* When all places are taken, the client that has been slowest to send or to read is dropped. */
static struct client *find_place(struct steer_server *server)
{
    struct client *client = longest_in(server, PHASE_FREE);
    if (!client && ((client = longest_in(server, PHASE_READING)) ||
                    (client = longest_in(server, PHASE_WRITING))))
        drop(client);
    return client;
}

static void accept_clients(struct steer_server *server)
{
    for (size_t i = 0; i < STEER_CLIENTS_MAX - STEER_WAITING_MAX; i++) {
        int socket = accept4(server->listener.socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0)
            return;
        struct client *client = find_place(server);
        if (!client) {
            close(socket);
            return;
        }
        *client = (struct client){.server = server, .socket = socket};
        enter(client, PHASE_READING);
        read_request(client);
    }
}

static int start_listening(struct steer_server *server, const char *path, struct error *err)
{
    if (steer_listen(&server->listener, path, server->group, err) < 0)
        return -1;
    struct epoll_event event = {EPOLLIN, {.ptr = NULL}};
    if (epoll_ctl(server->epoll, EPOLL_CTL_ADD, server->listener.socket, &event) < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot watch %s", path);
    return 0;
}

/* Cleaning out the stream directory must not leave a closed loop that nobody can open. */
static void restore_socket(struct steer_server *server)
{
    if (server->listener.socket >= 0 && steer_listener_current(&server->listener))
        return;
    char path[PATH_MAX];
    memcpy(path, server->listener.path, sizeof path);
    steer_unlisten(&server->listener);
    start_listening(server, path, NULL);
}

void steer_server_service(struct steer_server *server, int64_t now_ns)
{
    if (now_ns - server->second_ns >= NS_PER_S) {
        server->second_ns = now_ns;
        server->requests = 0;
        restore_socket(server);
    }
    struct epoll_event events[STEER_CLIENTS_MAX + 1];
    int count = epoll_wait(server->epoll, events, COUNT_OF(events), 0);
    bool knocking = false;
    for (int i = 0; i < count; i++) {
        struct client *client = events[i].data.ptr;
        if (!client)
            knocking = true;
        else if (client->phase == PHASE_READING)
            read_request(client);
        else
            write_reply(client);
    }
    for (struct client *client = server->clients; client < clients_end(server); client++)
        if ((client->phase == PHASE_READING || client->phase == PHASE_WRITING) &&
            now_ns - client->since_ns > TIMEOUT_NS)
            drop(client);
    if (knocking)
        accept_clients(server);
}

int steer_sender_watch(const struct steer_request *request)
{
    return fcntl(((const struct client *)request)->socket, F_DUPFD_CLOEXEC, 0);
}

bool steer_sender_has_left(int watch)
{
    struct pollfd state = {.fd = watch};
    return poll(&state, 1, 0) > 0 && (state.revents & POLLHUP);
}

const struct steer_request *steer_server_next(struct steer_server *server)
{
    struct client *client;
    /* A `close` that its user gave up on must not move the mirror a minute later. */
    while ((client = longest_in(server, PHASE_QUEUED)) && client->request.verb != STEER_OPEN &&
           steer_sender_has_left(client->socket))
        drop(client);
    if (!client)
        return NULL;
    enter(client, PHASE_TAKEN);
    return &client->request;
}

int steer_server_fd(const struct steer_server *server)
{
    return server->epoll;
}

static int start(struct steer_server *server, const char *directory, const char *name,
                 const char *group, struct error *err)
{
    server->listener.socket = -1;
    if ((server->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return fail_errno(err, ERROR_RUNTIME, "the control socket");
    if (group && !(server->group = strdup(group)))
        return fail_memory(err);
    char path[PATH_MAX];
    return steer_socket_path(path, directory, name, err) < 0 ? -1
                                                             : start_listening(server, path, err);
}

struct steer_server *steer_server_open(const char *directory, const char *name, const char *group,
                                       struct error *err)
{
    struct steer_server *server = calloc(1, sizeof *server);
    if ((server ? start(server, directory, name, group, err) : fail_memory(err)) == 0)
        return server;
    steer_server_close(server);
    return NULL;
}

void steer_server_close(struct steer_server *server)
{
    if (!server)
        return;
    steer_unlisten(&server->listener);
    for (struct client *client = server->clients; client < clients_end(server); client++) {
        if (client->phase == PHASE_QUEUED || client->phase == PHASE_TAKEN)
            answer(client, ERROR_RUNTIME, "the daemon is stopping");
        if (client->phase != PHASE_FREE)
            drop(client);
    }
    if (server->epoll >= 0)
        close(server->epoll);
    free(server->group);
    free(server);
}
