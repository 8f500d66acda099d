#include "lib/worker/session.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/util/log.h"

/* Longer than a loop waits for a worker, so that the loop is the first to give up. */
#define SILENCE_LIMIT_NS (3 * NS_PER_S)

struct session {
    struct connection connection;
    struct band_host *host;
    struct link *control;
    pthread_t thread;
    atomic_bool stop;
    _Atomic(const char *) failure;
    /* The thread's, in the order in which they were opened. The loop knows each by its number. */
    size_t count;
    struct {
        uint16_t number;
        struct served_band *band;
    } bands[MESSAGE_BANDS_MAX];
};

static size_t place_of(const struct session *session, uint16_t number)
{
    size_t place = 0;
    while (place < session->count && session->bands[place].number != number)
        place++;
    return place;
}

static void place_threads(const struct session *session)
{
    for (size_t i = 0; i < session->count; i++)
        served_band_place(session->bands[i].band, i);
}

static const char *conclude(struct session *session, int result, struct error *err)
{
    if (result < 0)
        log_warning("refused the loop: %s", err->text);
    return message_send(session->control,
                        result < 0 ? message_refusal(err->text)
                                   : (struct message){.kind = MESSAGE_DONE},
                        CONTROL_WAIT);
}

static const char *open_band(struct session *session, const struct message *order)
{
    struct error err;
    struct served_band *band = served_band_open(session->host, order->body, &err);
    if (!band)
        return conclude(session, -1, &err);
    session->bands[session->count].number = order->serial;
    session->bands[session->count++].band = band;
    struct message address;
    const char *failure = message_send(session->control, served_band_address(band), CONTROL_WAIT);
    if (failure || (failure = message_receive(session->control, &address, CONTROL_WAIT)))
        return failure;
    if (address.kind != MESSAGE_ADDRESS)
        return OUT_OF_TURN;
    if (served_band_start(band, &address, &err) < 0) {
        log_warning("%s", err.text);
        return "a band could not be started";
    }
    place_threads(session);
    return NULL;
}

static void close_band(struct session *session, size_t place)
{
    served_band_close(session->bands[place].band);
    session->count--;
    memmove(&session->bands[place], &session->bands[place + 1],
            (session->count - place) * sizeof *session->bands);
}

static const char *obey(struct session *session, const struct message *message)
{
    size_t place = place_of(session, message->serial);
    if (place == session->count)
        return message->kind == MESSAGE_OPEN ? open_band(session, message) : OUT_OF_TURN;
    struct served_band *band = session->bands[place].band;
    struct error err;
    switch (message->kind) {
    case MESSAGE_LOAD:
        return conclude(session, served_band_load(band, session->control, message, &err), &err);
    case MESSAGE_UNLOAD:
        return conclude(session, served_band_unload(band, message->slot, &err), &err);
    case MESSAGE_HALT:
        served_band_halt(band);
        return conclude(session, 0, NULL);
    case MESSAGE_CLOSE:
        served_band_halt(band);
        close_band(session, place);
        place_threads(session);
        return conclude(session, 0, NULL);
    default:
        return OUT_OF_TURN;
    }
}

static void *serve(void *argument)
{
    struct session *session = argument;
    const struct link_wait wait = {.limit_ns = INT64_MAX}; /* a lost heartbeat ends the wait */
    const char *failure = NULL;
    for (struct message message;
         !failure && !(failure = message_receive(session->control, &message, wait));)
        failure = obey(session, &message);
    atomic_compare_exchange_strong(&session->failure, &(const char *){NULL}, failure);
    return NULL;
}

static int connect_control(struct session *session, struct error *err)
{
    struct connection *connection = &session->connection;
    struct link_setup setup = {session->host->interface, MESSAGE_LENGTH_MAX * sizeof(uint16_t),
                               &session->stop, connection->socket};
    struct message address;
    session->control = remote_links->open(&setup, err);
    if (!session->control ||
        connection_send(connection, message_address(session->control), err) < 0 ||
        connection_expect(connection, MESSAGE_ADDRESS, NULL, &address, err) < 0 ||
        remote_links->connect(session->control, address.body, address.size, err) < 0)
        return -1;
    int cause = pthread_create(&session->thread, NULL, serve, session);
    if (cause)
        return fail_runtime(err, "cannot start the session's thread: %s", strerror(cause));
    pthread_setname_np(session->thread, "aortc-session");
    return 0;
}

struct session *session_start(struct connection *connection, struct band_host *host,
                              struct error *err)
{
    struct session *session = buffer_alloc(1, sizeof *session);
    if (!session) {
        fail_memory(err);
        return NULL;
    }
    session->connection = *connection;
    session->host = host;
    host->failure = &session->failure;
    if (connect_control(session, err) == 0) {
        connection->socket = -1;
        return session;
    }
    remote_links->close(session->control);
    free(session);
    return NULL;
}

const char *session_beat(struct session *session)
{
    const char *gone = connection_beat(&session->connection, SILENCE_LIMIT_NS);
    return gone ? gone : atomic_load(&session->failure);
}

const char *session_peer(const struct session *session)
{
    return session->connection.peer;
}

void session_end(struct session *session)
{
    if (!session)
        return;
    atomic_store(&session->stop, true);
    shutdown(session->connection.socket, SHUT_RDWR);
    pthread_join(session->thread, NULL);
    for (size_t i = 0; i < session->count; i++)
        served_band_halt(session->bands[i].band);
    while (session->count > 0)
        close_band(session, session->count - 1);
    remote_links->close(session->control);
    connection_close(&session->connection);
    free(session);
}
