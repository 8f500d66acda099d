#include "lib/steer/client.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "lib/settings/scalar.h"
#include "lib/steer/socket.h"
#include "lib/util/log.h"

struct exchange {
    const char *name;
    int socket;
    int64_t deadline_ns;
    char *reply;
    size_t length;
    struct error *err;
};

static int time_out(const struct exchange *exchange)
{
    return fail_runtime(exchange->err,
                        "loop '%s' did not answer in time; a change that it has not made by now "
                        "is dropped, but `open` and a ramp to zero go on",
                        exchange->name);
}

static int await(const struct exchange *exchange, short event)
{
    for (int64_t left_ns; (left_ns = exchange->deadline_ns - clock_now_ns()) > 0;) {
        struct timespec left = clock_timespec(left_ns);
        if (ppoll(&(struct pollfd){exchange->socket, event, 0}, 1, &left, NULL) > 0)
            return 0;
    }
    return time_out(exchange);
}

static int reach(struct exchange *exchange, const char *directory)
{
    char path[PATH_MAX];
    if (steer_socket_path(path, directory, exchange->name, exchange->err) < 0)
        return -1;
    exchange->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    while (exchange->socket < 0 || steer_connect(exchange->socket, path) < 0) {
        if (errno == ENOENT || errno == ECONNREFUSED)
            return fail_runtime(exchange->err, "loop '%s' is not running: nothing listens on %s",
                                exchange->name, path);
        if (errno == EACCES)
            return fail_runtime(exchange->err,
                                "%s: permission denied; only the daemon's user and "
                                "group may steer it",
                                path);
        if (errno != EAGAIN)
            return fail_errno(exchange->err, ERROR_RUNTIME, "%s", path);
        if (clock_now_ns() > exchange->deadline_ns)
            return time_out(exchange);
        clock_sleep(NS_PER_MS);
    }
    return 0;
}

/* A daemon that hangs up early is no error here, because its reply says why. */
static int send_line(const struct exchange *exchange, const char *line)
{
    for (size_t left = strlen(line); left;) {
        ssize_t sent = send(exchange->socket, line, left, MSG_NOSIGNAL);
        if (sent > 0) {
            line += sent;
            left -= (size_t)sent;
        } else if (errno != EAGAIN && errno != EINTR) {
            break;
        } else if (await(exchange, POLLOUT) < 0) {
            return -1;
        }
    }
    return 0;
}

static int receive(struct exchange *exchange)
{
    enum { CHUNK = 1 << 16 };
    while (exchange->length <= STEER_REPLY_MAX) {
        char *grown = realloc(exchange->reply, exchange->length + CHUNK + 1);
        if (!grown)
            return fail_memory(exchange->err);
        exchange->reply = grown;
        if (await(exchange, POLLIN) < 0)
            return -1;
        ssize_t got = recv(exchange->socket, grown + exchange->length, CHUNK, 0);
        if (got > 0) {
            exchange->length += (size_t)got;
        } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
            grown[exchange->length] = 0;
            return 0;
        }
    }
    return fail_runtime(exchange->err, "the reply is longer than %d bytes", STEER_REPLY_MAX);
}

/* The daemon has a working directory of its own. */
static char *format_from_here(struct steer_request request, struct error *err)
{
    char *path = NULL;
    if (request.verb == STEER_LOAD)
        request.key = path = path_resolve(request.key, NULL, err);
    else if (request.verb == STEER_SET && !request.directory)
        request.directory = path = getcwd(NULL, 0);
    char *line = path || request.verb != STEER_LOAD ? steer_request_format(&request, err) : NULL;
    free(path);
    return line;
}

char *steer_send(const char *directory, const char *name, const struct steer_request *request,
                 double seconds, struct error *err)
{
    int64_t deadline_ns = clock_now_ns() + (int64_t)(fmax(0, fmin(seconds, 1e9)) * 1e9);
    struct exchange exchange = {.name = name, .socket = -1, .deadline_ns = deadline_ns, .err = err};
    char *line = format_from_here(*request, err);
    const char *text = NULL;
    if (line && reach(&exchange, directory) == 0 && send_line(&exchange, line) == 0 &&
        receive(&exchange) == 0)
        text = steer_reply_parse(exchange.reply, exchange.length, err);
    free(line);
    if (exchange.socket >= 0)
        close(exchange.socket);
    if (text)
        return memmove(exchange.reply, text, strlen(text) + 1);
    free(exchange.reply);
    return NULL;
}

int steer_set(const char *directory, const char *name, const struct steer_setting settings[],
              size_t count, double seconds, struct error *err)
{
    struct steer_request request;
    if (steer_request_set(&request, settings, count, err) < 0)
        return -1;
    char *reply = steer_send(directory, name, &request, seconds, err);
    if (!reply)
        return -1;
    steer_log_warnings(reply);
    free(reply);
    return 0;
}

const char *steer_log_warnings(const char *text)
{
    const size_t label = strlen(LOG_WARNING_LABEL);
    for (const char *end;
         strncmp(text, LOG_WARNING_LABEL, label) == 0 && (end = strchr(text, '\n')); text = end + 1)
        log_warning("%.*s", (int)(end - text - label), text + label);
    return text;
}
