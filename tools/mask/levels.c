#include "tools/mask/levels.h"

#include <math.h>
#include <stdlib.h>

#include "lib/io/axes.h"
#include "tools/inverse/placement.h"

static int load_dark(struct array *dark, const char *location, struct shape frame,
                     const char *frame_source, struct error *err)
{
    if (!location)
        return array_create(dark, frame, ELEMENT_F64, err);
    if (dense_load(dark, location, ELEMENT_F64, err) < 0)
        return -1;
    if (dark->count != shape_count(frame))
        return fail_input(err, "--dark %s is %s, but a frame of %s is %s", location,
                          shape_text(dark->shape).text, frame_source, shape_text(frame).text);
    return axes_check(dark->shape, location, frame, frame_source, err);
}

static void combine(struct array *levels, const struct array *frames, const struct array *dark)
{
    size_t slices = frames->shape.size[2];
    for (size_t j = 0; j < slices; j++)
        for (size_t i = 0; i < levels->count; i++) {
            double value = real_get(frames->data, dense_is_single(frames), j * levels->count + i) -
                           dark->f64[i];
            levels->f64[i] += slices > 1 ? value * value : value;
        }
    for (size_t i = 0; i < levels->count; i++) {
        double level = slices > 1 ? sqrt(levels->f64[i] / (double)slices) : levels->f64[i];
        levels->f64[i] = isfinite(level) ? level : NAN;
    }
}

int levels_of_pixels(struct array *levels, const char *location, const char *dark,
                     struct error *err)
{
    struct array frames, offsets = {0};
    *levels = (struct array){0};
    if (dense_load(&frames, location, ELEMENT_NONE, err) < 0)
        return -1;
    struct shape frame = frames.shape.axes == 3
                             ? shape_2d(frames.shape.size[0], frames.shape.size[1])
                             : frames.shape;
    bool failed = load_dark(&offsets, dark, frame, location, err) < 0 ||
                  array_create(levels, frame, ELEMENT_F64, err) < 0;
    if (!failed)
        combine(levels, &frames, &offsets);
    array_free(&frames);
    array_free(&offsets);
    return failed ? -1 : 0;
}

int levels_of_windows(struct array *levels, const struct array *pixels,
                      const struct windows *windows, struct pair size, struct error *err)
{
    if (array_create(levels, windows->shape, ELEMENT_F64, err) < 0)
        return -1;
    for (size_t i = 0; i < levels->count; i++) {
        struct window window = windows->items[i];
        for (size_t y = window.y; y < window.y + (size_t)size.y; y++)
            for (size_t x = window.x; x < window.x + (size_t)size.x; x++) {
                double light = pixels->f64[y * pixels->shape.size[0] + x];
                levels->f64[i] += isnan(light) ? 0 : light;
            }
    }
    return 0;
}

static double slice_rms(const struct array *response, size_t slice, struct selection rows)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < rows.count; i++) {
        double value = real_get(response->data, dense_is_single(response),
                                slice * rows.total + selection_at(rows, i));
        if (isfinite(value)) {
            sum += value * value;
            count++;
        }
    }
    return sqrt(sum / count);
}

int levels_of_slices(struct array *levels, const struct array *response,
                     const struct array *sensor_mask, struct shape mirror, struct error *err)
{
    struct selection rows = {0}, columns = {0};
    bool failed = selections_from_masks(&rows, &columns, response, sensor_mask, NULL, err) < 0 ||
                  array_create(levels, mirror, ELEMENT_F64, err) < 0;
    for (size_t j = 0; !failed && j < columns.count; j++)
        levels->f64[j] = slice_rms(response, j, rows);
    free(rows.kept);
    return failed ? -1 : 0;
}
