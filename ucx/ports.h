/*
 * UCX's TCP transport listens on a port of its own choice, asks for no key there, and has no option
 * against that. It needs the port only until both ends are connected, so we then close it.
 */
#ifndef UCX_PORTS_H
#define UCX_PORTS_H

#include <stddef.h>

#include "base/error.h"

enum { PORTS_MAX = 256 };

/* Descriptors of sockets that listen on a network. */
struct ports {
    size_t count;
    int descriptors[PORTS_MAX];
};

/* The ports of this process, less those in `known`, which may be NULL. */
int ports_find(struct ports *ports, const struct ports *known, struct error *err);
/* Makes UCX accept nothing more on them. */
void ports_abandon(const struct ports *ports);
/* That, and closes the sockets. Their descriptors stay open, for UCX to close. */
int ports_close(struct ports *ports, struct error *err);

#endif
