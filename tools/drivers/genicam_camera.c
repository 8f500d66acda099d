#include "tools/drivers/genicam_camera.h"

#include <stdlib.h>
#include <string.h>

#include "lib/util/interrupt.h"
#include "lib/util/log.h"
#include "lib/util/module.h"
#include "tools/drivers/camera_output.h"
#include "tools/drivers/mono_format.h"
#include "tools/drivers/tally.h"

/* After so long without an image, the camera is asked whether it is still there. */
#define SILENCE_NS (500 * NS_PER_MS)
#define SILENCES_TO_WARN 10
#define RETRY_NS (250 * NS_PER_MS)
/* GigE Vision's short counter goes from 1 to this, and then to 1 again. */
#define SHORT_COUNTER_MAX 65535

struct driver {
    const struct cameras *cameras;
    const char *stream;
    struct genicam_settings settings;
    /* These are set when the camera is first opened, and then stay. */
    struct genicam_state first;
    const struct mono_format *format;
    size_t pixels;
    uint16_t *room;
    struct camera_output *output;
};

static const struct cameras *load(struct error *err)
{
    static struct module module = {
        .file = "aortc-genicam.so",
        .variable = "AORTC_GENICAM_MODULE",
        .title = "GenICam",
        .absence = "aortc was built without support for GenICam cameras; install Aravis "
                   "(libaravis-dev, libusb-1.0-0-dev) and rebuild"};
    return module_table(&module, "aortc_cameras", err);
}

int genicam_camera_list(FILE *out, struct error *err)
{
    const struct cameras *cameras = load(err);
    if (!cameras)
        return -1;
    cameras->list(out);
    return 0;
}

static int open_output(struct driver *driver, const struct genicam_state *state, struct error *err)
{
    driver->first = *state;
    /* No other camera may take this one's place. */
    driver->settings.id = driver->first.id;
    driver->format = mono_format_find(state->pixel_format);
    if (!driver->format)
        return fail_input(err,
                          "the camera's pixel format, 0x%08x, is not a known monochrome one; "
                          "try --feature PixelFormat=Mono16",
                          state->pixel_format);
    struct camera_format format = {driver->format->type,
                                   shape_2d((size_t)state->width, (size_t)state->height), 0};
    driver->pixels = shape_count(format.shape);
    driver->room = calloc(driver->pixels, sizeof *driver->room);
    if (!driver->room)
        return fail_memory(err);
    driver->output = camera_output_open(driver->stream, "genicam", &format, err);
    return driver->output ? 0 : -1;
}

/* The number of the frame `id`, after the frame `last_id` had the number `last`. */
static uint64_t continue_count(uint64_t last, uint64_t last_id, uint64_t id)
{
    if (id >= last_id)
        return last + (id - last_id);
    bool wrapped = last_id <= SHORT_COUNTER_MAX && last_id - id > SHORT_COUNTER_MAX / 2;
    return wrapped ? last + (id + SHORT_COUNTER_MAX - last_id) : id;
}

static int publish(struct driver *driver, const struct genicam_image *image, uint64_t number,
                   struct error *err)
{
    const struct camera_frame frame = {
        .number = number,
        .atime_ns = camera_clock_ns() - (clock_wall_ns() - image->arrival_ns),
        .pixels = mono_format_unpack(driver->format, image->data, driver->pixels, driver->room),
        .bytes = driver->pixels * element_size(driver->format->type),
    };
    return camera_output_publish(driver->output, &frame, err);
}

/* Returns 0 when the camera is lost or the driver is interrupted. */
static int relay(struct driver *driver, struct genicam *camera, struct error *err)
{
    const size_t bytes = mono_format_bytes(driver->format, driver->pixels);
    uint64_t number = 0, id = 0;
    unsigned silences = 0; /* in a row */
    for (int64_t heard_ns = clock_now_ns(); !interrupt_requested();
         camera_output_tend(driver->output)) {
        struct genicam_image image;
        if (!driver->cameras->take(camera, DRIVER_TURN_NS, &image)) {
            if (clock_now_ns() - heard_ns < SILENCE_NS)
                continue;
            if (!driver->cameras->answers(camera)) {
                log_warning("lost %s", driver->first.id);
                return 0;
            }
            if (++silences == SILENCES_TO_WARN)
                log_warning("%s answers but sends no frames; check its trigger, and the firewall",
                            driver->first.id);
        } else if (!image.data || image.bytes < bytes) {
            camera_output_refuse(driver->output);
        } else {
            number = continue_count(number, id, image.id);
            id = image.id;
            silences = 0;
            if (publish(driver, &image, number, err) < 0)
                return -1;
        }
        heard_ns = clock_now_ns();
    }
    return 0;
}

/* Returns 0 with `why` set if the camera is to be tried again. */
static int serve(struct driver *driver, struct error *why, struct error *err)
{
    struct genicam_state state;
    struct genicam *camera = driver->cameras->open(&driver->settings, &state, why);
    /* A camera that has once taken the settings may refuse them while it starts up. */
    if (!camera)
        return why->kind == ERROR_INPUT && !driver->output ? fail_input(err, "%s", why->text) : 0;
    const struct genicam_state *first = &driver->first;
    int result = driver->output ? 0 : open_output(driver, &state, err);
    if (state.pixel_format != first->pixel_format || state.width != first->width ||
        state.height != first->height) {
        error_format(why, ERROR_INPUT,
                     "%s is back with another size or pixel format; give --region and "
                     "--feature PixelFormat, so that they are set each time",
                     state.id);
    } else if (result == 0) {
        log_info("%s sends %dx%d %s at %g Hz, exposed for %g s", state.id, state.width,
                 state.height, driver->format->name, state.rate_hz, state.exposure_s);
        result = relay(driver, camera, err);
    }
    driver->cameras->close(camera);
    return result;
}

int genicam_camera_run(const char *stream, const struct genicam_settings *settings,
                       struct error *err)
{
    struct driver driver = {.cameras = load(err), .stream = stream, .settings = *settings};
    struct error said = {0};
    int result = driver.cameras ? 0 : -1;
    while (result == 0 && !interrupt_requested()) {
        struct error why = {0};
        result = serve(&driver, &why, err);
        if (result == 0 && why.kind) {
            if (strcmp(why.text, said.text) != 0)
                log_warning("waiting for the camera: %s", why.text);
            if (driver.output)
                camera_output_tend(driver.output);
            clock_sleep(RETRY_NS);
        }
        said = why;
    }
    camera_output_close(driver.output);
    free(driver.room);
    return result;
}
