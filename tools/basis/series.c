#include "tools/basis/series.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/util/progress.h"

/* Terms are taken in batches of this size, which turns most of the work into matrix products. */
enum { BATCH = 48 };

/*
 * A term has an rms of about 1, and is skipped if less than this is left of it once the earlier
 * modes are taken out. A round pupil holds fewer waves than its square does, so many waves are
 * nearly sums of others, and what is left of them lies on the rim. Such waves are used only when
 * the better ones have run out, and so are the terms that a mirror can hardly make.
 */
static const double LEAST_NEW = 1e-6, LEAST_NEW_OF_A_WAVE = 0.1;

struct work {
    struct series_basis *basis;
    const struct points *points;
    const struct influence *influence; /* or NULL */
    /* A mode has a value for each point, or with `influence` for each of the mirror's shapes. */
    size_t rows;
    struct array piston; /* of norm 1, or 0 if the mirror makes none */
    struct array values; /* of a batch at the points, with `influence` */
    struct extent extent;
    struct term *terms;
    size_t term_count;
    struct array radii, angles; /* of the points, within the unit circle */
    struct array batch, parts;
    size_t done; /* modes so far. They have a norm of 1 until the end */
};

static int list_polynomials(struct work *work, struct error *err)
{
    /* Some polynomials are alike on a grid, so more terms are needed than the grid has points. */
    work->term_count = 8 * work->rows + 1000;
    work->terms = calloc(work->term_count, sizeof *work->terms);
    if (!work->terms)
        return fail_memory(err);
    for (size_t i = 0; i < work->term_count; i++)
        work->terms[i] = (struct term){.noll = (long)i + 2, .sine = i % 2};
    size_t count = work->points->kept.count;
    if (array_create(&work->radii, shape_1d(count), ELEMENT_F64, err) < 0 ||
        array_create(&work->angles, shape_1d(count), ELEMENT_F64, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        struct point at = points_at(work->points, i);
        double x = (double)at.x - work->extent.centre_x, y = (double)at.y - work->extent.centre_y;
        work->radii.f64[i] = hypot(x, y);
        work->angles.f64[i] = atan2(y, x);
    }
    cblas_dscal(count, 1 / work->radii.f64[cblas_idamax(count, work->radii.f64, 1)],
                work->radii.f64, 1);
    return 0;
}

static int compare_waves(const void *left, const void *right)
{
    const struct term *a = left, *b = right;
    if (a->frequency != b->frequency)
        return a->frequency < b->frequency ? -1 : 1;
    if (a->x != b->x || a->y != b->y)
        return a->x > b->x || (a->x == b->x && a->y > b->y) ? -1 : 1;
    return a->sine - b->sine;
}

static int list_waves(struct work *work, struct error *err)
{
    long width = (long)work->extent.width, height = (long)work->extent.height;
    work->terms = calloc((size_t)((width + 2) * (height + 1)), sizeof *work->terms);
    if (!work->terms)
        return fail_memory(err);
    for (long x = 0; x <= width / 2; x++)
        for (long y = x ? -(height / 2) : 1; y <= height / 2; y++) {
            /*
             * The frequency is worked out from whole numbers, so that equal frequencies compare
             * equal.
             */
            double frequency = sqrt(pow((double)(x * height), 2) + pow((double)(y * width), 2)) /
                               (double)(width * height);
            work->terms[work->term_count++] = (struct term){0, x, y, false, frequency};
            work->terms[work->term_count++] = (struct term){0, x, y, true, frequency};
        }
    qsort(work->terms, work->term_count, sizeof *work->terms, compare_waves);
    /* A finely sampled pupil holds far more waves than a mirror can follow. */
    if (work->influence)
        work->term_count = min_size(work->term_count, 8 * work->rows + 1000);
    return 0;
}

/*
 * r^m times a Jacobi polynomial, by its recurrence. The usual sum of powers would lose its digits
 * to cancellation from order 40 or so.
 */
static double radial_polynomial(long order, long azimuthal, double r)
{
    double m = (double)azimuthal, x = 2 * r * r - 1, before = 0, value = pow(r, m);
    for (long i = 1; 2 * i <= order - azimuthal; i++) {
        double k = (double)i, n = 2 * k + m;
        double next = i == 1 ? (1 + n * (x - 1) / 2) * value
                             : ((n - 1) * (n * (n - 2) * x - m * m) * value -
                                2 * (k - 1) * (k + m - 1) * n * before) /
                                   (2 * k * (k + m) * (n - 2));
        before = value;
        value = next;
    }
    return value;
}

static void evaluate_polynomial(const struct work *work, struct term term, double *values)
{
    long order = 0;
    while ((order + 1) * (order + 2) / 2 < term.noll)
        order++;
    long place = term.noll - order * (order + 1) / 2 - 1;
    long azimuthal = order % 2 ? place / 2 * 2 + 1 : (place + 1) / 2 * 2;
    double norm = sqrt((double)(order + 1) * (azimuthal ? 2 : 1));
    for (size_t i = 0; i < work->points->kept.count; i++) {
        double angle = (double)azimuthal * work->angles.f64[i];
        values[i] = norm * radial_polynomial(order, azimuthal, work->radii.f64[i]) *
                    (term.sine && azimuthal ? sin(angle) : cos(angle));
    }
}

static void evaluate_wave(const struct work *work, struct term term, double *values)
{
    struct extent extent = work->extent;
    for (size_t i = 0; i < work->points->kept.count; i++) {
        struct point at = points_at(work->points, i);
        double phase = 2 * M_PI *
                       ((double)term.x * ((double)at.x - extent.centre_x) / (double)extent.width +
                        (double)term.y * ((double)at.y - extent.centre_y) / (double)extent.height);
        values[i] = M_SQRT2 * (term.sine ? sin(phase) : cos(phase));
    }
}

/* Takes piston and the modes from `first` on out of `values`. A second pass removes what rounding
 * left. */
static void remove_modes(const struct work *work, size_t first, struct block values)
{
    size_t rows = values.rows, count = work->done - first;
    const double *modes = work->basis->commands.f64 + first * rows;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t j = 0; j < values.columns; j++) {
            double *column = dense_column(values, j);
            cblas_daxpy(rows, -cblas_ddot(rows, work->piston.f64, 1, column, 1), work->piston.f64,
                        1, column, 1);
        }
        if (count == 0)
            continue;
        cblas_dgemm(CblasColMajor, CblasTrans, CblasNoTrans, count, values.columns, rows, 1, modes,
                    rows, values.data, rows, 0, work->parts.f64, count);
        cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, rows, values.columns, count, -1,
                    modes, rows, work->parts.f64, count, 1, values.data, rows);
    }
}

static void evaluate_batch(const struct work *work, const struct term *terms, struct block batch)
{
    struct block values = work->influence ? dense_block(&work->values) : batch;
    values.columns = batch.columns;
    for (size_t j = 0; j < values.columns; j++)
        (terms[j].noll ? evaluate_polynomial : evaluate_wave)(work, terms[j],
                                                              dense_column(values, j));
    if (!work->influence)
        return;
    /* A term's mean must go before the fit, because the mirror's piston is not quite flat. */
    for (size_t j = 0; j < values.columns; j++) {
        double *column = dense_column(values, j), sum = 0;
        for (size_t i = 0; i < values.rows; i++)
            sum += column[i];
        for (size_t i = 0; i < values.rows; i++)
            column[i] -= sum / (double)values.rows;
    }
    dense_multiply(batch, dense_block(&work->influence->surfaces), values, TRANSPOSE_LEFT);
}

static void take_batch(struct work *work, const struct term *terms, size_t count, double least_new)
{
    struct block batch = dense_block(&work->batch), modes = dense_block(&work->basis->commands);
    batch.columns = count;
    evaluate_batch(work, terms, batch);
    remove_modes(work, 0, batch);
    size_t first = work->done, rows = batch.rows;
    for (size_t j = 0; j < count && work->done < modes.columns; j++) {
        struct block term = {dense_column(batch, j), rows, 1, rows};
        double before = dense_norm(term);
        remove_modes(work, first, term);
        double norm = dense_norm(term);
        if (norm < least_new * sqrt((double)work->points->kept.count)) {
            work->basis->skipped++;
            continue;
        }
        /* Scaling up a small remainder also scales up its rounding along the earlier modes. */
        if (norm < 0.01 * before)
            remove_modes(work, 0, term);
        cblas_daxpy(rows, 1 / norm, term.data, 1, dense_column(modes, work->done), 1);
        work->basis->terms[work->done++] = terms[j];
    }
}

static void take_terms(struct work *work, size_t modes, double least_new)
{
    for (size_t first = 0; first < work->term_count && work->done < modes; first += BATCH) {
        progress_show("orthogonalising", work->done, modes);
        take_batch(work, work->terms + first, min_size(BATCH, work->term_count - first), least_new);
    }
    progress_clear();
}

/* Returns how many independent shapes have a mean of 0. */
static size_t find_piston(struct work *work)
{
    double *piston = work->piston.f64;
    size_t points = work->points->kept.count;
    for (size_t j = 0; j < work->rows; j++) {
        piston[j] = !work->influence;
        for (size_t i = 0; work->influence && i < points; i++)
            piston[j] += work->influence->surfaces.f64[j * points + i];
    }
    double norm = cblas_dnrm2(work->rows, piston, 1);
    bool absent = norm < INFLUENCE_LEAST_PISTON * sqrt((double)points);
    cblas_dscal(work->rows, absent ? 0 : 1 / norm, piston, 1);
    return absent ? work->rows : work->rows - 1;
}

static int turn_into_commands(const struct work *work, struct error *err)
{
    struct array commands, *shares = &work->basis->commands;
    struct block of_shapes = dense_block(&work->influence->commands);
    if (array_create(&commands, shape_2d(of_shapes.rows, work->done), ELEMENT_F64, err) < 0)
        return -1;
    dense_multiply(dense_block(&commands), of_shapes, dense_block(shares), TRANSPOSE_NONE);
    array_free(shares);
    *shares = commands;
    return 0;
}

static int compute(struct work *work, enum series_kind kind, size_t modes, struct error *err)
{
    struct series_basis *basis = work->basis;
    size_t rows = work->rows, points = work->points->kept.count;
    if (array_create(&work->piston, shape_1d(rows), ELEMENT_F64, err) < 0 ||
        (work->influence &&
         array_create(&work->values, shape_2d(points, BATCH), ELEMENT_F64, err) < 0))
        return -1;
    size_t available = find_piston(work);
    if (modes > available)
        return influence_refuse_modes(available, err);
    modes = modes ? modes : available;
    basis->terms = calloc(modes, sizeof *basis->terms);
    if (!basis->terms)
        return fail_memory(err);
    if (array_create(&basis->commands, shape_2d(rows, modes), ELEMENT_F64, err) < 0 ||
        array_create(&work->batch, shape_2d(rows, BATCH), ELEMENT_F64, err) < 0 ||
        array_create(&work->parts, shape_2d(modes, BATCH), ELEMENT_F64, err) < 0 ||
        (kind == SERIES_ZERNIKE ? list_polynomials : list_waves)(work, err) < 0)
        return -1;
    bool best_first = kind == SERIES_FOURIER || work->influence;
    if (best_first)
        take_terms(work, modes, LEAST_NEW_OF_A_WAVE);
    size_t skipped = basis->skipped;
    take_terms(work, modes, LEAST_NEW);
    if (best_first)
        basis->skipped = skipped;
    if (work->done < modes)
        return fail_input(
            err,
            "this series gives only %zu independent modes on the mask; ask for fewer, or use kl",
            work->done);
    for (size_t j = 0; j < modes; j++)
        cblas_dscal(rows, sqrt((double)points), basis->commands.f64 + j * rows, 1);
    return work->influence ? turn_into_commands(work, err) : 0;
}

int series_make(struct series_basis *basis, enum series_kind kind, const struct points *masters,
                const struct influence *influence, size_t modes, struct error *err)
{
    *basis = (struct series_basis){0};
    const struct points *points = influence ? &influence->pupil : masters;
    struct work work = {basis, points, influence,
                        influence ? dense_columns(&influence->surfaces) : masters->kept.count,
                        .extent = points_extent(points)};
    int result = compute(&work, kind, modes, err);
    free(work.terms);
    array_free(&work.piston);
    array_free(&work.values);
    array_free(&work.radii);
    array_free(&work.angles);
    array_free(&work.batch);
    array_free(&work.parts);
    return result;
}
