#include "tools/basis/influence.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "lib/io/axes.h"

/* At this many pitches from its peak a Gaussian is below 1e-9, even with a coupling of 0.7. */
enum { GAUSSIAN_REACH = 8 };

/* A poke that is higher than this share at the next pixel may have several pixels to a pitch. */
static const double DOUBTFUL_COUPLING = 0.5, MAX_COUPLING = 0.7;

/* Where the surface of one actuator comes from. */
struct pokes {
    struct array stored; /* a kernel in float64, or a cube */
    bool cube, image;
};

static int make_gaussian(struct array *kernel, double coupling, struct error *err)
{
    enum { SIDE = 2 * GAUSSIAN_REACH + 1 };
    if (!(coupling >= 0 && coupling <= MAX_COUPLING))
        return fail_input(err, "a coupling is a share from 0 to 0.7, such as 0.15");
    if (array_create(kernel, shape_2d(SIDE, SIDE), ELEMENT_F64, err) < 0)
        return -1;
    for (int y = -GAUSSIAN_REACH, at = 0; y <= GAUSSIAN_REACH; y++)
        for (int x = -GAUSSIAN_REACH; x <= GAUSSIAN_REACH; x++)
            kernel->f64[at++] = pow(coupling, x * x + y * y);
    return 0;
}

/* Interpolates between the four nearest pixels, at a place counted from the image's centre. */
static double height_at(const struct array *poke, double x, double y)
{
    size_t width = poke->shape.size[0], height = poke->shape.size[1];
    x += (double)(width - 1) / 2;
    y += (double)(height - 1) / 2;
    double sum = 0;
    for (int corner = 0; corner < 4; corner++) {
        double column = floor(x) + (corner & 1), row = floor(y) + (corner >> 1);
        if (column >= 0 && column < (double)width && row >= 0 && row < (double)height)
            sum += (1 - fabs(x - column)) * (1 - fabs(y - row)) *
                   poke->f64[(size_t)row * width + (size_t)column];
    }
    return sum;
}

/* Replaces a poke by its heights at the actuators. */
static int sample_poke(struct array *poke, double pitch, struct error *err)
{
    size_t across = (size_t)((double)(poke->shape.size[0] - 1) / 2 / pitch),
           down = (size_t)((double)(poke->shape.size[1] - 1) / 2 / pitch);
    struct array kernel;
    if (array_create(&kernel, shape_2d(2 * across + 1, 2 * down + 1), ELEMENT_F64, err) < 0)
        return -1;
    for (size_t y = 0, at = 0; y <= 2 * down; y++)
        for (size_t x = 0; x <= 2 * across; x++)
            kernel.f64[at++] = height_at(poke, ((double)x - (double)across) * pitch,
                                         ((double)y - (double)down) * pitch);
    array_free(poke);
    *poke = kernel;
    return 0;
}

static int check_coupling(const struct array *kernel, const struct influence_settings *settings,
                          struct error *err)
{
    double next = fmax(fmax(fabs(height_at(kernel, 1, 0)), fabs(height_at(kernel, -1, 0))),
                       fmax(fabs(height_at(kernel, 0, 1)), fabs(height_at(kernel, 0, -1))));
    double coupling = next / fabs(height_at(kernel, 0, 0));
    if (coupling <= (settings->pitch > 0 ? MAX_COUPLING : DOUBTFUL_COUPLING))
        return 0;
    return fail_input(err,
                      "--influence %s has %.2g of its central height %g pixel(s) away, which is "
                      "too much for the next actuator; centre the poke, and give --pitch, the "
                      "pixels from one actuator to the next",
                      settings->source, coupling, fmax(settings->pitch, 1));
}

static int load_pokes(struct pokes *pokes, const struct influence_settings *settings,
                      struct error *err)
{
    const char *source = settings->source;
    double coupling;
    if (dense_is_number(source, &coupling))
        return make_gaussian(&pokes->stored, coupling, err) < 0
                   ? fail_prefix(err, "--influence %s", source)
                   : 0;
    if (array_probe(&pokes->stored, source, NULL, err) < 0)
        return -1;
    struct shape shape = pokes->stored.shape;
    pokes->cube = shape.size[2] > 1;
    if (pokes->cube)
        return dense_load(&pokes->stored, source, ELEMENT_NONE, err);
    if (settings->pitch == 0 && (shape.size[0] % 2 == 0 || shape.size[1] % 2 == 0))
        return fail_input(err,
                          "--influence %s is %s; give one poke with odd sides and a pixel for each "
                          "actuator, or its --pitch, or a cube with a surface for each",
                          source, shape_text(shape).text);
    if (dense_load_finite(&pokes->stored, source, ELEMENT_F64, err) < 0 ||
        (settings->pitch > 0 && sample_poke(&pokes->stored, settings->pitch, err) < 0))
        return -1;
    pokes->image = true;
    return check_coupling(&pokes->stored, settings, err);
}

static int find_pupil(struct array *mask, const struct array *cube, struct error *err)
{
    if (array_create(mask, shape_2d(cube->shape.size[0], cube->shape.size[1]), ELEMENT_F64, err) <
        0)
        return -1;
    for (size_t j = 0; j < dense_columns(cube); j++)
        for (size_t i = 0; i < mask->count; i++)
            mask->f64[i] += fabs(real_get(cube->data, dense_is_single(cube), j * mask->count + i));
    for (size_t i = 0; i < mask->count; i++)
        if (!isfinite(mask->f64[i]))
            mask->f64[i] = 0;
    return 0;
}

static int load_pupil(struct array *mask, const char *pupil, const struct array *cube,
                      const char *source, struct error *err)
{
    if (dense_load_mask_as(mask, pupil, ELEMENT_F32, err) < 0)
        return -1;
    if (mask->count != dense_rows(cube))
        return fail_input(err, "--pupil %s is %s, but %s is %s", pupil,
                          shape_text(mask->shape).text, source, shape_text(cube->shape).text);
    if (axes_check(mask->shape, pupil, cube->shape, source, err) < 0)
        return -1;
    mask->shape = shape_2d(cube->shape.size[0], cube->shape.size[1]);
    return 0;
}

static int choose_pupil(struct points *points, const struct pokes *pokes, const char *source,
                        const char *pupil, const struct actuators *actuators, struct error *err)
{
    const struct points *masters = &actuators->masters;
    if (!pokes->cube && pupil)
        return fail_input(err, "--pupil needs a cube for --influence");
    if (!pokes->cube && !shape_is_image(masters->image))
        return fail_input(err,
                          "--influence %s needs a mask that is an image of the mirror; for a "
                          "vector give a cube of surfaces",
                          source);
    struct array mask = {0};
    int result = !pokes->cube ? array_create(&mask, masters->image, ELEMENT_F32, err)
                 : pupil      ? load_pupil(&mask, pupil, &pokes->stored, source, err)
                              : find_pupil(&mask, &pokes->stored, err);
    for (size_t i = 0; result == 0 && !pokes->cube && i < masters->kept.count; i++)
        mask.f32[masters->kept.kept[i]] = 1;
    if (result == 0)
        result = points_from_mask(points, &mask, err);
    array_free(&mask);
    if (result == 0 && points->kept.count < 2)
        return fail_input(err, "%s leaves no pupil: it is 0 or not finite everywhere",
                          pupil ? pupil : source);
    return result;
}

static void surfaces_from_kernel(struct block surfaces, const struct array *kernel,
                                 const struct points *pupil, const struct points *poked)
{
    long width = (long)kernel->shape.size[0], height = (long)kernel->shape.size[1];
    for (size_t j = 0; j < surfaces.columns; j++) {
        struct point peak = points_at(poked, j);
        for (size_t i = 0; i < surfaces.rows; i++) {
            struct point at = points_at(pupil, i);
            long x = at.x - peak.x + width / 2, y = at.y - peak.y + height / 2;
            if (x >= 0 && x < width && y >= 0 && y < height)
                dense_column(surfaces, j)[i] = kernel->f64[y * width + x];
        }
    }
}

/* The cube has a slice for each element of the mirror, or is in the order of its vector. */
static int surfaces_from_cube(struct block surfaces, const struct array *cube,
                              const struct points *pupil, const struct points *poked,
                              const struct actuators *actuators, struct error *err)
{
    size_t stored = dense_columns(cube);
    struct selection used = actuators->used.kept;
    bool by_place = stored == actuators->length && actuators->places;
    if (!by_place && stored != used.total)
        return fail_input(
            err, "it has %zu surfaces, but the mirror has %zu elements, and its vector %zu values",
            stored, used.total, actuators->length);
    struct selection slices = {surfaces.columns, stored, calloc(surfaces.columns, sizeof(size_t))};
    if (!slices.kept)
        return fail_memory(err);
    for (size_t j = 0; j < slices.count; j++)
        slices.kept[j] = by_place ? actuators->places[poked->kept.kept[j]] : poked->kept.kept[j];
    struct placement from = placement_of(cube, pupil->kept, slices, false);
    int result = isinf(placement_gather(&from, 0, surfaces, false, 1))
                     ? placement_refuse_nonfinite(&from, err)
                     : 0;
    free(slices.kept);
    return result;
}

static int surfaces_of(struct array *surfaces, const struct pokes *pokes,
                       const struct points *pupil, const struct points *poked,
                       const struct actuators *actuators, struct error *err)
{
    if (array_create(surfaces, shape_2d(pupil->kept.count, poked->kept.count), ELEMENT_F64, err) <
        0)
        return -1;
    if (pokes->cube)
        return surfaces_from_cube(dense_block(surfaces), &pokes->stored, pupil, poked, actuators,
                                  err);
    surfaces_from_kernel(dense_block(surfaces), &pokes->stored, pupil, poked);
    return 0;
}

static int make_surfaces(struct influence *influence, const struct pokes *pokes,
                         const struct actuators *actuators, struct error *err)
{
    const struct points *pupil = &influence->pupil;
    if (surfaces_of(&influence->surfaces, pokes, pupil, &actuators->masters, actuators, err) < 0)
        return -1;
    size_t rows = pupil->kept.count, slaves = actuators->slaves.kept.count;
    if (slaves == 0)
        return 0;
    struct array of_slaves;
    int result = surfaces_of(&of_slaves, pokes, pupil, &actuators->slaves, actuators, err);
    if (result == 0)
        cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, rows, actuators->masters.kept.count,
                    slaves, 1, of_slaves.f64, rows, actuators->follow.f64, slaves, 1,
                    influence->surfaces.f64, rows);
    array_free(&of_slaves);
    return result;
}

/* Replaces the masters' surfaces by orthonormal ones. `vectors` has room for their products. */
static int orthonormalise(struct influence *influence, struct block vectors, double *values,
                          const struct influence_settings *settings, struct error *err)
{
    const double cutoff = settings->cutoff;
    struct block surfaces = dense_block(&influence->surfaces);
    size_t masters = surfaces.columns, kept = 0;
    if (calculator_multiply(settings->calculator, vectors, surfaces, surfaces, TRANSPOSE_LEFT,
                            err) < 0)
        return -1;
    if (!isfinite(dense_norm(vectors)))
        return fail_input(err, "the influence functions are too large to square; rescale them");
    if (calculator_decompose(settings->calculator, vectors, values, err) < 0)
        return -1;
    for (; kept < masters && values[kept] > cutoff * cutoff * values[0]; kept++)
        cblas_dscal(masters, 1 / sqrt(values[kept]), dense_column(vectors, kept), 1);
    if (kept < 2)
        return fail_input(err,
                          "the influence functions make %zu shape(s) over the pupil; check them, "
                          "or lower --cutoff",
                          kept);
    influence->commands.shape = shape_2d(masters, kept);
    influence->commands.count = masters * kept;
    struct array shapes;
    if (array_create(&shapes, shape_2d(surfaces.rows, kept), ELEMENT_F64, err) < 0)
        return -1;
    int result = calculator_multiply(settings->calculator, dense_block(&shapes), surfaces,
                                     dense_block(&influence->commands), TRANSPOSE_NONE, err);
    array_free(&influence->surfaces);
    influence->surfaces = shapes;
    return result;
}

static int find_shapes(struct influence *influence, const struct influence_settings *settings,
                       struct error *err)
{
    size_t masters = dense_columns(&influence->surfaces);
    struct array values;
    if (array_create(&influence->commands, shape_2d(masters, masters), ELEMENT_F64, err) < 0 ||
        array_create(&values, shape_1d(masters), ELEMENT_F64, err) < 0)
        return -1;
    int result =
        orthonormalise(influence, dense_block(&influence->commands), values.f64, settings, err);
    array_free(&values);
    return result;
}

int influence_load(struct influence *influence, const struct influence_settings *settings,
                   const struct actuators *actuators, struct error *err)
{
    struct pokes pokes = {0};
    const char *source = settings->source;
    *influence = (struct influence){0};
    int result = load_pokes(&pokes, settings, err);
    if (result == 0 && settings->pitch > 0 && !pokes.image)
        result = fail_input(err, "--pitch needs one poke's image for --influence");
    if (result == 0)
        result = choose_pupil(&influence->pupil, &pokes, source, settings->pupil, actuators, err);
    if (result == 0 && make_surfaces(influence, &pokes, actuators, err) < 0)
        result = fail_prefix(err, "--influence %s", source);
    array_free(&pokes.stored);
    return result < 0 ? -1 : find_shapes(influence, settings, err);
}

void influence_free(struct influence *influence)
{
    points_free(&influence->pupil);
    array_free(&influence->commands);
    array_free(&influence->surfaces);
}

int influence_refuse_modes(size_t available, struct error *err)
{
    return fail_input(err,
                      "the mirror makes only %zu shapes without piston over the pupil; ask for "
                      "fewer modes, or lower --cutoff",
                      available);
}
