#include "tools/drivers/udp.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "tools/drivers/tally.h"

/* The kernel grants no more than net.core.rmem_max. */
enum { RECEIVE_BYTES = 16 << 20 };

static int open_socket(const char *text, bool listens, struct error *err)
{
    struct sockaddr_storage address;
    struct address parts;
    int length = address_resolve(text, &address, err);
    if (length < 0 || address_parse(text, &parts, err) < 0)
        return -1;
    if (!listens && parts.port == 0)
        return fail_input(err, "cannot send to port 0");
    const struct timeval turn = {.tv_usec = DRIVER_TURN_NS / NS_PER_US};
    const struct sockaddr *to = (const struct sockaddr *)&address;
    int fd = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &turn, sizeof turn) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){RECEIVE_BYTES}, sizeof(int)) == 0 &&
        (address.ss_family != AF_INET6 ||
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int)) == 0) &&
        (listens ? bind(fd, to, (socklen_t)length) : connect(fd, to, (socklen_t)length)) == 0)
        return fd;
    fail_errno(err, ERROR_RUNTIME, "cannot %s %s", listens ? "listen on" : "send to", text);
    if (fd >= 0)
        close(fd);
    return -1;
}

int udp_listen(const char *address, struct error *err)
{
    return open_socket(address, true, err);
}

int udp_connect(const char *address, struct error *err)
{
    return open_socket(address, false, err);
}

const char *udp_address(int socket, char text[ADDRESS_TEXT_SIZE])
{
    struct sockaddr_storage own = {0};
    getsockname(socket, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    return address_text(&own, text);
}

int udp_send(int socket, const void *packet, size_t bytes)
{
    if (send(socket, packet, bytes, MSG_DONTWAIT) >= 0)
        return 0;
    /* A refusal is news of an earlier packet, and has kept the present packet from leaving. */
    return errno == ECONNREFUSED && send(socket, packet, bytes, MSG_DONTWAIT) >= 0 ? 0 : -1;
}
