/*
 * Every method works on the tall B, which is A or its transpose, and ends with
 * (B⁺)ᵀ = basis·core for a small square core:
 *
 *     eigen         BᵀB = V·Σ²·Vᵀ             basis = B    core = V·(Σ² + α²)⁻¹·Vᵀ
 *     svd, polar    B = Q·R, R = U·Σ·Vᵀ       basis = Q    core = U·Σ·(Σ² + α²)⁻¹·Vᵀ
 *
 * So only one buffer is of the matrix's size.
 */
#include "tools/inverse/inverter.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tools/inverse/linalg_device.h"

struct inverter {
    struct inverse_settings settings;
    struct linalg_device linalg;
    struct selection sensors, actuators;
    bool wide;
    double floor;
    double scale; /* the factor that B was multiplied by */
    struct buffer basis, left, right, core;
    struct buffer targets, projected, solved;
    double *values, *weights; /* `weights` is stored in the working precision */
    struct spectrum spectrum;
};

/*
 * Limits for float64 ([false]) and float32 ([true]). The relative error is about ε/cutoff, and
 * ε/cutoff² for `eigen`. The `resolves` cutoffs are where it reaches 1e-6 in float64 and 1e-2 in
 * float32. `eigen` is chosen by default only down to `eigen_chosen`, where its error is a hundredth
 * of that. `polar_shift` is how far `polar` may move the singular values, relative to the weakest
 * that is kept.
 */
static const struct {
    double eigen_chosen, eigen_resolves, svd_resolves, polar_shift;
} limits[2] = {[false] = {1e-4, 1e-5, 1e-10, 1e-6}, [true] = {3e-2, 3e-3, 1e-5, 1e-4}};

const char *inverse_method_name(enum inverse_method method)
{
    static const char *const names[] = {"auto", "svd", "eigen", "polar"};
    return names[method];
}

struct inverter *inverter_open(const struct inverse_settings *settings, struct error *err)
{
    if (settings->method == INVERSE_POLAR && settings->device.kind == DEVICE_CPU) {
        fail_input(err, "the polar method needs a GPU; add --device cuda:0, or use svd");
        return NULL;
    }
    struct inverter *inverter = calloc(1, sizeof *inverter);
    if (!inverter) {
        fail_memory(err);
        return NULL;
    }
    inverter->settings = *settings;
    if (linalg_device_open(&inverter->linalg, settings->device, settings->single, err) == 0)
        return inverter;
    free(inverter);
    return NULL;
}

void inverter_close(struct inverter *inverter)
{
    if (!inverter)
        return;
    struct buffer *buffers[] = {&inverter->basis, &inverter->left,    &inverter->right,
                                &inverter->core,  &inverter->targets, &inverter->projected,
                                &inverter->solved};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        linalg_device_release(&inverter->linalg, buffers[i]);
    linalg_device_close(&inverter->linalg);
    free(inverter->sensors.kept);
    free(inverter->actuators.kept);
    free(inverter->values);
    free(inverter);
}

void inverter_set_floor(struct inverter *inverter, double floor)
{
    inverter->floor = floor;
}

/* The least singular value that matters, over the largest. The spectrum must be known. */
static double weakest_needed(const struct inverter *inverter)
{
    return fmax(inverter->settings.cutoff, inverter->settings.noise / inverter->values[0]);
}

static enum inverse_method choose_method(const struct inverter *inverter, double weakest)
{
    const struct inverse_settings *settings = &inverter->settings;
    if (settings->method != INVERSE_AUTO)
        return settings->method;
    if (weakest >= limits[settings->single].eigen_chosen)
        return INVERSE_EIGEN;
    return inverter->linalg.algebra->polar ? INVERSE_POLAR : INVERSE_SVD;
}

static int check_size(const struct inverter *inverter, struct error *err)
{
    static const enum decomposition ways[] = {[INVERSE_SVD] = DECOMPOSE_SVD,
                                              [INVERSE_EIGEN] = DECOMPOSE_EIGEN,
                                              [INVERSE_POLAR] = DECOMPOSE_POLAR};
    const struct spectrum *spectrum = &inverter->spectrum;
    return inverter->linalg.algebra->check_size(inverter->linalg.context, ways[spectrum->method],
                                                max_size(spectrum->rows, spectrum->columns),
                                                spectrum->count, err);
}

static int prepare(struct inverter *inverter, const struct array *a, struct error *err)
{
    const struct inverse_settings *settings = &inverter->settings;
    if (selections_from_masks(&inverter->sensors, &inverter->actuators, a, settings->sensor_mask,
                              settings->actuator_mask, err) < 0)
        return -1;
    size_t rows = inverter->sensors.count, columns = inverter->actuators.count;
    size_t n = min_size(rows, columns);
    double *values = reallocarray(inverter->values, 2 * n, sizeof *values);
    if (!values)
        return fail_memory(err);
    inverter->values = values;
    inverter->weights = values + n;
    inverter->wide = rows < columns;
    /*
     * How far the noise lies below the largest singular value is not known yet, so the fastest
     * method is tried first.
     */
    enum inverse_method method =
        choose_method(inverter, settings->noise > 0 ? 1 : settings->cutoff);
    inverter->spectrum = (struct spectrum){method, rows, columns, .count = n, .values = values};
    if (check_size(inverter, err) < 0 ||
        linalg_device_reserve(&inverter->linalg, &inverter->left, n, n, err) < 0 ||
        linalg_device_reserve(&inverter->linalg, &inverter->right, n, n, err) < 0)
        return -1;
    return linalg_device_reserve(&inverter->linalg, &inverter->core, n, n, err);
}

static struct placement place_like_a(const struct inverter *inverter, const struct array *array)
{
    return placement_of(array, inverter->sensors, inverter->actuators, inverter->wide);
}

/*
 * Turns what the solver left in `weights` into singular values, and counts those above the cutoff.
 */
static int read_spectrum(struct inverter *inverter, struct error *err)
{
    const struct inverse_settings *settings = &inverter->settings;
    struct spectrum *spectrum = &inverter->spectrum;
    double *values = inverter->values;
    spectrum->kept = spectrum->above_noise = 0;
    for (size_t i = 0; i < spectrum->count; i++) {
        double value = real_get(inverter->weights, settings->single, i);
        values[i] = spectrum->method == INVERSE_EIGEN ? sqrt(fmax(-value, 0)) : fmax(value, 0);
        values[i] /= inverter->scale;
        /*
         * Rounding may have made a singular value 0. The noise damps such a value, so it is raised
         * a little and need not be dropped.
         */
        if (settings->noise > 0)
            values[i] = fmax(values[i], DBL_EPSILON * values[0]);
        spectrum->kept += values[i] > fmax(settings->cutoff * values[0], inverter->floor);
        spectrum->above_noise += values[i] > settings->noise;
    }
    if (settings->max_modes)
        spectrum->kept = min_size(spectrum->kept, settings->max_modes);
    if (isinf(values[0]))
        return fail_input(err, "the matrix's norm overflows float64; rescale it");
    spectrum->cutoff = fmax(settings->cutoff, inverter->floor / values[0]);
    if (inverter->floor >= values[0])
        return fail_input(err, "no mode stands clear of the noise that was measured with it; "
                               "measure again with a higher --amplitude, --cycles or --frames");
    return spectrum->kept ? 0 : fail_input(err, "no mode is above the cutoff; it must be below 1");
}

/* `shift` is how far the singular values may be off, relative to the weakest kept. */
static int factorise(struct inverter *inverter, const struct array *a, double *shift,
                     struct error *err)
{
    const struct algebra *algebra = inverter->linalg.algebra;
    void *context = inverter->linalg.context;
    struct placement from = place_like_a(inverter, a);
    if (linalg_device_upload(&inverter->linalg, &inverter->basis, &from, &inverter->scale, err) < 0)
        return -1;
    if (inverter->scale == 0)
        return fail_input(err, "the matrix is all zero%s, so it has no inverse",
                          from.rows.kept || from.columns.kept ? " within the masks" : "");
    struct singular_triplets triplets = {inverter->left.block, inverter->right.block,
                                         inverter->core.block, inverter->weights, 0};
    struct block basis = inverter->basis.block;
    enum inverse_method method = inverter->spectrum.method;
    if (method == INVERSE_EIGEN) {
        if (algebra->gram_eigen(context, basis, triplets.right, triplets.values, err) < 0)
            return -1;
    } else if (algebra->qr(context, basis, triplets.right, err) < 0 ||
               (method == INVERSE_SVD ? algebra->svd : algebra->polar)(context, &triplets, err)) {
        return -1;
    }
    if (read_spectrum(inverter, err) < 0)
        return -1;
    double weakest = fmax(inverter->values[inverter->spectrum.kept - 1], inverter->settings.noise);
    *shift = triplets.shift / (weakest * inverter->scale);
    return 0;
}

static struct block first_columns(const struct buffer *buffer, size_t count)
{
    struct block block = buffer->block;
    block.columns = count;
    return block;
}

static int make_core(struct inverter *inverter, struct error *err)
{
    const struct linalg_device *linalg = &inverter->linalg;
    size_t kept = inverter->spectrum.kept;
    bool eigen = inverter->spectrum.method == INVERSE_EIGEN;
    double alpha =
        hypot(inverter->settings.damping * inverter->values[0], inverter->settings.noise) *
        inverter->scale;
    for (size_t i = 0; i < kept; i++) {
        double sigma = inverter->values[i] * inverter->scale;
        real_set(inverter->weights, linalg->single, i,
                 (eigen ? 1 : sigma) / (sigma * sigma + alpha * alpha));
    }
    struct block left = first_columns(&inverter->left, kept);
    struct block right = first_columns(&inverter->right, kept);
    /* The weights go into the factor that inverter_right_vectors() does not need. */
    struct block to = !eigen && inverter->wide ? right : left, from = eigen ? right : to;
    if (linalg->algebra->scale_columns(linalg->context, to, from, inverter->weights, err) < 0)
        return -1;
    return linalg->algebra->multiply(linalg->context, inverter->core.block, left, right,
                                     TRANSPOSE_RIGHT, 0, err);
}

static void judge_accuracy(struct inverter *inverter)
{
    const struct inverse_settings *settings = &inverter->settings;
    struct spectrum *spectrum = &inverter->spectrum;
    bool single = settings->single, eigen = spectrum->method == INVERSE_EIGEN;
    double resolves = eigen ? limits[single].eigen_resolves : limits[single].svd_resolves;
    if (settings->noise > 0 && weakest_needed(inverter) < resolves)
        snprintf(spectrum->warning, sizeof spectrum->warning,
                 "the noise is %.2g of the strongest signal, below the %g that %s resolves in %s; "
                 "check the units of --noise and --prior, or add a --cutoff",
                 settings->noise / inverter->values[0], resolves,
                 inverse_method_name(spectrum->method), single ? "float32" : "float64");
    else if (weakest_needed(inverter) < resolves)
        snprintf(
            spectrum->warning, sizeof spectrum->warning,
            "the cutoff %g is below the %g that %s resolves in %s, so the weakest modes may be "
            "noise; raise it%s",
            settings->cutoff, resolves, inverse_method_name(spectrum->method),
            single ? "float32" : "float64",
            eigen ? " or use --method svd" : (single ? " or use float64" : ""));
    else if (settings->method == INVERSE_POLAR && spectrum->method != INVERSE_POLAR)
        snprintf(spectrum->warning, sizeof spectrum->warning,
                 "the matrix is too nearly singular for polar, so svd was used");
}

static int factorise_again(struct inverter *inverter, enum inverse_method method,
                           const struct array *a, double *shift, struct error *err)
{
    inverter->spectrum.method = method;
    return check_size(inverter, err) < 0 ? -1 : factorise(inverter, a, shift, err);
}

const struct spectrum *inverter_decompose(struct inverter *inverter, const struct array *a,
                                          struct error *err)
{
    double shift = 0;
    if (prepare(inverter, a, err) < 0 || factorise(inverter, a, &shift, err) < 0)
        return NULL;
    enum inverse_method needed = choose_method(inverter, weakest_needed(inverter));
    if (needed != inverter->spectrum.method &&
        factorise_again(inverter, needed, a, &shift, err) < 0)
        return NULL;
    /* The polar method perturbs a matrix that is nearly singular, and says by how much. */
    if (!(shift <= limits[inverter->settings.single].polar_shift) &&
        factorise_again(inverter, INVERSE_SVD, a, &shift, err) < 0)
        return NULL;
    judge_accuracy(inverter);
    return make_core(inverter, err) < 0 ? NULL : &inverter->spectrum;
}

static void clear(const struct array *array)
{
    memset(array->data, 0, array->count * element_size(array->type));
}

static int store(struct inverter *inverter, struct placement to, struct block left,
                 const struct block *right, double scale, struct error *err)
{
    if (to.rows.total * to.columns.total != to.array->count)
        return fail_runtime(err, "an array of %zu elements cannot hold a %zu by %zu result",
                            to.array->count, to.rows.total, to.columns.total);
    if (to.rows.kept || to.columns.kept)
        clear(to.array);
    return linalg_device_download(&inverter->linalg, &to, left, right, scale, err);
}

int inverter_inverse(struct inverter *inverter, struct array *inverse, struct error *err)
{
    return store(inverter, place_like_a(inverter, inverse), inverter->basis.block,
                 &inverter->core.block, inverter->scale, err);
}

int inverter_solve(struct inverter *inverter, const struct array *f, struct array *solution,
                   struct error *err)
{
    if (dense_rows(f) != inverter->sensors.total)
        return fail_input(err, "its slices have %zu elements, but the matrix's have %zu",
                          dense_rows(f), inverter->sensors.total);
    struct linalg_device *linalg = &inverter->linalg;
    size_t n = inverter->spectrum.count, columns = dense_columns(f);
    struct placement from = placement_of(f, inverter->sensors, selection_all(columns), false);
    struct placement to = placement_of(solution, inverter->actuators, from.columns, false);
    double scale;
    if (linalg_device_upload(linalg, &inverter->targets, &from, &scale, err) < 0 ||
        linalg_device_reserve(linalg, &inverter->projected, n, columns, err) < 0 ||
        linalg_device_reserve(linalg, &inverter->solved, n, columns, err) < 0)
        return -1;
    scale = scale ? inverter->scale / scale : 0;
    /* A⁺ is basis·core if A is wide, and the transpose of that if it is tall. */
    struct block basis = inverter->basis.block, core = inverter->core.block;
    struct block projected = inverter->projected.block, solved = inverter->solved.block;
    bool wide = inverter->wide;
    if (linalg->algebra->multiply(linalg->context, projected, wide ? core : basis,
                                  inverter->targets.block, wide ? 0 : TRANSPOSE_LEFT, 0, err) < 0)
        return -1;
    if (wide)
        return store(inverter, to, basis, &projected, scale, err);
    if (linalg->algebra->multiply(linalg->context, solved, core, projected, TRANSPOSE_LEFT, 0, err))
        return -1;
    return store(inverter, to, solved, NULL, scale, err);
}

/* Makes `left` V·Σ⁻¹, so that B·left is U. Vectors that are lost in rounding become 0. */
static int left_from_eigenvectors(struct inverter *inverter, struct error *err)
{
    const struct linalg_device *linalg = &inverter->linalg;
    double noise = 8 * sqrt((double)(linalg->single ? FLT_EPSILON : DBL_EPSILON));
    for (size_t i = 0; i < inverter->spectrum.count; i++) {
        double sigma = inverter->values[i];
        real_set(inverter->weights, linalg->single, i,
                 sigma > noise * inverter->values[0] ? 1 / (sigma * inverter->scale) : 0);
    }
    return linalg->algebra->scale_columns(linalg->context, inverter->left.block,
                                          inverter->right.block, inverter->weights, err);
}

int inverter_right_vectors(struct inverter *inverter, struct array *vt, struct error *err)
{
    struct placement to =
        placement_of(vt, selection_all(inverter->spectrum.count), inverter->actuators, true);
    if (!inverter->wide)
        return store(inverter, to, inverter->right.block, NULL, 1, err);
    /* The right vectors of a wide A are the left ones of B. */
    if (inverter->spectrum.method == INVERSE_EIGEN && left_from_eigenvectors(inverter, err) < 0)
        return -1;
    return store(inverter, to, inverter->basis.block, &inverter->left.block, 1, err);
}
