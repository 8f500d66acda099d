#include "cli/camera_genicam.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/util/interrupt.h"
#include "tools/drivers/genicam_camera.h"

enum { SIDE_MAX = 1 << 16 };

struct options {
    struct genicam_settings camera;
    const char *region;
    struct flag_texts features;
    bool list;
};

#define FIELD(name) offsetof(struct options, name)

static const struct flag flags[] = {
    {"list", FLAG_SWITCH, FIELD(list), .help = "list the cameras, and do nothing else"},
    {"id", FLAG_TEXT, FIELD(camera.id), "ID",
     .help = "an id or address from that list [the only camera]"},
    {"exposure", FLAG_REAL, FIELD(camera.exposure_s), "SECONDS", "of a frame [the camera's]", 1e-9,
     .max = 3600},
    {"rate", FLAG_REAL, FIELD(camera.rate_hz), "HZ", "run freely, with no trigger [the camera's]",
     1e-3, .max = 1e6},
    {"region", FLAG_TEXT, FIELD(region), "WxH+X+Y",
     .help = "the part of the sensor to read [the camera's]"},
    {"feature", FLAG_TEXTS, FIELD(features), "NAME=VALUE",
     .help = "set any feature, or run the command NAME; may be repeated"},
    {0},
};

static int parse_region(const char *text, struct genicam_settings *camera, struct error *err)
{
    int *const fields[] = {&camera->width, &camera->height, &camera->x, &camera->y};
    const char *at = text;
    for (size_t i = 0; i < COUNT_OF(fields) && isdigit((unsigned char)*at); i++) {
        char *end;
        long value = strtol(at, &end, 10);
        if (value > SIDE_MAX || (value == 0 && i < 2))
            break;
        *fields[i] = (int)value;
        if (!*end && i % 2 == 1)
            return 0;
        if (*end != (i == 0 ? 'x' : '+'))
            break;
        at = end + 1;
    }
    return fail_input(err, "--region: '%s' is not like 240x240 or 240x240+16+8", text);
}

static int run(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    if (options->list == (call->count == 1))
        return fail_input(err, "give either a stream or --list");
    if (options->list)
        return genicam_camera_list(stdout, err);
    struct genicam_settings camera = options->camera;
    camera.features = options->features.items;
    camera.feature_count = options->features.count;
    if (options->region && parse_region(options->region, &camera, err) < 0)
        return -1;
    interrupt_catch();
    return genicam_camera_run(call->operands[0], &camera, err);
}

const struct command camera_genicam = {
    .name = "genicam",
    .summary = "Take frames from a GigE Vision or USB3 Vision camera",
    .operands = "[STREAM]",
    .details = "The features are set in their order, and then the region, the exposure and the "
               "rate. The driver waits for a camera that is absent, and sets it up again when it "
               "comes back. Looking for a camera broadcasts on every network interface.",
    .example = "aortc camera genicam wfs --region 240x240 --exposure 0.0005 --rate 1000",
    .max_operands = 1,
    .flags = flags,
    .options_size = sizeof(struct options),
    .run = run,
};
