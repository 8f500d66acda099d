#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "aortc/mirror_plugin.h"
#include "tools/drivers/mirror_driver.h"
#include "tools/drivers/packets.h"
#include "tools/drivers/udp.h"

struct udp_link {
    struct mirror_link link;
    int socket;
};

static int udp_link_open(struct mirror_link *link, size_t count, struct error *err)
{
    (void)link;
    const size_t most = (PACKET_BYTES_MAX - sizeof(struct mirror_command)) / sizeof(float);
    return count <= most ? 0 : fail_input(err, "a packet holds %zu values, not %zu", most, count);
}

static enum link_result udp_link_send(struct mirror_link *link,
                                      const struct mirror_command *command, size_t count,
                                      struct error *err)
{
    int socket = ((struct udp_link *)link)->socket;
    if (udp_send(socket, command, sizeof *command + count * sizeof(float)) == 0)
        return LINK_SENT;
    fail_errno(err, ERROR_RUNTIME, "cannot send");
    return LINK_LOST;
}

static void udp_link_close(struct mirror_link *link)
{
    close(((struct udp_link *)link)->socket);
    free(link);
}

struct mirror_link *udp_link_create(const char *address, struct error *err)
{
    int socket = udp_connect(address, err);
    if (socket < 0)
        return NULL;
    struct udp_link *udp = malloc(sizeof *udp);
    if (!udp) {
        close(socket);
        fail_memory(err);
        return NULL;
    }
    *udp = (struct udp_link){{"udp", udp_link_open, udp_link_send, udp_link_close}, socket};
    return &udp->link;
}

/* The library is never unloaded, since a vendor's threads may outlive its close. */
struct plugin_link {
    struct mirror_link link;
    __typeof__(aortc_mirror_open) *open;
    __typeof__(aortc_mirror_send) *send;
    __typeof__(aortc_mirror_close) *close;
    const char *argument;
    void *mirror;
    bool opened;
};

static int plugin_open(struct mirror_link *link, size_t count, struct error *err)
{
    struct plugin_link *plugin = (struct plugin_link *)link;
    const char *failure = plugin->open(plugin->argument, count, &plugin->mirror);
    plugin->opened = !failure;
    return failure ? fail_runtime(err, "the plug-in cannot open the mirror: %s", failure) : 0;
}

static enum link_result plugin_send(struct mirror_link *link, const struct mirror_command *command,
                                    size_t count, struct error *err)
{
    struct plugin_link *plugin = (struct plugin_link *)link;
    const char *failure = plugin->send(plugin->mirror, command->values, count, command->frame);
    if (!failure)
        return LINK_SENT;
    fail_runtime(err, "the plug-in cannot send: %s", failure);
    return LINK_FAILED;
}

static void plugin_close(struct mirror_link *link)
{
    struct plugin_link *plugin = (struct plugin_link *)link;
    if (plugin->opened)
        plugin->close(plugin->mirror);
    free(plugin);
}

struct mirror_link *plugin_link_create(const char *library, const char *argument, struct error *err)
{
    /* dlopen() would look for a bare name in the system's folders, and not in the working one. */
    char path[PATH_MAX];
    if (!realpath(library, path)) {
        fail_errno(err, ERROR_INPUT, "cannot find the plug-in %s", library);
        return NULL;
    }
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle) {
        fail_input(err, "cannot load the plug-in: %s", dlerror());
        return NULL;
    }
    struct plugin_link found = {{"plugin", plugin_open, plugin_send, plugin_close},
                                dlsym(handle, "aortc_mirror_open"),
                                dlsym(handle, "aortc_mirror_send"),
                                dlsym(handle, "aortc_mirror_close"),
                                .argument = argument};
    if (!found.open || !found.send || !found.close) {
        fail_input(err, "%s lacks aortc_mirror_open, aortc_mirror_send or aortc_mirror_close",
                   library);
        return NULL;
    }
    struct plugin_link *plugin = malloc(sizeof *plugin);
    if (!plugin) {
        fail_memory(err);
        return NULL;
    }
    *plugin = found;
    return &plugin->link;
}
