#include <stdlib.h>

#include "cli/camera_genicam.h"
#include "cli/command.h"
#include "lib/util/interrupt.h"
#include "shm/slice_map.h"
#include "tools/drivers/udp_camera.h"

struct options {
    struct udp_camera_settings camera;
    const char *shape, *type, *frame_at, *packet_at;
    long header, first_packet, slices;
};

#define FIELD(name) offsetof(struct options, name)

static const struct flag flags[] = {
    {"listen", FLAG_TEXT, FIELD(camera.listen), "ADDRESS:PORT",
     .help = "this host's address on the camera's network"},
    {"from", FLAG_TEXT, FIELD(camera.from), "ADDRESS",
     .help = "the camera's [the first to send a whole frame]"},
    {"shape", FLAG_TEXT, FIELD(shape), "WxH", .help = "of a frame"},
    {"type", FLAG_TEXT, FIELD(type), "TYPE", .help = "of a pixel, such as uint16"},
    {"header", FLAG_INTEGER, FIELD(header), "BYTES", "before a packet's pixels [12]", 2,
     .max = PACKET_BYTES_MAX - 1},
    {"frame-at", FLAG_TEXT, FIELD(frame_at), "OFFSET:BYTES",
     .help = "the frame's number in the header [0:8]"},
    {"packet-at", FLAG_TEXT, FIELD(packet_at), "OFFSET:BYTES",
     .help = "the packet's number in the header [8:4]"},
    {"first-packet", FLAG_INTEGER, FIELD(first_packet), "N",
     "the number of a frame's first packet [0]", .max = 1e9},
    {"big-endian", FLAG_SWITCH, FIELD(camera.layout.big_endian),
     .help = "the header and the pixels have their high bytes first"},
    {"slices", FLAG_INTEGER, FIELD(slices), "N", "publish each frame in N slices [whole]", 1,
     .max = SLICES_MAX},
    {"spin", FLAG_SWITCH, FIELD(camera.spin),
     .help = "poll for packets, which is faster and takes a whole core"},
    {0},
};

static const struct options defaults = {.header = 12, .frame_at = "0:8", .packet_at = "8:4"};

static int parse_field(const char *flag, const char *text, struct header_field *field,
                       struct error *err)
{
    char *colon, *end = NULL;
    field->offset = strtoul(text, &colon, 10);
    if (colon > text && *colon == ':')
        field->bytes = strtoul(colon + 1, &end, 10);
    return end && !*end ? 0 : fail_input(err, "--%s: '%s' is not like 4:2", flag, text);
}

static int run_udp(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    struct udp_camera_settings camera = options->camera;
    if (!camera.listen || !options->shape || !options->type)
        return fail_input(err, "give --listen, --shape and --type");
    if (shape_parse(options->shape, &camera.format.shape, err) < 0)
        return fail_prefix(err, "--shape");
    if (camera.format.shape.axes > 2)
        return fail_input(err, "--shape: a frame has at most two axes");
    camera.format.type = element_from_name(options->type);
    if (!element_is_real(camera.format.type))
        return fail_input(err, "--type: '%s' is not a type like uint16 or float32", options->type);
    if (parse_field("frame-at", options->frame_at, &camera.layout.frame, err) < 0 ||
        parse_field("packet-at", options->packet_at, &camera.layout.packet, err) < 0)
        return -1;
    camera.stream = call->operands[0];
    camera.format.slices = (size_t)options->slices;
    camera.layout.header_bytes = (size_t)options->header;
    camera.layout.first_packet = (uint64_t)options->first_packet;
    interrupt_catch();
    return udp_camera_run(&camera, err);
}

static const struct command udp = {
    .name = "udp",
    .summary = "Take frames that come as numbered UDP packets",
    .operands = "STREAM",
    .details = "Each packet is a header and the frame's next bytes, and all but the last carry as "
               "many. A frame with a hole is never published. The camera's number for a frame "
               "becomes the stream's count.",
    .example = "aortc camera udp wfs --listen 10.0.0.1:5000 --shape 240x240 --type uint16",
    .min_operands = 1,
    .max_operands = 1,
    .flags = flags,
    .defaults = &defaults,
    .options_size = sizeof defaults,
    .run = run_udp,
};

const struct command cmd_camera = {
    .name = "camera",
    .summary = "Publish a camera's frames on a stream",
    .details = "A driver runs until it is interrupted. aortc status shows its rate and losses.",
    .example = "aortc camera udp wfs --listen 10.0.0.1:5000 --shape 240x240 --type uint16",
    .subcommands = (const struct command *const[]){&camera_genicam, &udp, NULL},
};
