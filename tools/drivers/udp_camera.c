#include "tools/drivers/udp_camera.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "lib/remote/address.h"
#include "lib/util/interrupt.h"
#include "lib/util/log.h"
#include "tools/drivers/tally.h"
#include "tools/drivers/udp.h"

/* After so long without a useful packet, the camera may be back with another port and count. */
#define SILENCE_NS (250 * NS_PER_MS)

struct camera {
    int socket;
    struct camera_output *output;
    struct assembler *assembler;
    struct sockaddr_storage sender;
    bool host_known; /* for good */
    bool sending;    /* `sender`, with its port, has been heard within SILENCE_NS */
    bool publishing; /* a whole frame has come */
    int64_t heard_ns, tended_ns;
    uint8_t packet[UINT16_MAX];
};

static bool same_sender(const struct sockaddr_storage *a, const struct sockaddr_storage *b,
                        bool port_too)
{
    const bool v4 = a->ss_family == AF_INET;
    const size_t host =
        v4 ? offsetof(struct sockaddr_in, sin_addr) : offsetof(struct sockaddr_in6, sin6_addr);
    const size_t host_bytes = v4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    const size_t port = offsetof(struct sockaddr_in, sin_port); /* the same in both families */
    const char *first = (const char *)a, *second = (const char *)b;
    return a->ss_family == b->ss_family && memcmp(first + host, second + host, host_bytes) == 0 &&
           (!port_too || memcmp(first + port, second + port, sizeof(in_port_t)) == 0);
}

static void tend(struct camera *camera, int64_t now_ns)
{
    camera->tended_ns = now_ns;
    camera_output_tend(camera->output);
    if (!camera->sending || now_ns - camera->heard_ns < SILENCE_NS)
        return;
    camera->sending = false;
    assembler_forget(camera->assembler);
    camera_output_abandon(camera->output);
}

static int take_packet(struct camera *camera, const struct sockaddr_storage *sender, size_t bytes,
                       struct error *err)
{
    struct camera_frame frame;
    enum packet_news news = PACKET_REFUSED;
    if (!(camera->host_known || camera->sending) ||
        same_sender(sender, &camera->sender, camera->sending))
        news = assembler_take(camera->assembler, camera->packet, bytes, camera_clock_ns(), &frame);
    if (news == PACKET_REFUSED) {
        camera_output_refuse(camera->output);
        return 0;
    }
    if (news != PACKET_KEPT && camera_output_publish(camera->output, &frame, err) < 0)
        return -1;
    camera->heard_ns = clock_now_ns();
    camera->sender = *sender;
    camera->sending = true;
    if (news != PACKET_ENDED)
        return 0;
    char text[ADDRESS_TEXT_SIZE];
    if (!camera->publishing)
        log_info("frames come from %s", address_text(sender, text));
    camera->publishing = camera->host_known = true;
    tend(camera, camera->heard_ns);
    return 0;
}

static int receive(struct camera *camera, bool spin, struct error *err)
{
    while (!interrupt_requested()) {
        struct sockaddr_storage sender = {0};
        ssize_t bytes =
            recvfrom(camera->socket, camera->packet, sizeof camera->packet, spin ? MSG_DONTWAIT : 0,
                     (struct sockaddr *)&sender, &(socklen_t){sizeof sender});
        if (bytes < 0 && errno != EAGAIN && errno != EINTR)
            return fail_errno(err, ERROR_RUNTIME, "cannot receive");
        if (bytes >= 0 && take_packet(camera, &sender, (size_t)bytes, err) < 0)
            return -1;
        int64_t now_ns = clock_now_ns();
        if (now_ns - camera->tended_ns >= DRIVER_TURN_NS)
            tend(camera, now_ns);
    }
    return 0;
}

static int find_host(struct camera *camera, const char *host, struct error *err)
{
    char text[2 * ADDRESS_TEXT_SIZE];
    struct address parts;
    snprintf(text, sizeof text, "%s:0", host);
    if (address_parse(text, &parts, NULL) < 0)
        return fail_input(err, "--from: '%s' is not an address like 10.0.0.2 or [fd00::2]", host);
    camera->host_known = true;
    return address_resolve(text, &camera->sender, err);
}

static int start(struct camera *camera, const struct udp_camera_settings *settings,
                 struct error *err)
{
    const struct camera_format *format = &settings->format;
    struct sockaddr_storage own = {0};
    char text[ADDRESS_TEXT_SIZE];
    if (settings->from && find_host(camera, settings->from, err) < 0)
        return -1;
    camera->output = camera_output_open(settings->stream, "udp", format, err);
    if (!camera->output)
        return -1;
    camera->assembler =
        assembler_create(&settings->layout, shape_count(format->shape), element_size(format->type),
                         camera_output_number(camera->output), err);
    if (!camera->assembler ||
        (settings->listen && (camera->socket = udp_listen(settings->listen, err)) < 0))
        return -1;
    getsockname(camera->socket, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    if (settings->from && own.ss_family != camera->sender.ss_family)
        return fail_input(err, "--from and --listen must both be IPv4, or both IPv6");
    log_info("listening on %s", address_text(&own, text));
    return 0;
}

int udp_camera_run(const struct udp_camera_settings *settings, struct error *err)
{
    struct camera camera = {.socket = settings->listen ? -1 : settings->socket};
    int result = start(&camera, settings, err) < 0 ? -1 : receive(&camera, settings->spin, err);
    if (camera.socket >= 0)
        close(camera.socket);
    assembler_free(camera.assembler);
    camera_output_close(camera.output);
    return result;
}
