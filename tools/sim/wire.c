#include "tools/sim/wire.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"

#include "lib/util/log.h"
#include "lib/util/random.h"
#include "shm/writer.h"
#include "tools/drivers/mirror_driver.h"
#include "tools/drivers/udp.h"
#include "tools/drivers/udp_sender.h"

enum { REMEMBERED_FRAMES = 256 };

struct wire {
    const struct stream *camera;
    struct udp_sender sender;
    size_t next_packet;
    double loss;
    struct random random;
    /* By frame number. The pacer knows a command's frame by its atime, which no packet carries. */
    _Atomic int64_t atimes_ns[REMEMBERED_FRAMES];

    int socket;
    struct writer *mirror;
    struct mirror_command *command;
    pthread_t thread;
    atomic_bool receiving;
};

static void *receive(void *context)
{
    struct wire *wire = context;
    const size_t expected = sizeof *wire->command + writer_frame_bytes(wire->mirror);
    while (wire->receiving) {
        ssize_t bytes = recv(wire->socket, wire->command, expected, MSG_TRUNC);
        if (bytes < 0)
            continue;
        if ((size_t)bytes != expected) {
            log_warning("a command has %zd bytes, and not the mirror's %zu", bytes, expected);
            continue;
        }
        uint64_t number = wire->command->frame;
        struct frame origin = {
            .count = number,
            .atime = clock_timespec(number ? wire->atimes_ns[number % REMEMBERED_FRAMES] : 0)};
        writer_write(wire->mirror, wire->command->values, &origin);
    }
    return NULL;
}

static int start_receiving(struct wire *wire, const char *address, struct stream *mirror,
                           struct error *err)
{
    /* A loop that wrote to this stream itself would get each of its commands back. */
    if (stream_lock(mirror, STREAM_LOCK_OWNER, err) < 0 ||
        !(wire->mirror = writer_open(mirror, err)) || (wire->socket = udp_listen(address, err)) < 0)
        return -1;
    wire->command = malloc(sizeof *wire->command + writer_frame_bytes(wire->mirror));
    if (!wire->command)
        return fail_memory(err);
    char text[ADDRESS_TEXT_SIZE];
    log_info("listening on %s", udp_address(wire->socket, text));
    wire->receiving = true;
    if (log_thread_create(&wire->thread, receive, wire) == 0)
        return 0;
    wire->receiving = false;
    return fail_runtime(err, "cannot start a thread");
}

static int start_sending(struct wire *wire, const struct wire_settings *settings, struct error *err)
{
    wire->sender.frame_bytes = stream_info(wire->camera)->bytes;
    wire->sender.payload = (size_t)settings->packet_bytes;
    wire->loss = settings->loss;
    if (udp_sender_packets(&wire->sender) > FRAME_PACKETS_MAX)
        return fail_input(err, "a frame would take over %d packets", FRAME_PACKETS_MAX);
    return wire->sender.socket = udp_connect(settings->frames_to, err);
}

struct wire *wire_open(const struct wire_settings *settings, const struct stream *camera,
                       struct stream *mirror, struct error *err)
{
    struct wire *wire = calloc(1, sizeof *wire);
    if (!wire) {
        fail_memory(err);
        return NULL;
    }
    wire->camera = camera;
    wire->socket = wire->sender.socket = -1;
    if ((!settings->frames_to || start_sending(wire, settings, err) >= 0) &&
        (!settings->commands_at || start_receiving(wire, settings->commands_at, mirror, err) == 0))
        return wire;
    wire_close(wire);
    return NULL;
}

void wire_close(struct wire *wire)
{
    if (!wire)
        return;
    if (atomic_exchange(&wire->receiving, false))
        pthread_join(wire->thread, NULL);
    if (wire->socket >= 0)
        close(wire->socket);
    if (wire->sender.socket >= 0)
        close(wire->sender.socket);
    writer_close(wire->mirror);
    free(wire->command);
    free(wire);
}

void wire_send(struct wire *wire, uint64_t number, struct timespec atime, size_t bytes)
{
    struct udp_sender *sender = &wire->sender;
    wire->atimes_ns[number % REMEMBERED_FRAMES] = atime.tv_sec * NS_PER_S + atime.tv_nsec;
    if (sender->socket < 0)
        return;
    const bool whole = bytes == sender->frame_bytes;
    const size_t end = whole ? udp_sender_packets(sender) : bytes / sender->payload;
    for (; wire->next_packet < end; wire->next_packet++) {
        udp_sender_pack(sender, number, stream_pixels(wire->camera), wire->next_packet);
        if (random_uniform(&wire->random) >= wire->loss)
            udp_sender_send(sender);
    }
    if (whole)
        wire->next_packet = 0;
}
