/* A packet is one tagged message. Its head is the tag, so a body is sent from where it lies. */
#include "ucx/link.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "ucx/context.h"
#include "ucx/ports.h"

#define CONNECT_LIMIT_NS (5 * NS_PER_S)
/* The longest sleep, and the most that one turn of a wait counts for. */
enum { NAP_MS = 20 };
/* What fits one of the buffers of UCX's shared memory. */
enum { SHARED_PIECE = 8192 };

struct link {
    struct link_setup setup;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    ucp_address_t *address;
    size_t address_size;
    int events; /* a descriptor to sleep on */
    struct ports ports;
    char transport[64];
    void *body;
    void *unfinished; /* the request of a wait that was given up */
    const char *failure;
    /* Of the last receive. */
    ucp_tag_recv_info_t received;
};

static void link_close(struct link *link)
{
    if (!link)
        return;
    ports_abandon(&link->ports);
    if (link->endpoint) {
        ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
        void *request = ucp_ep_close_nbx(link->endpoint, &force);
        for (int64_t end = clock_now_ns() + NS_PER_S;
             UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS &&
             clock_now_ns() < end;)
            ucp_worker_progress(link->worker);
        if (UCS_PTR_IS_PTR(request))
            ucp_request_free(request);
    }
    if (link->unfinished) {
        ucp_request_cancel(link->worker, link->unfinished);
        ucp_request_free(link->unfinished);
    }
    if (link->address)
        ucp_worker_release_address(link->worker, link->address);
    if (link->worker)
        ucp_worker_destroy(link->worker);
    if (link->context)
        ucp_cleanup(link->context);
    free(link->body);
    free(link);
}

/* Notes the ports that UCX opens meanwhile, so only one thread at a time may call this. */
static int create_worker(struct link *link, struct error *err)
{
    const ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                            .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    struct ports before;
    if (ports_find(&before, NULL, err) < 0)
        return -1;
    link->context = context_open(link->setup.interface, err);
    if (!link->context)
        return -1;
    ucs_status_t status = ucp_worker_create(link->context, &parameters, &link->worker);
    if (status == UCS_OK)
        status = ucp_worker_get_efd(link->worker, &link->events);
    if (status == UCS_OK)
        status = ucp_worker_get_address(link->worker, &link->address, &link->address_size);
    if (status != UCS_OK)
        return context_fail("open a link", status, err);
    if (link->address_size > LINK_ADDRESS_MAX)
        return fail_runtime(err, "UCX's address is too long; name fewer transports in UCX_TLS");
    return ports_find(&link->ports, &before, err);
}

/* Held while a link opens or closes ports, so that each knows which are its own. */
static pthread_mutex_t ports_lock = PTHREAD_MUTEX_INITIALIZER;

static void link_release(struct link *link)
{
    pthread_mutex_lock(&ports_lock);
    link_close(link);
    pthread_mutex_unlock(&ports_lock);
}

static struct link *link_open(const struct link_setup *setup, struct error *err)
{
    struct link *link = buffer_alloc(1, sizeof *link);
    if (link)
        link->body = buffer_alloc(max_size(setup->body_max, 1), 1);
    if (!link || !link->body) {
        free(link);
        fail_memory(err);
        return NULL;
    }
    link->setup = *setup;
    /* UCX starts a thread, which is to take none of the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_mutex_lock(&ports_lock);
    int result = create_worker(link, err);
    pthread_mutex_unlock(&ports_lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result == 0)
        return link;
    link_release(link);
    return NULL;
}

static struct packet link_address(const struct link *link)
{
    return (struct packet){.body = link->address, .size = link->address_size};
}

static void sleep_on_events(struct link *link)
{
    struct pollfd events[] = {{.fd = link->events, .events = POLLIN},
                              {.fd = link->setup.stop_descriptor, .events = POLLRDHUP}};
    if (ucp_worker_arm(link->worker) == UCS_OK && poll(events, COUNT_OF(events), NAP_MS) > 0 &&
        !events[0].revents)
        link->failure = "the connection was closed";
}

static const char *await_request(struct link *link, void *request, struct link_wait wait)
{
    if (!UCS_PTR_IS_PTR(request))
        return link->failure = request ? ucs_status_string(UCS_PTR_STATUS(request)) : NULL;
    ucs_status_t status;
    int64_t waited_ns = 0, last_ns = clock_now_ns();
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        bool idle = ucp_worker_progress(link->worker) == 0;
        if (!idle && ucp_request_check_status(request) != UCS_INPROGRESS)
            continue;
        if (!link->failure && atomic_load_explicit(link->setup.stop, memory_order_relaxed))
            link->failure = "the connection was closed";
        if (!link->failure && waited_ns > wait.limit_ns)
            link->failure = "no answer came in time";
        if (link->failure) {
            link->unfinished = request;
            return link->failure;
        }
        if (idle && waited_ns >= wait.spin_ns)
            sleep_on_events(link);
        int64_t now = clock_now_ns();
        waited_ns += now - last_ns < NAP_MS * NS_PER_MS ? now - last_ns : NAP_MS * NS_PER_MS;
        last_ns = now;
    }
    ucp_request_free(request);
    if (status == UCS_ERR_MESSAGE_TRUNCATED)
        return link->failure = "a message was longer than any that was agreed";
    return status == UCS_OK ? NULL : (link->failure = ucs_status_string(status));
}

static const char *link_send(struct link *link, struct packet packet, struct link_wait wait)
{
    const ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                            .memory_type = UCS_MEMORY_TYPE_HOST};
    if (link->failure)
        return link->failure;
    return await_request(
        link, ucp_tag_send_nbx(link->endpoint, packet.body, packet.size, packet.head, &parameters),
        wait);
}

static void note_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                          void *argument)
{
    (void)request;
    if (status == UCS_OK)
        ((struct link *)argument)->received = *info;
}

static const char *link_receive(struct link *link, struct packet *packet, struct link_wait wait)
{
    const ucp_request_param_t parameters = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_CALLBACK |
                        UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .memory_type = UCS_MEMORY_TYPE_HOST,
        .cb.recv = note_received,
        .user_data = link};
    if (link->failure)
        return link->failure;
    const char *failure = await_request(
        link, ucp_tag_recv_nbx(link->worker, link->body, link->setup.body_max, 0, 0, &parameters),
        wait);
    *packet = (struct packet){link->received.sender_tag, link->body, link->received.length};
    return failure;
}

static void note_failure(void *argument, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    ((struct link *)argument)->failure = ucs_status_string(status);
}

/* From a line such as "lane[0]:  1:tcp/eth0.0 md[1] -> md[1]/tcp/sysdev[255] am am_bw#0". */
static void name_transport(struct link *link)
{
    char text[4096] = "", *rest = text;
    FILE *out = fmemopen(text, sizeof text - 1, "w");
    if (out) {
        ucp_ep_print_info(link->endpoint, out);
        fclose(out);
    }
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (strstr(line, " am ") && sscanf(line, "# lane[%*u]: %*u:%63[^ ]", link->transport) == 1)
            break;
    char *path = strrchr(link->transport, '.');
    if (path)
        *path = '\0';
}

static int link_connect(struct link *link, const void *address, size_t size, struct error *err)
{
    /* UCX takes no length, so it gets a copy that is padded to the most that an address may be. */
    char padded[2 * LINK_ADDRESS_MAX] = {0};
    memcpy(padded, address, min_size(size, LINK_ADDRESS_MAX));
    const ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                        .address = (const ucp_address_t *)padded,
                                        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                        .err_handler = {note_failure, link}};
    ucs_status_t status = ucp_ep_create(link->worker, &parameters, &link->endpoint);
    if (status != UCS_OK) {
        link->endpoint = NULL;
        return context_fail("connect", status, err);
    }
    /* After the second greeting each end knows that the other has had the first. */
    const struct link_wait wait = {.limit_ns = CONNECT_LIMIT_NS};
    struct packet greeting;
    for (int round = 0; round < 2; round++)
        if (link_send(link, (struct packet){0}, wait) || link_receive(link, &greeting, wait))
            return fail_runtime(
                err,
                "UCX cannot connect: %s; let the firewall pass all TCP ports between the two hosts",
                link->failure);
    name_transport(link);
    pthread_mutex_lock(&ports_lock);
    int result = ports_close(&link->ports, err);
    pthread_mutex_unlock(&ports_lock);
    return result;
}

static const char *link_transport(const struct link *link)
{
    return link->transport;
}

static size_t link_piece_size(const struct link *link)
{
    return strstr(link->transport, "/memory") ? SHARED_PIECE : SIZE_MAX;
}

REMOTE_EXPORT const struct links aortc_links = {
    .open = link_open,
    .address = link_address,
    .connect = link_connect,
    .close = link_release,
    .transport = link_transport,
    .piece_size = link_piece_size,
    .send = link_send,
    .receive = link_receive,
};
