#include "tools/sim/files.h"

#include "lib/io/array.h"
#include "lib/io/axes.h"

static int load_finite(struct array *array, const char *location, struct error *err)
{
    if (array_load(array, location, NULL, ELEMENT_F32, err) < 0)
        return -1;
    size_t bad = array_first_nonfinite(array);
    return bad < array->count ? fail_input(err, "%s: element %zu is not finite", location, bad) : 0;
}

static struct optics *make_linear(const struct array *response, const struct array *reference,
                                  struct error *err)
{
    const size_t *size = response->shape.size;
    size_t frame_size[2] = {size[0], response->shape.axes == 3 ? size[1] : 1};
    size_t pixels = frame_size[0] * frame_size[1];
    size_t actuators = size[response->shape.axes == 3 ? 2 : 1];
    if (reference->data && reference->count != pixels) {
        fail_input(err, "its frames have %zu pixels, but the reference has %zu", pixels,
                   reference->count);
        return NULL;
    }
    return linear_optics_create(response->f32, reference->f32, frame_size, actuators, err);
}

struct optics *linear_optics_load(const char *response, const char *reference, struct error *err)
{
    struct array matrix = {0}, flat = {0};
    struct optics *optics = NULL;
    if (load_finite(&matrix, response, err) == 0 &&
        (!reference || load_finite(&flat, reference, err) == 0) &&
        (!reference || matrix.shape.axes < 3 ||
         axes_check(matrix.shape, response, flat.shape, reference, err) == 0)) {
        optics = make_linear(&matrix, &flat, err);
        if (!optics)
            fail_prefix(err, "%s", response);
    }
    array_free(&matrix);
    array_free(&flat);
    return optics;
}

int hartmann_save_valid(size_t across, const char *location, struct error *err)
{
    struct array valid;
    if (array_create(&valid, shape_2d(across, across), ELEMENT_F32, err) < 0)
        return -1;
    for (size_t i = 0; i < valid.count; i++)
        valid.f32[i] = hartmann_is_lit(across, i % across, i / across);
    int result = array_save(&valid, location, NULL, err);
    array_free(&valid);
    return result;
}
