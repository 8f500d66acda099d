/*
 * A link carries messages in order between two threads on different hosts, over whatever UCX finds
 * on one network interface: RDMA, TCP or, on loopback, shared memory. This folder becomes
 * aortc-remote.so. Its headers need neither UCX nor libsodium.
 */
#ifndef UCX_LINK_H
#define UCX_LINK_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Marks a table of functions that the programs look up in the module by its name. */
#define REMOTE_EXPORT __attribute__((visibility("default")))

enum { LINK_ADDRESS_MAX = 4096 };

/* A message as it travels. lib/remote/message.h says what it means. */
struct packet {
    uint64_t head;
    const void *body;
    size_t size;
};

struct link_setup {
    const char *interface;
    size_t body_max; /* of a packet that the link receives; a larger one is a failure */
    /* Every wait ends soon after this is set, and at once if `stop_descriptor` hangs up too. */
    const atomic_bool *stop;
    int stop_descriptor;
};

/* A wait spins at first, and then sleeps. Time in which the process did not run is not counted. */
struct link_wait {
    int64_t spin_ns, limit_ns;
};

struct link;

/*
 * Exported as "aortc_links". One thread at a time may use a link. Those that return a text return
 * NULL on success, or else a constant that says why not. The link can then only be closed.
 */
struct links {
    struct link *(*open)(const struct link_setup *setup, struct error *err);
    /* What the other end needs to connect. It lasts as long as the link. */
    struct packet (*address)(const struct link *link);
    /* Both ends call it at about the same time. Afterwards the link listens on no port. */
    int (*connect)(struct link *link, const void *address, size_t size, struct error *err);
    /* Takes NULL. */
    void (*close)(struct link *link);

    /* UCX's name for the transport, such as "tcp/eth0" or "rc_mlx5/mlx5_0:1". */
    const char *(*transport)(const struct link *link);
    /* A long body is best cut into messages of this size, to be worked on while others travel. */
    size_t (*piece_size)(const struct link *link);

    /* Returns when the body may be changed again. */
    const char *(*send)(struct link *link, struct packet packet, struct link_wait wait);
    /* The body is aligned to a cache line, and lasts until the next `receive`. */
    const char *(*receive)(struct link *link, struct packet *packet, struct link_wait wait);
};

#endif
