#include "cli/command.h"
#include "lib/util/interrupt.h"
#include "tools/drivers/mirror_driver.h"

struct options {
    struct mirror_driver_settings driver;
    const char *to, *argument;
};

#define FIELD(name) offsetof(struct options, name)
#define TEXT_FLAG(name, field, value, text)                  \
    {                                                        \
        name, FLAG_TEXT, FIELD(field), value, .help = (text) \
    }
#define REAL_FLAG(name, field, value, text)                            \
    {                                                                  \
        name, FLAG_REAL, FIELD(field), value, text, -1e30, .max = 1e30 \
    }
#define DRIVER_FLAGS                                                                             \
    TEXT_FLAG("map", driver.map, "ARRAY", "an index map with each value's place [in order]"),    \
        REAL_FLAG("scale", driver.scale, "S", "multiplies each value [1]"),                      \
        REAL_FLAG("offset", driver.offset, "O", "is then added to each value [0]"),              \
    {                                                                                            \
        "spin", FLAG_SWITCH, FIELD(driver.spin), .help = "always poll, which takes a whole core" \
    }

static const struct flag udp_flags[] = {
    TEXT_FLAG("to", to, "ADDRESS:PORT", "the mirror's"),
    DRIVER_FLAGS,
    {0},
};

static const struct flag plugin_flags[] = {
    TEXT_FLAG("argument", argument, "TEXT", "for the plug-in, such as a serial number"),
    DRIVER_FLAGS,
    {0},
};

static const struct options defaults = {.driver.scale = 1, .argument = ""};

static int drive(const struct invocation *call, struct mirror_link *link, struct error *err)
{
    if (!link)
        return -1;
    struct mirror_driver_settings settings = ((const struct options *)call->options)->driver;
    settings.stream = call->operands[0];
    interrupt_catch();
    int result = mirror_driver_run(&settings, link, err);
    link->close(link);
    return result;
}

static int run_udp(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    if (!options->to)
        return fail_input(err, "give --to ADDRESS:PORT");
    return drive(call, udp_link_create(options->to, err), err);
}

static int run_plugin(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    return drive(call, plugin_link_create(call->operands[1], options->argument, err), err);
}

static const struct command udp = {
    .name = "udp",
    .summary = "Send each command as a UDP packet",
    .operands = "STREAM",
    .details = "A packet is the number of the camera's frame (8 bytes) and then the values "
               "(float32), all little-endian.",
    .example = "aortc mirror udp dm --to 10.0.1.2:6000",
    .min_operands = 1,
    .max_operands = 1,
    .flags = udp_flags,
    .defaults = &defaults,
    .options_size = sizeof defaults,
    .run = run_udp,
};

static const struct command plugin = {
    .name = "plugin",
    .summary = "Give each command to a vendor's code",
    .operands = "STREAM LIBRARY",
    .details = "LIBRARY is a shared library with the three functions of aortc/mirror_plugin.h.",
    .example = "aortc mirror plugin dm ./my_mirror.so --map wiring.fits --scale 0.5 --offset 0.5",
    .min_operands = 2,
    .max_operands = 2,
    .flags = plugin_flags,
    .defaults = &defaults,
    .options_size = sizeof defaults,
    .run = run_plugin,
};

const struct command cmd_mirror = {
    .name = "mirror",
    .summary = "Pass a stream's commands on to a mirror",
    .details = "A driver runs until it is interrupted, and then leaves the mirror as it is. It "
               "never sends a value that is not finite. aortc status shows its rate and losses.",
    .example = "aortc mirror udp dm --to 10.0.1.2:6000",
    .subcommands = (const struct command *const[]){&udp, &plugin, NULL},
};
