#include "lib/part/matrix_vet.h"

#include <math.h>
#include <stdio.h>

#include "lib/io/axes.h"
#include "lib/part/masks.h"

static const double INT16_ERROR_MAX = 0.01;
/* Relative to the largest element. */
static const float SYMMETRY_TOLERANCE = 1e-4F;

static bool is_symmetric(const struct array *array)
{
    size_t side = array->shape.size[0];
    if (array->shape.size[1] != side)
        return false;
    float largest = 0, difference = 0;
    for (size_t row = 0; row < side; row++)
        for (size_t column = 0; column <= row; column++) {
            float value = array->f32[row * side + column];
            largest = fmaxf(largest, fabsf(value));
            difference = fmaxf(difference, fabsf(value - array->f32[column * side + row]));
        }
    return difference <= SYMMETRY_TOLERANCE * largest;
}

/* A cube's planes show which side is which. A flat array shows that only by its sizes. */
static int check_layout(const struct multiply *multiply, const struct part_setup *setup,
                        const char *source, struct error *err)
{
    const struct array *array = &multiply->weights->array->array;
    const size_t *size = array->shape.size;
    size_t all = shape_count(multiply->input), kept = multiply->weights->view.columns;
    if (multiply->settings->layout != LAYOUT_AUTO || array->shape.axes != 2 || size[0] == 1 ||
        size[1] == 1 || (size[0] != all && size[0] != kept) ||
        (size[1] != all && size[1] != kept) || is_symmetric(array))
        return 0;
    return fail_input(err,
                      "%s is %s, which fits either way round; set %s.layout to "
                      "\"slice-per-output\" if numpy shows it as (outputs, inputs), or to "
                      "\"slice-per-input\" for (inputs, outputs)",
                      source, shape_text(array->shape).text, setup->name);
}

static int check_precision(const struct multiply *multiply, const struct part_setup *setup,
                           const char *source, struct error *err)
{
    if (multiply->settings->precision != PRECISION_INT16)
        return 0;
    double error = matrix_int16_error(&multiply->weights->view);
    if (error <= INT16_ERROR_MAX)
        return 0;
    return fail_input(
        err,
        "%s would be wrong by %.1f%% in int16, because a few of its columns dwarf the "
        "others; zero or rescale those, or set %s.precision = \"float32\"",
        source, 100 * error, setup->name);
}

int matrix_vet(const struct part *part, const struct part_setup *setup, const char *matrix,
               struct error *err)
{
    const struct multiply *multiply = part->jobs[0].multiply;
    const struct multiply *before = setup->previous ? setup->previous->jobs[0].multiply : NULL;
    const struct weights *weights = multiply->weights;
    char source[512], images[sizeof source + 32];
    snprintf(source, sizeof source, "%s (%s)", part_array(setup, matrix)->key,
             weights->array->location);
    snprintf(images, sizeof images, "each input image of %s", source);
    if (axes_check(weights->reading.inputs, images, multiply->input, "its input", err) < 0)
        return -1;
    if (setup->input.order_in_doubt && shape_count(weights->reading.inputs) == setup->input.count)
        return part_refuse_order(setup->input.order_in_doubt, "mask", err);
    /* The other checks pass over the whole matrix, which a mere change of gain is spared. */
    if (before && before->weights == weights &&
        before->settings->layout == multiply->settings->layout)
        return 0;
    return check_layout(multiply, setup, source, err) < 0
               ? -1
               : check_precision(multiply, setup, source, err);
}
