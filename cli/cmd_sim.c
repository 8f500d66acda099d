#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "lib/util/interrupt.h"
#include "lib/util/json.h"
#include "shm/slice_map.h"
#include "tools/drivers/udp_sender.h"
#include "tools/sim/files.h"
#include "tools/sim/sim.h"

enum {
    DEFAULT_SUBAPERTURES = 12,
    DEFAULT_PIXELS = 8,
    DEFAULT_SPOT_FLUX = 4000,
    WIDEST_WOOFER = 32
};

struct options {
    struct sim_settings sim;
    const char *response, *reference, *valid, *sines, *cameras, *mirrors;
    long subapertures, pixels, frames, settle, seed, slices;
    int type;
    bool json;
};

#define FIELD(name) offsetof(struct options, name)

static const struct flag flags[] = {
    {"response", FLAG_TEXT, FIELD(response), "ARRAY",
     .help = "a linear sensor, with a frame per actuator [a Shack-Hartmann]"},
    {"reference", FLAG_TEXT, FIELD(reference), "ARRAY",
     .help = "that sensor's frame for a flat wavefront [0]"},
    {"subapertures", FLAG_INTEGER, FIELD(subapertures), "N", "across the Shack-Hartmann [12]", 2,
     .max = 128},
    {"pixels", FLAG_INTEGER, FIELD(pixels), "N", "across a subaperture [8]", 2, .max = 64},
    {"save-valid", FLAG_TEXT, FIELD(valid), "ARRAY", .help = "save the map of lit subapertures"},
    {"type", FLAG_CHOICE, FIELD(type), "float32|uint16", .help = "of the frames [float32]"},
    {"slices", FLAG_INTEGER, FIELD(slices), "N",
     "publish each frame in N slices, over 80% of its time [whole]", 1, .max = SLICES_MAX},
    {"more-cameras", FLAG_TEXT, FIELD(cameras), "STREAM,...",
     .help = "further cameras on the same wavefront, each with its own noise"},
    {"more-mirrors", FLAG_TEXT, FIELD(mirrors), "STREAM:KIND,...",
     .help = "further mirrors; KIND is tilt, or the actuators across a woofer"},
    {"flux", FLAG_REAL, FIELD(sim.plant.flux), "F",
     "multiplies the image [4000 a spot; 1 with --response]", .max = 1e12},
    {"bias", FLAG_REAL, FIELD(sim.plant.bias), "B", "added to each pixel [0]", -1e12, .max = 1e12},
    {"noise", FLAG_REAL, FIELD(sim.plant.read_noise), "RMS", "read noise [0]", .max = 1e12},
    {"photon-noise", FLAG_SWITCH, FIELD(sim.plant.photon_noise),
     .help = "add a variance equal to the light"},
    {"turbulence", FLAG_REAL, FIELD(sim.plant.weather.rms), "RMS", "in the mirror's units [0]",
     .max = 1e9},
    {"wind", FLAG_REAL, FIELD(sim.plant.weather.wind_speed), "M/S", "its speed [10]", .max = 1e4},
    {"wind-direction", FLAG_REAL, FIELD(sim.plant.weather.wind_direction), "DEGREES",
     "from +x towards +y [0]", -360, .max = 360},
    {"diameter", FLAG_REAL, FIELD(sim.plant.weather.diameter), "M", "of the telescope [8]", 1e-3,
     .max = 1e3},
    {"sine", FLAG_TEXT, FIELD(sines), "HZ:AMPLITUDE,...",
     .help = "swing the tilt, and report its rejection"},
    {"delay", FLAG_REAL, FIELD(sim.plant.delay), "FRAMES",
     "from a frame to its command's effect [2]", 1, .max = 1000},
    {"rate", FLAG_REAL, FIELD(sim.plant.rate), "HZ", "frames a second [1000]", 0.01, .max = 1e6},
    {"lock-step", FLAG_SWITCH, FIELD(sim.pacing.lock_step),
     .help = "while the mirror is driven, wait for each frame's command"},
    {"pace", FLAG_TEXT, FIELD(sim.pacing.pace), "STREAM",
     .help = "lock-step, waiting for this stream while the mirror is not driven"},
    {"patience", FLAG_REAL, FIELD(sim.pacing.timeout), "SECONDS",
     "the longest wait in lock-step [0.5]", 1e-3, .max = 3600},
    {"await-loop", FLAG_SWITCH, FIELD(sim.await_loop),
     .help = "repeat the first frame until the loop is closed"},
    {"frames-to", FLAG_TEXT, FIELD(sim.wire.frames_to), "ADDRESS:PORT",
     .help = "also send CAMERA's frames to aortc camera udp"},
    {"packet-bytes", FLAG_INTEGER, FIELD(sim.wire.packet_bytes), "N", "of pixels in each [1440]", 1,
     .max = SENDER_PAYLOAD_MAX},
    {"packet-loss", FLAG_REAL, FIELD(sim.wire.loss), "SHARE", "drop so many of them [0]", .max = 1},
    {"commands-at", FLAG_TEXT, FIELD(sim.wire.commands_at), "ADDRESS:PORT",
     .help = "listen for aortc mirror udp, and write its commands to MIRROR"},
    {"frames", FLAG_INTEGER, FIELD(frames), "N", "stop after so many [at Ctrl-C]", 1, .max = 1e15},
    {"settle", FLAG_INTEGER, FIELD(settle), "N", "leave the first frames out of the report [0]",
     .max = 1e15},
    {"truth", FLAG_TEXT, FIELD(sim.truth), "STREAM",
     .help = "publish each frame's disturbance and residual rms"},
    {"seed", FLAG_INTEGER, FIELD(seed), "N", .help = "of turbulence and noise [1]"},
    {"json", FLAG_SWITCH, FIELD(json), .help = "report as JSON"},
    {0},
};

static const struct options defaults = {
    .sim.plant = {.rate = 1000,
                  .delay = 2,
                  .weather = {.diameter = 8, .wind_speed = 10},
                  .flux = NAN},
    .sim.pacing.timeout = 0.5,
    .sim.wire.packet_bytes = 1440,
    .seed = 1,
};

static int parse_sines(const char *text, struct plant_settings *plant, struct error *err)
{
    for (const char *at = text; at; at = *at ? at + 1 : NULL) {
        if (plant->sine_count == PLANT_MAX_SINES)
            return fail_input(err, "--sine: more than %d", PLANT_MAX_SINES);
        struct sine *sine = &plant->sines[plant->sine_count++];
        char *end;
        sine->hertz = strtod(at, &end);
        sine->amplitude = *end == ':' ? strtod(end + 1, &end) : NAN;
        if (!(sine->amplitude > 0 && sine->amplitude < 1e9) || (*end && *end != ','))
            return fail_input(err, "--sine: '%s' is not like 10:0.5,25:0.1", text);
        if (!(sine->hertz > 0 && sine->hertz < plant->rate / 2))
            return fail_input(err, "--sine: %g Hz is not between 0 and half the rate", sine->hertz);
        at = end;
    }
    return 0;
}

/* Takes the first `length` bytes of `text`. */
static int copy_name(char name[STREAM_NAME_MAX + 1], const char *text, size_t length,
                     struct error *err)
{
    char *copy = strndup(text, length);
    int result = copy ? stream_name_check(copy, err) : fail_memory(err);
    if (result == 0)
        snprintf(name, STREAM_NAME_MAX + 1, "%s", copy);
    free(copy);
    return result;
}

static int parse_cameras(const char *text, struct sim_settings *sim, struct error *err)
{
    for (const char *at = text; at; at = *at ? at + 1 : NULL) {
        if (++sim->plant.more_cameras == PLANT_MAX_CAMERAS)
            return fail_input(err, "--more-cameras: more than %d in all", PLANT_MAX_CAMERAS);
        size_t length = strcspn(at, ",");
        if (copy_name(sim->cameras[sim->plant.more_cameras], at, length, err) < 0)
            return fail_prefix(err, "--more-cameras");
        at += length;
    }
    return 0;
}

static int parse_mirrors(const char *text, struct sim_settings *sim, struct error *err)
{
    for (const char *at = text; at; at = *at ? at + 1 : NULL) {
        if (++sim->plant.more_mirrors == PLANT_MAX_MIRRORS)
            return fail_input(err, "--more-mirrors: more than %d in all", PLANT_MAX_MIRRORS);
        size_t length = strcspn(at, ":,");
        if (copy_name(sim->mirrors[sim->plant.more_mirrors], at, length, err) < 0)
            return fail_prefix(err, "--more-mirrors");
        const char *kind = at + length + (at[length] == ':');
        at = kind + strcspn(kind, ",");
        char *end;
        size_t across = strtoul(kind, &end, 10);
        bool tilt = at - kind == 4 && strncmp(kind, "tilt", 4) == 0;
        if (!tilt && (end != at || across < 2 || across > WIDEST_WOOFER))
            return fail_input(
                err,
                "--more-mirrors: '%s' is not like tt:tilt,woofer:5, with 2 to %d actuators across",
                text, WIDEST_WOOFER);
        sim->plant.mirror_across[sim->plant.more_mirrors - 1] = tilt ? MIRROR_TIP_TILT : across;
    }
    return 0;
}

static int name_streams(const struct options *options, char **names, struct sim_settings *sim,
                        struct error *err)
{
    if (copy_name(sim->cameras[0], names[0], strlen(names[0]), err) < 0 ||
        copy_name(sim->mirrors[0], names[1], strlen(names[1]), err) < 0 ||
        parse_cameras(options->cameras, sim, err) < 0 ||
        parse_mirrors(options->mirrors, sim, err) < 0)
        return -1;
    const char *all[PLANT_MAX_CAMERAS + PLANT_MAX_MIRRORS];
    size_t cameras = sim->plant.more_cameras + 1;
    for (size_t i = 0; i <= cameras + sim->plant.more_mirrors; i++) {
        all[i] = i < cameras ? sim->cameras[i] : sim->mirrors[i - cameras];
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(all[i], all[earlier]) == 0)
                return fail_input(err, "%s is named twice; cameras and mirrors need a stream each",
                                  all[i]);
    }
    return 0;
}

static int complete(const struct options *options, char **names, struct sim_settings *sim,
                    struct error *err)
{
    *sim = options->sim;
    sim->camera_type = options->type ? ELEMENT_U16 : ELEMENT_F32;
    sim->frames = (uint64_t)options->frames;
    sim->settle = (uint64_t)options->settle;
    sim->plant.seed = (uint64_t)options->seed;
    if (isnan(sim->plant.flux))
        sim->plant.flux = options->response ? 1 : DEFAULT_SPOT_FLUX;
    sim->pacing.slices = (size_t)options->slices;
    sim->pacing.rate = sim->plant.rate;
    sim->pacing.lock_step |= sim->pacing.pace != NULL;
    if (sim->pacing.pace && stream_name_check(sim->pacing.pace, err) < 0)
        return fail_prefix(err, "--pace");
    if (name_streams(options, names, sim, err) < 0)
        return -1;
    if (sim->frames && sim->settle >= sim->frames)
        return fail_input(err, "--settle leaves none of the frames to report on");
    if (options->response && (options->subapertures || options->pixels || options->valid))
        return fail_input(err,
                          "--subapertures, --pixels and --save-valid do not go with --response");
    if (options->reference && !options->response)
        return fail_input(err, "--reference needs --response");
    return parse_sines(options->sines, &sim->plant, err);
}

static struct optics *make_optics(const struct options *options, struct error *err)
{
    if (options->response)
        return linear_optics_load(options->response, options->reference, err);
    size_t across = options->subapertures ? (size_t)options->subapertures : DEFAULT_SUBAPERTURES;
    size_t pixels = options->pixels ? (size_t)options->pixels : DEFAULT_PIXELS;
    if (options->valid && hartmann_save_valid(across, options->valid, err) < 0)
        return NULL;
    return hartmann_optics_create(across, pixels, err);
}

static json_t *report_json(const struct sim_report *report, const struct plant_settings *plant)
{
    json_t *sines = json_array();
    for (size_t i = 0; i < plant->sine_count; i++)
        json_array_append_new(sines, json_pack("{sf so}", "hz", plant->sines[i].hertz, "rejection",
                                               json_finite(report->rejection[i])));
    return json_pack("{sI sI sf so so so}", "frames", (json_int_t)report->frames, "answered",
                     (json_int_t)report->answered, "seconds", report->seconds, "disturbance_rms",
                     json_finite(report->disturbance), "residual_rms",
                     json_finite(report->residual), "sines", sines);
}

static void print_report(const struct sim_report *report, const struct plant_settings *plant)
{
    printf("%" PRIu64 " frames in %.2f s, %" PRIu64 " answered in time\n", report->frames,
           report->seconds, report->answered);
    if (isnan(report->residual))
        return;
    printf("wavefront: %.4g rms before the mirror, %.4g after\n", report->disturbance,
           report->residual);
    for (size_t i = 0; i < plant->sine_count; i++)
        printf("%g Hz: %.4g of the disturbance remains\n", plant->sines[i].hertz,
               report->rejection[i]);
}

static int run(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    struct sim_settings settings;
    if (complete(options, call->operands, &settings, err) < 0)
        return -1;
    interrupt_catch();
    struct optics *optics = make_optics(options, err);
    if (!optics)
        return -1;
    struct sim_report report;
    int result = sim_run(optics, &settings, &report, err);
    optics->destroy(optics);
    if (result < 0)
        return -1;
    if (options->json)
        return json_print(report_json(&report, &settings.plant), err);
    print_report(&report, &settings.plant);
    return 0;
}

const struct command cmd_sim = {
    .name = "sim",
    .summary = "Simulate a camera and a mirror",
    .operands = "CAMERA MIRROR",
    .details = "Publishes frames on the stream CAMERA and obeys the stream MIRROR, creating either "
               "if need be. At the end it reports the true wavefront error.",
    .example = "aortc sim wfs dm --turbulence 0.5 --delay 2.5 --type uint16 --bias 100 --noise 2",
    .min_operands = 2,
    .max_operands = 2,
    .flags = flags,
    .defaults = &defaults,
    .options_size = sizeof defaults,
    .run = run,
};
