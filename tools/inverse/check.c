/*
 * With B the tall one of A and Aᵀ, Y the stored inverse of B, B = Q·R and Z = Qᵀ·Y, all four
 * conditions come down to small square matrices and Y − Q·Z. So the product of the sensor's size
 * squared is never formed.
 */
#include "tools/inverse/check.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "tools/inverse/lapack.h"
#include "tools/inverse/linalg_device.h"

/* The buffers. R is later changed into the R factor of the kept part of B. */
enum { Q, Y, TALL, R, Z, LEFT, RIGHT, SCRATCH, SIGMA, BUFFERS };

struct check {
    struct linalg_device linalg;
    struct selection sensors, actuators;
    bool wide;
    struct buffer buffers[BUFFERS];
    struct block m[BUFFERS];
};

/* a ← a − b, and the norm of that. */
static double subtract(struct block a, struct block b)
{
    for (size_t i = 0; i < a.rows * a.columns; i++)
        ((double *)a.data)[i] -= ((double *)b.data)[i];
    return dense_norm(a);
}

/* ‖a − aᵀ‖. */
static double asymmetry(struct block a)
{
    const double *values = a.data;
    double sum = 0;
    for (size_t j = 0; j < a.columns; j++)
        for (size_t i = 0; i < j; i++)
            sum += pow(values[j * a.rows + i] - values[i * a.rows + j], 2);
    return sqrt(2 * sum);
}

static double ratio(double residual, double norm)
{
    return residual == 0 ? 0 : residual / norm;
}

static int load(struct check *check, const struct array *a, const struct array *stored,
                struct error *err)
{
    check->wide = check->sensors.count < check->actuators.count;
    struct placement from = placement_of(a, check->sensors, check->actuators, check->wide);
    size_t rows = from.rows.count, n = from.columns.count;
    if (n > LAPACK_SVD_SIZE_MAX)
        return fail_input(err, "at most %d modes can be checked, not %zu", LAPACK_SVD_SIZE_MAX, n);
    for (size_t i = 0; i < BUFFERS; i++) {
        if (linalg_device_reserve(&check->linalg, &check->buffers[i], i <= TALL ? rows : n,
                                  i == SIGMA ? 1 : n, err) < 0)
            return -1;
        check->m[i] = check->buffers[i].block;
    }
    double scale;
    if (linalg_device_upload(&check->linalg, &check->buffers[Q], &from, &scale, err) < 0)
        return fail_prefix(err, "in the response");
    if (scale == 0)
        return fail_input(err, "the response is all zero");
    from.array = stored;
    if (isinf(placement_gather(&from, 0, check->m[Y], false, 1 / scale))) {
        placement_refuse_nonfinite(&from, err);
        return fail_prefix(err, "in the inverse");
    }
    return 0;
}

static double dot(struct block a, struct block b)
{
    double sum = 0;
    for (size_t i = 0; i < a.rows * a.columns; i++)
        sum += ((double *)a.data)[i] * ((double *)b.data)[i];
    return sum;
}

/* X·A, with the masked rows and columns 0. */
static int store_product(struct check *check, struct array *product, struct error *err)
{
    size_t n = check->actuators.total, kept = check->actuators.count;
    struct array packed;
    if (array_create(&packed, shape_2d(kept, kept), ELEMENT_F64, err) < 0)
        return -1;
    dense_multiply(dense_block(&packed), check->m[Y], check->m[Q],
                   check->wide ? TRANSPOSE_RIGHT : TRANSPOSE_LEFT);
    int result = array_create(product, shape_2d(n, n), ELEMENT_F64, err);
    if (result == 0) {
        struct placement to = placement_of(product, check->actuators, check->actuators, false);
        placement_scatter(&to, 0, dense_block(&packed), false, 1);
    }
    array_free(&packed);
    return result;
}

static size_t choose_rank(const struct check_settings *settings, struct block sigma, double trace)
{
    const double *values = sigma.data;
    size_t rank = 0;
    if (settings->cutoff < 0)
        rank = (size_t)fmin(fmax(round(trace), 1), (double)sigma.rows);
    else
        while (rank < sigma.rows && values[rank] > settings->cutoff * values[0])
            rank++;
    return max_size(settings->max_modes ? min_size(rank, settings->max_modes) : rank, 1);
}

static int keep_strongest(struct check *check, const struct check_settings *settings,
                          struct check_report *report, struct error *err)
{
    const struct algebra *algebra = check->linalg.algebra;
    void *context = check->linalg.context;
    struct block *m = check->m;
    struct singular_triplets triplets = {m[LEFT], m[RIGHT], m[SCRATCH], m[SIGMA].data, 0};
    if (algebra->qr(context, m[Q], m[RIGHT], err) < 0 || algebra->svd(context, &triplets, err) < 0)
        return -1;
    report->rank = choose_rank(settings, m[SIGMA], report->trace);
    triplets.left.columns = triplets.right.columns = report->rank;
    algebra->scale_columns(context, triplets.left, triplets.left, triplets.values, err);
    dense_multiply(m[R], triplets.left, triplets.right, TRANSPOSE_RIGHT);
    return 0;
}

static void measure(struct check *check, double residuals[PENROSE_CONDITIONS])
{
    const struct block *m = check->m;
    struct block small = m[LEFT], inside = m[RIGHT];
    dense_multiply(m[Z], m[Q], m[Y], TRANSPOSE_LEFT);
    dense_multiply(small, m[Z], m[R], TRANSPOSE_LEFT); /* Yᵀ·B */
    residuals[check->wide ? PENROSE_AX : PENROSE_XA] = ratio(asymmetry(small), dense_norm(small));
    dense_multiply(m[SCRATCH], m[R], small, TRANSPOSE_NONE);
    residuals[PENROSE_AXA] = ratio(subtract(m[SCRATCH], m[R]), dense_norm(m[R]));
    dense_multiply(m[TALL], m[Y], small, TRANSPOSE_RIGHT);
    residuals[PENROSE_XAX] = ratio(subtract(m[TALL], m[Y]), dense_norm(m[Y]));

    /* B·Yᵀ is Q·(R·Zᵀ)·Qᵀ, plus a part that leaves the range of Q and is all asymmetry. */
    dense_multiply(inside, m[R], m[Z], TRANSPOSE_RIGHT);
    dense_multiply(m[TALL], m[Q], m[Z], TRANSPOSE_NONE);
    subtract(m[Y], m[TALL]);
    dense_multiply(m[TALL], m[Y], m[R], TRANSPOSE_RIGHT);
    double outside = dense_norm(m[TALL]);
    residuals[check->wide ? PENROSE_XA : PENROSE_AX] =
        ratio(hypot(asymmetry(inside), sqrt(2) * outside), hypot(dense_norm(inside), outside));
}

static int run(struct check *check, const struct array *a, const struct array *stored,
               const struct check_settings *settings, struct check_report *report,
               struct array *product, struct error *err)
{
    if (selections_from_masks(&check->sensors, &check->actuators, a, settings->sensor_mask,
                              settings->actuator_mask, err) < 0 ||
        load(check, a, stored, err) < 0 || (product && store_product(check, product, err) < 0))
        return -1;
    report->trace = dot(check->m[Y], check->m[Q]);
    if (keep_strongest(check, settings, report, err) < 0)
        return -1;
    measure(check, report->residuals);
    return 0;
}

int inverse_check(const struct array *a, const struct array *stored,
                  const struct check_settings *settings, struct check_report *report,
                  struct array *product, struct error *err)
{
    if (a->count != stored->count || dense_columns(a) != dense_columns(stored))
        return fail_input(err, "the inverse is %s, but must be stored like the response, as %s",
                          shape_text(stored->shape).text, shape_text(a->shape).text);
    struct check check = {0};
    if (linalg_device_open(&check.linalg, (struct device_id){.kind = DEVICE_CPU}, false, err) < 0)
        return -1;
    int result = run(&check, a, stored, settings, report, product, err);
    for (size_t i = 0; i < BUFFERS; i++)
        linalg_device_release(&check.linalg, &check.buffers[i]);
    linalg_device_close(&check.linalg);
    free(check.sensors.kept);
    free(check.actuators.kept);
    return result;
}
