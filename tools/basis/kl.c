/*
 * Apart from piston, the covariance of the phase at two points is −D/2, with D the structure
 * function. Without influence functions the modes are its eigenvectors. With them, the mirror's
 * surfaces are first made orthonormal, and the covariance is taken between those.
 */
#include "tools/basis/kl.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/util/progress.h"
#include "tools/basis/structure.h"

/* The pupil's covariance is too large to store, so it is made this many columns at a time. */
enum { BAND_COLUMNS = 256 };

struct work {
    const struct points *pupil;
    struct point *places; /* of the pupil's points */
    struct array table;   /* the covariance at each distance along x and y */
    /* With influence functions: the commands that give orthonormal surfaces, and those surfaces. */
    struct array whitening, surfaces;
    struct array band, mixed;
    struct array matrix; /* the covariance of the coefficients, and then its eigenvectors */
    struct array piston, values;
    struct calculator *calculator;
};

static int tabulate(struct work *work, double outer_scale, struct error *err)
{
    struct extent extent = points_extent(work->pupil);
    double diameter = (double)max_size(extent.width, extent.height);
    work->places = calloc(work->pupil->kept.count, sizeof *work->places);
    if (!work->places)
        return fail_memory(err);
    for (size_t i = 0; i < work->pupil->kept.count; i++)
        work->places[i] = points_at(work->pupil, i);
    if (array_create(&work->table, shape_2d(extent.width, extent.height), ELEMENT_F64, err) < 0)
        return -1;
    for (size_t y = 0; y < extent.height; y++)
        for (size_t x = 0; x < extent.width; x++)
            work->table.f64[y * extent.width + x] =
                -structure_function(hypot((double)x, (double)y) / diameter, outer_scale) / 2;
    return 0;
}

/* Fills `columns` of the pupil's covariance from `first` on, and returns their sum. */
static double fill_covariance(const struct work *work, size_t first, struct block columns)
{
    long width = (long)work->table.shape.size[0];
    double sum = 0;
    for (size_t j = 0; j < columns.columns; j++) {
        struct point from = work->places[first + j];
        double *column = dense_column(columns, j);
        for (size_t i = 0; i < columns.rows; i++) {
            struct point to = work->places[i];
            column[i] = work->table.f64[labs(to.y - from.y) * width + labs(to.x - from.x)];
            sum += column[i];
        }
    }
    return sum;
}

/* This function and the next each fill `matrix` and `piston`, and add up the pupil's covariance. */

static int covariance_of_points(struct work *work, double *sum, struct error *err)
{
    size_t count = work->pupil->kept.count;
    if (array_create(&work->matrix, shape_2d(count, count), ELEMENT_F64, err) < 0)
        return -1;
    *sum = fill_covariance(work, 0, dense_block(&work->matrix));
    for (size_t i = 0; i < count; i++)
        work->piston.f64[i] = 1;
    return 0;
}

static int covariance_of_surfaces(struct work *work, double *sum, struct error *err)
{
    struct block surfaces = dense_block(&work->surfaces);
    size_t points = surfaces.rows, count = surfaces.columns;
    if (array_create(&work->matrix, shape_2d(count, count), ELEMENT_F64, err) < 0 ||
        array_create(&work->band, shape_2d(points, BAND_COLUMNS), ELEMENT_F64, err) < 0 ||
        array_create(&work->mixed, shape_2d(BAND_COLUMNS, count), ELEMENT_F64, err) < 0)
        return -1;
    const struct algebra *algebra = work->calculator->linalg.algebra;
    struct block shapes, matrix, mixed;
    if (calculator_lend(work->calculator, ROOM_RIGHT, surfaces, &shapes, err) < 0 ||
        calculator_lend(work->calculator, ROOM_RESULT, dense_block(&work->matrix), &matrix, err) <
            0 ||
        calculator_lend(work->calculator, ROOM_SPARE, dense_block(&work->mixed), &mixed, err) < 0)
        return -1;
    for (size_t first = 0; first < points; first += BAND_COLUMNS) {
        progress_show("covariance", first, points);
        struct block band = dense_block(&work->band), rows = shapes;
        band.columns = mixed.rows = rows.rows = min_size(BAND_COLUMNS, points - first);
        rows.data = (double *)shapes.data + first;
        *sum += fill_covariance(work, first, band);
        void *context = work->calculator->linalg.context;
        if (calculator_lend(work->calculator, ROOM_LEFT, band, &band, err) < 0 ||
            algebra->multiply(context, mixed, band, shapes, TRANSPOSE_LEFT, 0, err) < 0 ||
            algebra->multiply(context, matrix, rows, mixed, TRANSPOSE_LEFT, 1, err) < 0)
            return -1;
    }
    for (size_t j = 0; j < count; j++)
        for (size_t i = 0; i < points; i++)
            work->piston.f64[j] += dense_column(surfaces, j)[i];
    array_free(&work->surfaces);
    return calculator_fetch(work->calculator, dense_block(&work->matrix), matrix, err);
}

/*
 * Projects the lower triangle of `matrix` onto the shapes of mean 0, and returns how many
 * independent shapes are left. None is lost if the influence functions came without piston.
 */
static size_t remove_piston(struct work *work)
{
    size_t n = dense_rows(&work->matrix);
    double *piston = work->piston.f64, *product = work->values.f64,
           norm = cblas_dnrm2(n, piston, 1);
    if (norm < INFLUENCE_LEAST_PISTON * sqrt((double)work->pupil->kept.count))
        return n;
    cblas_dscal(n, 1 / norm, piston, 1);
    cblas_dsymv(CblasColMajor, CblasLower, n, 1, work->matrix.f64, n, piston, 1, 0, product, 1);
    cblas_daxpy(n, -cblas_ddot(n, piston, 1, product, 1) / 2, piston, 1, product, 1);
    cblas_dsyr2(CblasColMajor, CblasLower, n, -1, piston, 1, product, 1, work->matrix.f64, n);
    return n - 1;
}

/*
 * A symmetric pupil has pairs of equal variance, which LAPACK gives at any angle. This turns a pair
 * so that the first lies along x, which makes the first two modes the tilts along x and y.
 */
static void align_pair(const struct points *masters, double *first, double *second)
{
    double centre = points_extent(masters).centre_x, difference = 0, cross = 0;
    for (size_t i = 0; i < masters->kept.count; i++) {
        double weight = pow((double)points_at(masters, i).x - centre, 2);
        difference += weight * (first[i] * first[i] - second[i] * second[i]);
        cross += weight * first[i] * second[i];
    }
    double angle = atan2(2 * cross, difference) / 2;
    cblas_drot(masters->kept.count, first, 1, second, 1, cos(angle), sin(angle));
}

/*
 * LAPACK gives each mode an arbitrary sign too. To fix that sign, this returns the sign of the
 * mode's last value that is above half the largest.
 */
static double sign_of(const double *mode, size_t count)
{
    double half = fabs(mode[cblas_idamax(count, mode, 1)]) / 2;
    while (count > 1 && fabs(mode[count - 1]) < half)
        count--;
    return copysign(1, mode[count - 1]);
}

static int store(struct kl_basis *basis, struct work *work, const struct points *masters,
                 size_t modes, size_t available, struct error *err)
{
    /* One mode more than is asked for is made, in case the last mode is the first of a pair. */
    size_t rows = masters->kept.count, made = min_size(modes + 1, available);
    if (array_create(&basis->variances, shape_1d(modes), ELEMENT_F64, err) < 0)
        return -1;
    if (work->whitening.data) {
        struct block whitening = dense_block(&work->whitening);
        whitening.columns = dense_rows(&work->matrix);
        struct block vectors = dense_block(&work->matrix);
        vectors.columns = made;
        if (array_create(&basis->commands, shape_2d(rows, made), ELEMENT_F64, err) < 0 ||
            calculator_multiply(work->calculator, dense_block(&basis->commands), whitening, vectors,
                                TRANSPOSE_NONE, err) < 0)
            return -1;
    } else {
        basis->commands = work->matrix;
        work->matrix = (struct array){0};
    }
    const double *values = work->values.f64;
    double points = (double)work->pupil->kept.count;
    for (size_t j = 0, paired = 0; j < modes; j++) {
        double *mode = basis->commands.f64 + j * rows;
        if (j >= paired && j + 1 < made && values[j] - values[j + 1] < 1e-7 * values[j]) {
            align_pair(masters, mode, mode + rows);
            paired = j + 2;
        }
        cblas_dscal(rows, sign_of(mode, rows) * sqrt(points), mode, 1);
        basis->variances.f64[j] = values[j] / points;
    }
    basis->commands.shape = shape_2d(rows, modes);
    basis->commands.count = rows * modes;
    return 0;
}

static int compute(struct kl_basis *basis, struct work *work, const struct points *masters,
                   struct influence *influence, const struct kl_settings *settings,
                   struct error *err)
{
    double sum = 0;
    if (influence) {
        work->whitening = influence->commands;
        work->surfaces = influence->surfaces;
        influence->commands = influence->surfaces = (struct array){0};
    }
    progress_show("covariance", 0, 2);
    if (array_create(&work->piston, shape_1d(masters->kept.count), ELEMENT_F64, err) < 0 ||
        array_create(&work->values, shape_1d(masters->kept.count), ELEMENT_F64, err) < 0 ||
        tabulate(work, settings->outer_scale, err) < 0 ||
        (influence ? covariance_of_surfaces : covariance_of_points)(work, &sum, err) < 0)
        return -1;
    basis->total_variance = -sum / pow((double)work->pupil->kept.count, 2);
    size_t available = remove_piston(work);
    if (settings->modes > available)
        return influence_refuse_modes(available, err);
    progress_show("decomposing", 1, 2);
    if (calculator_decompose(work->calculator, dense_block(&work->matrix), work->values.f64, err) <
        0)
        return -1;
    return store(basis, work, masters, settings->modes ? settings->modes : available, available,
                 err);
}

int kl_make(struct kl_basis *basis, const struct points *masters, struct influence *influence,
            const struct kl_settings *settings, struct error *err)
{
    struct work work = {.pupil = influence ? &influence->pupil : masters,
                        .calculator = settings->calculator};
    *basis = (struct kl_basis){0};
    int result = compute(basis, &work, masters, influence, settings, err);
    progress_clear();
    struct array *arrays[] = {&work.table, &work.whitening, &work.surfaces, &work.band,
                              &work.mixed, &work.matrix,    &work.piston,   &work.values};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        array_free(arrays[i]);
    free(work.places);
    return result;
}
