#include "lib/device/remote_device.h"

#include <stdio.h>
#include <stdlib.h>

#include "lib/device/card_device.h"
#include "lib/device/cpu_device.h"
#include "lib/device/remote_band.h"
#include "lib/remote/description.h"

/* A guess at a frame's way there and back, in µs. It only decides where a lost band's rows go. */
#define ROUND_TRIP 30.0

struct remote_device {
    struct remote_owner owner;
    struct device_ops ops;
    struct device *there; /* as the worker has it */
};

static const struct remote_device *remote_of(const struct device *device)
{
    return (const struct remote_device *)device;
}

static int choose_engine(const struct device *device, const struct split_request *const *users,
                         size_t count, struct device_engine *engine, struct error *err)
{
    const struct remote_device *remote = remote_of(device);
    if (remote->there->ops->choose_engine(remote->there, users, count, engine, err) < 0)
        return -1;
    engine->backend = &remote_backend;
    if (device->id.kind == DEVICE_CPU)
        engine->name = remote_host_description(remote->owner.host)->engine;
    return 0;
}

static void explain(const struct device *device, const struct device_engine *engine,
                    const struct split_request *user, char text[DEVICE_TEXT_SIZE])
{
    const struct remote_device *remote = remote_of(device);
    const char *other = remote_host_description(remote->owner.host)->other_loop;
    if (other[0])
        snprintf(text, DEVICE_TEXT_SIZE, "%s was serving the loop at %s", device->name, other);
    else if (remote->there->ops->explain)
        remote->there->ops->explain(remote->there, engine, user, text);
    else
        snprintf(text, DEVICE_TEXT_SIZE, "uses %s", device->name);
}

static double estimate_us(const struct device *device, const struct device_engine *engine,
                          struct band_work work)
{
    const struct device *there = remote_of(device)->there;
    work.last_wave = 1; /* the worker's caches are not known here */
    return ROUND_TRIP + there->ops->estimate_us(there, engine, work);
}

static int node(const struct device *device, int processor)
{
    (void)device, (void)processor;
    return -1;
}

static void release(struct device *device)
{
    remote_host_release(remote_of(device)->owner.host, device);
    free(remote_of(device)->there);
}

static struct device *find_there(const struct description *description, struct device_id id,
                                 struct error *err)
{
    if (id.kind == DEVICE_CPU)
        return cpu_device_create(err);
    const struct described_card *described = &description->cards[id.index];
    if (description->card_count == 0) {
        fail_input(err, "the worker has no card: %s", description->no_card);
    } else if ((uint32_t)id.index >= description->card_count) {
        fail_input(err, "the worker's last card is cuda:%u", description->card_count - 1);
    } else if (described->failure[0]) {
        fail_runtime(err, "%s", described->failure);
    } else {
        struct card card = card_of_description(described);
        return card_device_from(&card, &remote_backend, err);
    }
    return NULL;
}

struct device *remote_device_create(struct device_id id, struct device *sibling,
                                    struct remote_access access, struct error *err)
{
    char name[DEVICE_NAME_SIZE];
    struct remote_host *host =
        sibling ? remote_of(sibling)->owner.host : remote_host_create(id.host, access, err);
    struct device *there = host ? find_there(remote_host_description(host), id, err) : NULL;
    struct remote_device *made = there ? malloc(sizeof *made) : NULL;
    if (!made) {
        if (there)
            fail_memory(err);
        if (host)
            remote_host_release(host, NULL);
        free(there);
        error_format_prefix(err, "%s", device_name(id, name));
        return NULL;
    }
    device_name(id, there->name);
    *made = (struct remote_device){.owner = {*there, host},
                                   .ops = {.choose_engine = choose_engine,
                                           .explain = explain,
                                           .matrix_bytes = there->ops->matrix_bytes,
                                           .estimate_us = estimate_us,
                                           .measure_speed = there->ops->measure_speed,
                                           .node = node,
                                           .release = release},
                                   .there = there};
    struct device *device = &made->owner.device;
    device->ops = &made->ops;
    device->noun = "remote device";
    device->route = INTO_CACHE;
    device->can_be_lost = true;
    remote_host_add(host, device);
    return device;
}

const char *remote_card_model(const struct device *device)
{
    return remote_host_description(remote_of(device)->owner.host)->cards[device->id.index].model;
}
