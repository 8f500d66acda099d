/* The sockets of the drivers, and of the programs that stand in for a camera or a mirror. */
#ifndef TOOLS_DRIVERS_UDP_H
#define TOOLS_DRIVERS_UDP_H

#include <stddef.h>

#include "lib/remote/address.h"

/* Both take ADDRESS:PORT, and return a socket or -1. A receive waits at most DRIVER_TURN_NS. */
int udp_listen(const char *address, struct error *err);
int udp_connect(const char *address, struct error *err);

/* The socket's own ADDRESS:PORT. Returns `text`. */
const char *udp_address(int socket, char text[ADDRESS_TEXT_SIZE]);

/* Sends on a connected socket, and never waits. Returns 0, or -1 with errno set. */
int udp_send(int socket, const void *packet, size_t bytes);

#endif
