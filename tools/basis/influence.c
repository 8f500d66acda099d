#include "tools/basis/influence.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "lib/io/axes.h"

/* At this many pitches from its peak a Gaussian is below 1e-9, even with a coupling of 0.7. */
enum { GAUSSIAN_REACH = 8 };

/* Where the surface of one actuator comes from. */
struct pokes {
    struct array stored; /* a kernel in float64, or a cube */
    bool cube;
};

static int make_gaussian(struct array *kernel, double coupling, struct error *err)
{
    enum { SIDE = 2 * GAUSSIAN_REACH + 1 };
    if (!(coupling >= 0 && coupling <= 0.7))
        return fail_input(err, "a coupling is a share from 0 to 0.7, such as 0.15");
    if (array_create(kernel, shape_2d(SIDE, SIDE), ELEMENT_F64, err) < 0)
        return -1;
    for (int y = -GAUSSIAN_REACH, at = 0; y <= GAUSSIAN_REACH; y++)
        for (int x = -GAUSSIAN_REACH; x <= GAUSSIAN_REACH; x++)
            kernel->f64[at++] = pow(coupling, x * x + y * y);
    return 0;
}

static int load_pokes(struct pokes *pokes, const char *source, struct error *err)
{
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
    if (shape.size[0] % 2 == 0 || shape.size[1] % 2 == 0)
        return fail_input(err,
                          "--influence %s is %s; give one poke with odd sides and a pixel for each "
                          "actuator, or a cube with a surface for each",
                          source, shape_text(shape).text);
    return dense_load_finite(&pokes->stored, source, ELEMENT_F64, err);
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
    axes_warn_if_swapped(mask->shape, pupil, cube->shape, source);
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

/* The cube has a slice for each element of the mirror, or for each of `used`. */
static int surfaces_from_cube(struct block surfaces, const struct array *cube,
                              const struct points *pupil, const struct points *poked,
                              struct selection used, struct error *err)
{
    size_t stored = dense_columns(cube);
    if (stored != used.total && stored != used.count)
        return fail_input(
            err, "it has %zu surfaces, but the mirror has %zu elements, of which %zu are used",
            stored, used.total, used.count);
    struct selection slices = {surfaces.columns, stored, calloc(surfaces.columns, sizeof(size_t))};
    if (!slices.kept)
        return fail_memory(err);
    for (size_t j = 0, rank = 0; j < slices.count; j++) {
        while (used.kept[rank] < poked->kept.kept[j])
            rank++;
        slices.kept[j] = stored == used.total ? used.kept[rank] : rank;
    }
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
        return surfaces_from_cube(dense_block(surfaces), &pokes->stored, pupil, poked,
                                  actuators->used.kept, err);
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

int influence_load(struct influence *influence, const char *source, const char *pupil,
                   const struct actuators *actuators, struct error *err)
{
    struct pokes pokes = {0};
    *influence = (struct influence){0};
    int result = load_pokes(&pokes, source, err);
    if (result == 0)
        result = choose_pupil(&influence->pupil, &pokes, source, pupil, actuators, err);
    if (result == 0 && make_surfaces(influence, &pokes, actuators, err) < 0)
        result = fail_prefix(err, "--influence %s", source);
    array_free(&pokes.stored);
    return result;
}

void influence_free(struct influence *influence)
{
    points_free(&influence->pupil);
    array_free(&influence->surfaces);
}
