/*
 * fake_camera ADDRESS SERIAL ABERRATION: Aravis's fake GigE camera, until it is killed.
 *
 * Pixel i is 1000 + i. Pixel 0 also sees the aberration, and the first value of the stream "dm" if
 * that exists. Pixel 1 is the exposure in microseconds plus the gain.
 */
#include <arv.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "shm/stream.h"

struct scene {
    double aberration;
    struct stream *mirror;
};

static void fill(ArvBuffer *buffer, void *argument, guint32 exposure_us, guint32 gain,
                 ArvPixelFormat format)
{
    struct scene *scene = argument;
    if (!scene->mirror)
        scene->mirror = stream_open(NULL, "dm", NULL);
    double shape = scene->mirror ? *(const float *)stream_pixels(scene->mirror) : 0;
    size_t count = (size_t)arv_buffer_get_image_width(buffer) * arv_buffer_get_image_height(buffer);
    uint8_t *data = (uint8_t *)arv_buffer_get_data(buffer, NULL);
    for (size_t i = 0; i < count; i++) {
        unsigned value = i == 0   ? (unsigned)lround(1000 + scene->aberration + shape)
                         : i == 1 ? exposure_us + gain
                                  : 1000 + i;
        if (format == ARV_PIXEL_FORMAT_MONO_16) {
            data[2 * i] = value & 255;
            data[2 * i + 1] = value >> 8;
        } else if (format == ARV_PIXEL_FORMAT_MONO_12_PACKED) {
            uint8_t *pair = data + i / 2 * 3;
            pair[i % 2 * 2] = value >> 4;
            pair[1] = i % 2 ? pair[1] | (value & 15) << 4 : value & 15;
        } else {
            data[i] = value & 255;
        }
    }
}

/* Writes Aravis's description of the camera, with one more pixel format. */
static bool describe(const char *path)
{
    g_autoptr(ArvFakeCamera) plain = arv_fake_camera_new("0");
    size_t size = 0;
    const char *xml = arv_fake_camera_get_genicam_xml(plain, &size);
    g_autoptr(GString) text = g_string_new_len(xml, (gssize)size);
    g_string_replace(text, "<EnumEntry Name=\"Mono16\"",
                     "<EnumEntry Name=\"Mono12Packed\"><Value>17563654</Value></EnumEntry>"
                     "<EnumEntry Name=\"Mono16\"",
                     1);
    return g_file_set_contents(path, text->str, -1, NULL);
}

int main(int argc, char **argv)
{
    if (argc != 4 || !describe("camera.xml"))
        return 2;
    struct scene scene = {strtod(argv[3], NULL), NULL};
    ArvGvFakeCamera *camera = arv_gv_fake_camera_new_full(argv[1], argv[2], "camera.xml");
    if (!arv_gv_fake_camera_is_running(camera))
        return 1;
    arv_fake_camera_set_fill_pattern(arv_gv_fake_camera_get_fake_camera(camera), fill, &scene);
    g_printerr("ready\n");
    pause();
    return 0;
}
