#include "tools/inverse/convolve.h"

#include <stdlib.h>

#include "lib/util/progress.h"
#include "tools/inverse/compose.h"

struct axis {
    size_t points, taps, pixels;
    ptrdiff_t *pixel; /* the pixel that each tap of each point falls on, or -1 */
};

struct stencil {
    struct axis x, y;
    const double *kernels;
    size_t planes;  /* grids in a vector */
    bool per_point; /* each point has its own kernel */
};

static ptrdiff_t modulo(ptrdiff_t value, ptrdiff_t period)
{
    return (value % period + period) % period;
}

static ptrdiff_t apply_edge(ptrdiff_t at, ptrdiff_t pixels, enum convolve_edge edge)
{
    if (at >= 0 && at < pixels)
        return at;
    if (edge == EDGE_ZERO)
        return -1;
    if (edge == EDGE_NEAREST)
        return at < 0 ? 0 : pixels - 1;
    if (edge == EDGE_WRAP)
        return modulo(at, pixels);
    at = modulo(at, 2 * pixels);
    return at < pixels ? at : 2 * pixels - 1 - at;
}

static int map_axis(struct axis *axis, const struct convolution *convolution, struct error *err)
{
    axis->pixel = calloc(axis->points, axis->taps * sizeof *axis->pixel);
    if (!axis->pixel)
        return fail_memory(err);
    ptrdiff_t stride = (ptrdiff_t)convolution->stride, taps = (ptrdiff_t)axis->taps;
    ptrdiff_t start = (stride - taps - modulo(stride - taps, 2)) / 2;
    for (ptrdiff_t point = 0; point < (ptrdiff_t)axis->points; point++)
        for (ptrdiff_t tap = 0; tap < taps; tap++) {
            /*
             * A convolution reads its kernel backwards, while a poke adds its kernel the right way
             * round.
             */
            ptrdiff_t along = convolution->side == CONVOLVE_SENSOR ? taps - 1 - tap : tap;
            axis->pixel[point * taps + tap] = apply_edge(
                point * stride + start + along, (ptrdiff_t)axis->pixels, convolution->edge);
        }
    return 0;
}

static int choose_grid(struct stencil *stencil, const struct array *matrix, size_t kernel_count,
                       const struct convolution *convolution, struct error *err)
{
    size_t length = convolution->across_slices ? dense_columns(matrix) : dense_rows(matrix);
    struct shape grid = convolution->grid;
    bool given = grid.axes != 0;
    if (!given && (convolution->across_slices || matrix->shape.axes < 3))
        return fail_input(err, "the %zu values of each vector have no 2-D shape; give --grid WxH",
                          length);
    if (!given)
        grid = shape_2d(matrix->shape.size[0], matrix->shape.size[1]);
    stencil->per_point = kernel_count == length && shape_count(grid) == length;
    stencil->planes = stencil->per_point ? 1 : kernel_count;
    stencil->x.points = grid.size[0];
    stencil->y.points = given ? grid.size[1] : grid.size[1] / stencil->planes;
    if (stencil->x.points * stencil->y.points * stencil->planes != length)
        return fail_input(err,
                          "vectors of %zu values on the grid %s do not fit %zu kernel(s): give one "
                          "kernel, one for each point, or a grid of values for each kernel",
                          length, shape_text(grid).text, kernel_count);
    return 0;
}

static int plan(struct stencil *stencil, const struct array *matrix, const struct array *kernels,
                const struct convolution *convolution, struct error *err)
{
    if (convolution->grid.size[2] > 1 || convolution->image.size[2] > 1)
        return fail_input(err, "a grid or an image has two axes; write WxH");
    if (choose_grid(stencil, matrix, kernels->shape.size[2], convolution, err) < 0)
        return -1;
    struct axis *axes[] = {&stencil->x, &stencil->y};
    size_t stride = convolution->stride;
    for (size_t i = 0; i < 2; i++) {
        struct axis *axis = axes[i];
        axis->taps = kernels->shape.size[i];
        axis->pixels = convolution->image.axes ? convolution->image.size[i] : axis->points * stride;
        if (axis->pixels <= (axis->points - 1) * stride)
            return fail_input(err, "%zu points at stride %zu do not fit in %zu pixels",
                              axis->points, stride, axis->pixels);
        if (map_axis(axis, convolution, err) < 0)
            return -1;
    }
    return 0;
}

static void add_kernel(const struct stencil *stencil, double *image, size_t i, size_t j,
                       const double *kernel, double weight)
{
    const ptrdiff_t *columns = stencil->x.pixel + i * stencil->x.taps;
    const ptrdiff_t *rows = stencil->y.pixel + j * stencil->y.taps;
    for (size_t b = 0; b < stencil->y.taps; b++, kernel += stencil->x.taps) {
        if (rows[b] < 0)
            continue;
        double *row = image + (size_t)rows[b] * stencil->x.pixels;
        for (size_t a = 0; a < stencil->x.taps; a++)
            if (columns[a] >= 0)
                row[columns[a]] += weight * kernel[a];
    }
}

static void spread(const struct stencil *stencil, double *image, const double *vector)
{
    size_t taps = stencil->x.taps * stencil->y.taps, at = 0;
    for (size_t plane = 0; plane < stencil->planes; plane++)
        for (size_t j = 0; j < stencil->y.points; j++)
            for (size_t i = 0; i < stencil->x.points; i++, at++)
                if (vector[at] != 0)
                    add_kernel(stencil, image, i, j,
                               stencil->kernels + taps * (stencil->per_point ? at : plane),
                               vector[at]);
}

static int fold_slices(struct array *folded, const struct array *matrix,
                       const struct stencil *stencil, struct error *err)
{
    size_t count = dense_columns(matrix);
    struct shape shape = shape_3d(stencil->x.pixels, stencil->y.pixels, count);
    if (array_create(folded, shape, ELEMENT_F64, err) < 0)
        return -1;
    for (size_t k = 0; k < count; k++) {
        progress_show("folding", k, count);
        spread(stencil, folded->f64 + k * dense_rows(folded), matrix->f64 + k * dense_rows(matrix));
    }
    progress_clear();
    return 0;
}

static int fold_across_slices(struct array *folded, const struct array *matrix,
                              const struct stencil *stencil, struct error *err)
{
    struct array vectors = {0}, images = {0};
    struct shape shape = shape_2d(dense_columns(matrix), dense_rows(matrix));
    int result = compose_transpose(&vectors, matrix, shape, err);
    if (result == 0)
        result = fold_slices(&images, &vectors, stencil, err);
    array_free(&vectors);
    if (result == 0)
        result =
            compose_transpose(folded, &images, dense_shape_like(matrix, dense_rows(&images)), err);
    array_free(&images);
    return result;
}

int convolve_fold(struct array *folded, const struct array *matrix, const struct array *kernels,
                  const struct convolution *convolution, struct error *err)
{
    struct stencil stencil = {.kernels = kernels->f64};
    int result = plan(&stencil, matrix, kernels, convolution, err);
    if (result == 0)
        result = (convolution->across_slices ? fold_across_slices : fold_slices)(folded, matrix,
                                                                                 &stencil, err);
    free(stencil.x.pixel);
    free(stencil.y.pixel);
    return result;
}
