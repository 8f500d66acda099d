#include "tools/inverse/whitening.h"

#include <cblas.h>
#include <float.h>
#include <lapacke.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/io/axes.h"
#include "tools/inverse/lapack.h"
#include "tools/inverse/placement.h"

/* How far rounding may leave a stored covariance from symmetric and from positive, relatively. */
static const double COVARIANCE_TOLERANCE = 1e-5;

/* The statistics of the sensor's values, or of the actuators. */
struct side {
    const char *flag, *items; /* for messages */
    const char *source;
    const struct array *mask;
    struct array given;
    struct selection kept;
    /*
     * L or S for the kept elements, or just its diagonal if `full` is false. Empty until it is
     * needed.
     */
    struct array root;
    bool full;
    size_t root_total; /* kept.total when the root was made */
};

struct whitening {
    struct side noise, prior;
    struct array whitened;
};

static int load(struct side *side, struct error *err)
{
    double number = 1;
    if (side->source && !dense_is_number(side->source, &number))
        return dense_load(&side->given, side->source, ELEMENT_F64, err);
    if (!(number > 0 && isfinite(number)))
        return fail_input(err, "%s %s: a variance must be above 0", side->flag, side->source);
    if (array_create(&side->given, shape_1d(1), ELEMENT_F64, err) < 0)
        return -1;
    side->given.f64[0] = number;
    return 0;
}

struct whitening *whitening_open(const char *noise, const char *prior,
                                 const struct array *sensor_mask, const struct array *actuator_mask,
                                 struct error *err)
{
    struct whitening *whitening = calloc(1, sizeof *whitening);
    if (!whitening) {
        (void)fail_memory(err);
        return NULL;
    }
    whitening->noise = (struct side){"--noise", "sensor values", noise, .mask = sensor_mask};
    whitening->prior = (struct side){"--prior", "actuators or modes", prior, .mask = actuator_mask};
    if (load(&whitening->noise, err) == 0 && load(&whitening->prior, err) == 0)
        return whitening;
    whitening_close(whitening);
    return NULL;
}

static void release(struct side *side)
{
    array_free(&side->given);
    array_free(&side->root);
    free(side->kept.kept);
}

void whitening_close(struct whitening *whitening)
{
    if (!whitening)
        return;
    release(&whitening->noise);
    release(&whitening->prior);
    array_free(&whitening->whitened);
    free(whitening);
}

/* An infinite noise gives its value no weight, and a prior of 0 switches its mode off. */
static int take_variances(struct side *side, struct selection stored, bool noise, struct error *err)
{
    if (array_create(&side->root, shape_1d(stored.count), ELEMENT_F64, err) < 0)
        return -1;
    for (size_t i = 0; i < stored.count; i++) {
        size_t at = side->given.count == 1 ? 0 : selection_at(stored, i);
        double variance = side->given.f64[at];
        if (!(noise ? variance > 0 : variance >= 0 && isfinite(variance)))
            return fail_input(err,
                              "element %zu is %g, but a variance must be %s; mend it or mask it",
                              at, variance, noise ? "above 0" : "finite and not negative");
        side->root.f64[i] = sqrt(variance);
    }
    return 0;
}

static int take_covariance(struct side *side, struct selection stored, struct error *err)
{
    size_t n = stored.count;
    struct placement from = placement_of(&side->given, stored, stored, false);
    if (array_create(&side->root, shape_2d(n, n), ELEMENT_F64, err) < 0)
        return -1;
    double largest = placement_gather(&from, 0, dense_block(&side->root), false, 1);
    if (isinf(largest))
        return placement_refuse_nonfinite(&from, err);
    const double *values = side->root.f64;
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i < j; i++)
            if (fabs(values[j * n + i] - values[i * n + j]) > COVARIANCE_TOLERANCE * largest)
                return fail_input(
                    err, "a covariance is symmetric, but elements (%zu, %zu) and (%zu, %zu) differ",
                    selection_at(stored, i), selection_at(stored, j), selection_at(stored, j),
                    selection_at(stored, i));
    return 0;
}

static int factor_noise(struct side *side, struct error *err)
{
    size_t n = side->kept.count;
    lapack_int info = LAPACKE_dpotrf_work(LAPACK_COL_MAJOR, 'L', n, side->root.f64, n);
    if (info == 0)
        return 0;
    return fail_input(err,
                      "the covariance is not positive definite, from value %zu on; add to its "
                      "diagonal, or give variances alone",
                      selection_at(side->kept, (size_t)info - 1));
}

/*
 * Factors the prior by its eigenvectors, since a prior without piston is singular and has no
 * Cholesky factor.
 */
static int factor_prior(struct side *side, struct error *err)
{
    size_t n = side->kept.count;
    struct block root = dense_block(&side->root);
    struct array values;
    if (array_create(&values, shape_1d(n), ELEMENT_F64, err) < 0)
        return -1;
    int result = lapack_symmetric_eigen(root, values.f64, err);
    if (result == 0 && values.f64[n - 1] < -COVARIANCE_TOLERANCE * values.f64[0])
        result =
            fail_input(err, "its eigenvalues run from %g to %g, but a covariance has none below 0",
                       values.f64[n - 1], values.f64[0]);
    for (size_t j = 0; j < n; j++)
        cblas_dscal(n, sqrt(fmax(values.f64[j], 0)), dense_column(root, j), 1);
    array_free(&values);
    return result;
}

static bool is_square(const struct array *array, size_t size)
{
    return dense_rows(array) == size && dense_columns(array) == size;
}

/* The array may describe all the elements of its side, or only those that the mask keeps. */
static int make_root(struct side *side, bool noise, struct error *err)
{
    const struct array *given = &side->given;
    struct selection kept = side->kept, packed = selection_all(kept.count);
    side->full = false;
    if (given->count == kept.total || given->count == 1)
        return take_variances(side, kept, noise, err);
    if (given->count == kept.count)
        return take_variances(side, packed, noise, err);
    if (!is_square(given, kept.total) && !is_square(given, kept.count))
        return fail_input(err,
                          "it is %s, but the response has %zu %s; give a variance for each, or a "
                          "square covariance",
                          shape_text(given->shape).text, kept.total, side->items);
    side->full = true;
    if (take_covariance(side, is_square(given, kept.total) ? kept : packed, err) < 0)
        return -1;
    return noise ? factor_noise(side, err) : factor_prior(side, err);
}

/* A root is made once, and serves every later response of the same size. */
static int need_root(struct side *side, bool noise, struct error *err)
{
    if (side->root_total == side->kept.total)
        return 0;
    array_free(&side->root);
    side->root_total = 0;
    if (make_root(side, noise, err) < 0)
        return fail_prefix(err, "%s %s", side->flag, side->source ? side->source : "1");
    side->root_total = side->kept.total;
    return 0;
}

/* matrix ← L⁻¹·matrix, or L⁻ᵀ·matrix. */
static void divide_by_noise(const struct side *noise, struct block matrix, bool transposed)
{
    if (noise->full) {
        cblas_dtrsm(CblasColMajor, CblasLeft, CblasLower, transposed ? CblasTrans : CblasNoTrans,
                    CblasNonUnit, matrix.rows, matrix.columns, 1, noise->root.f64, matrix.rows,
                    matrix.data, matrix.stride);
        return;
    }
    for (size_t j = 0; j < matrix.columns; j++)
        for (size_t i = 0; i < matrix.rows; i++)
            dense_column(matrix, j)[i] /= noise->root.f64[i];
}

enum prior_product { TIMES_ROOT, TIMES_ROOT_TRANSPOSED, ROOT_TIMES };

/* matrix ← matrix·S, matrix·Sᵀ or S·matrix. */
static int multiply_by_prior(const struct side *prior, struct array *matrix, enum prior_product how,
                             struct error *err)
{
    struct block block = dense_block(matrix), root = dense_block(&prior->root);
    if (!prior->full) {
        for (size_t j = 0; j < block.columns; j++)
            for (size_t i = 0; i < block.rows; i++)
                dense_column(block, j)[i] *= prior->root.f64[how == ROOT_TIMES ? i : j];
        return 0;
    }
    struct array product;
    if (array_create(&product, matrix->shape, ELEMENT_F64, err) < 0)
        return -1;
    if (how == ROOT_TIMES)
        dense_multiply(dense_block(&product), root, block, TRANSPOSE_NONE);
    else
        dense_multiply(dense_block(&product), block, root,
                       how == TIMES_ROOT ? TRANSPOSE_NONE : TRANSPOSE_RIGHT);
    array_free(matrix);
    *matrix = product;
    return 0;
}

/*
 * Packs the rows that the sensor's mask keeps and the given `columns`, and divides them by the
 * noise.
 */
static int pack(const struct side *noise, struct array *packed, const struct array *array,
                struct selection columns, struct error *err)
{
    struct placement from = placement_of(array, noise->kept, columns, false);
    if (array_create(packed, shape_2d(noise->kept.count, columns.count), ELEMENT_F64, err) < 0)
        return -1;
    if (isinf(placement_gather(&from, 0, dense_block(packed), false, 1)))
        return placement_refuse_nonfinite(&from, err);
    divide_by_noise(noise, dense_block(packed), false);
    return 0;
}

static int unpack(struct array *array, struct selection rows, struct selection columns,
                  const struct array *packed, struct error *err)
{
    struct placement to = placement_of(array, rows, columns, false);
    memset(array->data, 0, array->count * element_size(array->type));
    if (placement_scatter(&to, 0, dense_block(packed), false, 1) <=
        (dense_is_single(array) ? FLT_MAX : DBL_MAX))
        return 0;
    return fail_input(err, "the result overflows %s; rescale the input", element_name(array->type));
}

const struct array *whitening_apply(struct whitening *whitening, const struct array *response,
                                    const char *source, struct error *err)
{
    struct side *noise = &whitening->noise, *prior = &whitening->prior;
    array_free(&whitening->whitened);
    if (selections_from_masks(&noise->kept, &prior->kept, response, noise->mask, prior->mask, err) <
        0) {
        (void)fail_prefix(err, "%s", source);
        return NULL;
    }
    if (need_root(noise, true, err) < 0 || need_root(prior, false, err) < 0)
        return NULL;
    if ((response->shape.axes == 3 && noise->source &&
         axes_check(response->shape, source, noise->given.shape, noise->source, err) < 0) ||
        (prior->mask && prior->source &&
         axes_check(prior->mask->shape, "the actuator mask", prior->given.shape, prior->source,
                    err) < 0))
        return NULL;
    if (pack(noise, &whitening->whitened, response, prior->kept, err) < 0 ||
        multiply_by_prior(prior, &whitening->whitened, TIMES_ROOT, err) < 0) {
        (void)fail_prefix(err, "%s", source);
        return NULL;
    }
    return &whitening->whitened;
}

int whitening_inverse(struct whitening *whitening, struct inverter *inverter, struct array *inverse,
                      struct error *err)
{
    /* Inverses are stored transposed, so this makes L⁻ᵀ·Xᵀ·Sᵀ. */
    struct array *stored = &whitening->whitened;
    if (inverter_inverse(inverter, stored, err) < 0 ||
        multiply_by_prior(&whitening->prior, stored, TIMES_ROOT_TRANSPOSED, err) < 0)
        return -1;
    divide_by_noise(&whitening->noise, dense_block(stored), true);
    return unpack(inverse, whitening->noise.kept, whitening->prior.kept, stored, err);
}

int whitening_solve(struct whitening *whitening, struct inverter *inverter, const struct array *f,
                    struct array *solution, struct error *err)
{
    const struct side *noise = &whitening->noise, *prior = &whitening->prior;
    if (dense_rows(f) != noise->kept.total)
        return fail_input(err, "its slices have %zu elements, but the matrix's have %zu",
                          dense_rows(f), noise->kept.total);
    struct selection columns = selection_all(dense_columns(f));
    struct array targets = {0}, solved = {0};
    bool failed =
        pack(noise, &targets, f, columns, err) < 0 ||
        array_create(&solved, shape_2d(prior->kept.count, columns.count), ELEMENT_F64, err) < 0 ||
        inverter_solve(inverter, &targets, &solved, err) < 0 ||
        multiply_by_prior(prior, &solved, ROOT_TIMES, err) < 0 ||
        unpack(solution, prior->kept, columns, &solved, err) < 0;
    array_free(&targets);
    array_free(&solved);
    return failed ? -1 : 0;
}
