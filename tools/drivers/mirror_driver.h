/* Passes each command of a stream on to a mirror, in the vendor's order and units. */
#ifndef TOOLS_DRIVERS_MIRROR_DRIVER_H
#define TOOLS_DRIVERS_MIRROR_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* As `aortc mirror udp` sends it, on the little-endian processors that aortc runs on. */
struct mirror_command {
    uint64_t frame;
    float values[];
};

enum link_result { LINK_FAILED = -1, LINK_SENT, LINK_LOST };

/* The way to a mirror. */
struct mirror_link {
    const char *kind;
    /* Called once, when the number of values is known. */
    int (*open)(struct mirror_link *link, size_t count, struct error *err);
    /* Sets `err` unless the command was sent. A lost command is tried again; a failure is final. */
    enum link_result (*send)(struct mirror_link *link, const struct mirror_command *command,
                             size_t count, struct error *err);
    /* Frees the link, whether or not it was opened. */
    void (*close)(struct mirror_link *link);
};

struct mirror_link *udp_link_create(const char *address, struct error *err);
/* `argument` must outlive the link. */
struct mirror_link *plugin_link_create(const char *library, const char *argument,
                                       struct error *err);

struct mirror_driver_settings {
    const char *stream;
    const char *map; /* an index map, or NULL for the stream's order */
    double scale, offset;
    bool spin;
};

/* Runs until interrupt_requested(), and waits as long as need be for the stream and its commands.
 */
int mirror_driver_run(const struct mirror_driver_settings *settings, struct mirror_link *link,
                      struct error *err);

#endif
