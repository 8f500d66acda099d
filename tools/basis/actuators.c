/*
 * Each slave is the weighted mean of the masters and slaves among its eight neighbours. Solved for
 * all slaves at once, that is a membrane stretched from the masters. So a slave never leaves the
 * masters' range, and a slave that is surrounded by masters on a plane lies on that plane.
 */
#include "tools/basis/actuators.h"

#include <lapacke.h>
#include <math.h>
#include <stdlib.h>

#include "lib/io/axes.h"
#include "lib/io/index_map.h"
#include "tools/inverse/lapack.h"

static const double DIAGONAL_WEIGHT = 0.25; /* as in the nine-point Laplacian */

/* Here and below, `slaves` is a float32 image. */
static void mark_within(double distance, const struct points *mask, struct array *slaves)
{
    long width = (long)mask->image.size[0], height = (long)mask->image.size[1];
    long reach = (long)fmin(distance, (double)(width + height));
    for (size_t i = 0; i < mask->kept.count; i++) {
        struct point from = points_at(mask, i);
        for (long y = from.y > reach ? from.y - reach : 0; y <= from.y + reach && y < height; y++)
            for (long x = from.x > reach ? from.x - reach : 0; x <= from.x + reach && x < width;
                 x++)
                if (hypot((double)(x - from.x), (double)(y - from.y)) <= distance)
                    slaves->f32[y * width + x] = 1;
    }
}

static int load_slave_map(struct array *slaves, const char *slave, const struct array *mask,
                          const char *mask_source, struct error *err)
{
    double distance;
    if (!shape_is_image(mask->shape))
        return fail_input(err,
                          "--slave needs neighbours, but %s is %s and not an image of the mirror",
                          mask_source, shape_text(mask->shape).text);
    if (!dense_is_number(slave, &distance)) {
        if (dense_load_mask_as(slaves, slave, ELEMENT_F32, err) < 0)
            return -1;
        if (slaves->count != mask->count)
            return fail_input(err, "--slave %s is %s, but %s is %s", slave,
                              shape_text(slaves->shape).text, mask_source,
                              shape_text(mask->shape).text);
        if (axes_check(slaves->shape, slave, mask->shape, mask_source, err) < 0)
            return -1;
        slaves->shape = mask->shape;
        return 0;
    }
    if (!(distance >= 1))
        return fail_input(
            err, "--slave %s: a distance counts in pitches, and reaches no neighbour below 1",
            slave);
    struct points points = {0};
    bool failed = array_create(slaves, mask->shape, ELEMENT_F32, err) < 0 ||
                  points_from_mask(&points, mask, err) < 0;
    if (!failed)
        mark_within(distance, &points, slaves);
    points_free(&points);
    return failed ? -1 : 0;
}

/* Changes both images. */
static int assign_roles(struct actuators *actuators, struct array *mask, struct array *slaves,
                        struct error *err)
{
    bool whole_mirror = true;
    for (size_t i = 0; i < mask->count; i++)
        whole_mirror = whole_mirror && (mask->f32[i] == 0 || slaves->f32[i] != 0);
    for (size_t i = 0; i < mask->count; i++)
        if (mask->f32[i] != 0 && slaves->f32[i] != 0)
            (whole_mirror ? slaves : mask)->f32[i] = 0;
    if (points_from_mask(&actuators->masters, mask, err) < 0 ||
        points_from_mask(&actuators->slaves, slaves, err) < 0)
        return -1;
    for (size_t i = 0; i < mask->count; i++)
        mask->f32[i] = mask->f32[i] != 0 || slaves->f32[i] != 0;
    return points_from_mask(&actuators->used, mask, err);
}

static double neighbour_weight(struct point a, struct point b)
{
    long dx = labs(a.x - b.x), dy = labs(a.y - b.y);
    return dx > 1 || dy > 1 || dx + dy == 0 ? 0 : dx + dy == 1 ? 1 : DIAGONAL_WEIGHT;
}

/* Fills in balance·slaves = follow·masters. */
static void write_equations(struct actuators *actuators, struct block balance)
{
    struct block follow = dense_block(&actuators->follow);
    for (size_t i = 0; i < balance.rows; i++) {
        struct point slave = points_at(&actuators->slaves, i);
        double total = 0;
        for (size_t j = 0; j < follow.columns; j++) {
            double weight = neighbour_weight(slave, points_at(&actuators->masters, j));
            dense_column(follow, j)[i] = weight;
            total += weight;
        }
        for (size_t j = 0; j < balance.rows; j++) {
            double weight = neighbour_weight(slave, points_at(&actuators->slaves, j));
            dense_column(balance, i)[j] = -weight;
            total += weight;
        }
        /* The small addition keeps the equations solvable if some slaves touch no master. */
        dense_column(balance, i)[i] = total + 1e-12;
    }
}

/* A slave's weights add up to 1 if a chain of neighbours leads to a master, and else to 0. */
static int check_connected(const struct actuators *actuators, struct error *err)
{
    struct block follow = dense_block(&actuators->follow);
    for (size_t i = 0; i < follow.rows; i++) {
        double total = 0;
        for (size_t j = 0; j < follow.columns; j++)
            total += dense_column(follow, j)[i];
        struct point at = points_at(&actuators->slaves, i);
        if (!(total > 0.5))
            return fail_input(err,
                              "--slave: no chain of neighbours joins the actuator at (%ld, %ld) to "
                              "the mask; leave it out, or slave those between too",
                              at.x, at.y);
    }
    return 0;
}

static int solve_slaves(struct actuators *actuators, struct error *err)
{
    size_t slaves = actuators->slaves.kept.count, masters = actuators->masters.kept.count;
    struct array balance;
    if (array_create(&actuators->follow, shape_2d(slaves, masters), ELEMENT_F64, err) < 0 ||
        array_create(&balance, shape_2d(slaves, slaves), ELEMENT_F64, err) < 0)
        return -1;
    write_equations(actuators, dense_block(&balance));
    lapack_int info = LAPACKE_dposv_work(LAPACK_COL_MAJOR, 'L', slaves, masters, balance.f64,
                                         slaves, actuators->follow.f64, slaves);
    array_free(&balance);
    return info ? fail_runtime(err, "LAPACK's posv failed with %d", (int)info)
                : check_connected(actuators, err);
}

static int read_maps(struct actuators *actuators, const char *mask, const char *slave,
                     struct array *masters, struct array *slaves, struct error *err)
{
    if (dense_load_mask_as(masters, mask, ELEMENT_F32, err) < 0)
        return -1;
    if (masters->shape.size[2] > 1)
        return fail_input(
            err,
            "%s is %s, but a mask is one image; 'aortc mask actuators' makes one from a response",
            mask, shape_text(masters->shape).text);
    if ((slave ? load_slave_map(slaves, slave, masters, mask, err)
               : array_create(slaves, masters->shape, ELEMENT_F32, err)) < 0)
        return -1;
    return assign_roles(actuators, masters, slaves, err);
}

/*
 * Takes the places from the mask at `location`, if it is an index map that gives each actuator in
 * use its own number. Sets `*reorders` if it is an index map that does not simply count row by row.
 */
static int take_places(struct actuators *actuators, const char *location, bool *reorders,
                       struct error *err)
{
    struct array mask;
    struct index_map map = {0};
    if (dense_load(&mask, location, ELEMENT_F64, err) < 0)
        return -1;
    int result = mask_is_index_map(&mask) ? index_map_of_mask(&map, &mask, err) : 0;
    array_free(&mask);
    if (map.used && (!map.in_order || map.length != map.used))
        *reorders = true;
    struct selection used = actuators->used.kept;
    for (size_t i = 0; i < used.total; i++)
        actuators->places[i] = SIZE_MAX;
    for (size_t i = 0; i < map.used; i++)
        actuators->places[map.entries[i].element] = map.entries[i].place;
    for (size_t i = 1; result == 0 && i < map.used; i++)
        if (map.entries[i].place == map.entries[i - 1].place)
            map.length = 0;
    actuators->length = map.length;
    for (size_t i = 0; i < used.count; i++)
        if (actuators->places[used.kept[i]] == SIZE_MAX)
            actuators->length = 0;
    index_map_free(&map);
    return result;
}

/* The map of slaves is asked first, because it may be the map of the whole mirror. */
static int find_places(struct actuators *actuators, const char *mask, const char *slave,
                       struct error *err)
{
    struct selection used = actuators->used.kept;
    actuators->places = calloc(used.total, sizeof *actuators->places);
    if (!actuators->places)
        return fail_memory(err);
    double distance;
    bool reorders = false, mapped = slave && !dense_is_number(slave, &distance);
    if ((mapped && take_places(actuators, slave, &reorders, err) < 0) ||
        (actuators->length == 0 && take_places(actuators, mask, &reorders, err) < 0))
        return -1;
    if (actuators->length)
        return 0;
    actuators->length = used.count;
    for (size_t i = 0; i < used.count; i++)
        actuators->places[used.kept[i]] = i;
    if (reorders) {
        free(actuators->places);
        actuators->places = NULL;
    }
    return 0;
}

int actuators_load(struct actuators *actuators, const char *mask, const char *slave,
                   struct error *err)
{
    struct array masters = {0}, slaves = {0};
    *actuators = (struct actuators){0};
    int result = read_maps(actuators, mask, slave, &masters, &slaves, err);
    array_free(&masters);
    array_free(&slaves);
    if (result < 0)
        return -1;
    if (actuators->masters.kept.count < 2)
        return fail_input(err, "%s keeps %zu actuator(s), but a mode without piston needs two",
                          mask, actuators->masters.kept.count);
    if (actuators->used.kept.count > LAPACK_EIGEN_SIZE_MAX)
        return fail_input(err, "%s: a basis may have at most %d actuators, not %zu", mask,
                          LAPACK_EIGEN_SIZE_MAX, actuators->used.kept.count);
    if (find_places(actuators, mask, slave, err) < 0)
        return -1;
    return actuators->slaves.kept.count ? solve_slaves(actuators, err) : 0;
}

void actuators_free(struct actuators *actuators)
{
    points_free(&actuators->masters);
    points_free(&actuators->slaves);
    points_free(&actuators->used);
    array_free(&actuators->follow);
    free(actuators->places);
}

static void place(struct array *images, const struct points *points, struct block values)
{
    struct placement to = placement_of(images, points->kept, selection_all(values.columns), false);
    placement_scatter(&to, 0, values, false, 1);
}

int actuators_spread(const struct actuators *actuators, struct block commands, struct array *images,
                     struct error *err)
{
    struct shape mirror = actuators->masters.image;
    struct shape shape = shape_is_image(mirror)
                             ? shape_3d(mirror.size[0], mirror.size[1], commands.columns)
                             : shape_2d(shape_count(mirror), commands.columns);
    if (array_create(images, shape, ELEMENT_F32, err) < 0)
        return -1;
    place(images, &actuators->masters, commands);
    size_t slaves = actuators->slaves.kept.count;
    if (slaves == 0)
        return 0;
    struct array followed;
    if (array_create(&followed, shape_2d(slaves, commands.columns), ELEMENT_F64, err) < 0)
        return -1;
    dense_multiply(dense_block(&followed), dense_block(&actuators->follow), commands,
                   TRANSPOSE_NONE);
    place(images, &actuators->slaves, dense_block(&followed));
    array_free(&followed);
    return 0;
}

int actuators_pack(const struct actuators *actuators, struct array *images, struct error *err)
{
    if (!actuators->places)
        return fail_input(err, "--packed: the index map must give each actuator and slave its own "
                               "number; --slave may be the map of the whole mirror");
    struct selection used = actuators->used.kept;
    size_t modes = dense_columns(images), length = actuators->length;
    struct array packed;
    if (array_create(&packed, shape_2d(length, modes), ELEMENT_F32, err) < 0)
        return -1;
    for (size_t j = 0; j < modes; j++)
        for (size_t i = 0; i < used.count; i++)
            packed.f32[j * length + actuators->places[used.kept[i]]] =
                images->f32[j * used.total + used.kept[i]];
    array_free(images);
    *images = packed;
    return 0;
}
