#include "tests/support/inverse.h"

#include <lapacke.h>
#include <math.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/testing.h"

static struct array zeros(struct shape shape)
{
    struct array array;
    struct error err;
    assert_ok(array_create(&array, shape, ELEMENT_F64, &err) == 0, err);
    return array;
}

struct array random_array(struct shape shape, uint64_t seed)
{
    struct array array = zeros(shape);
    struct random random = {seed};
    for (size_t i = 0; i < array.count; i++)
        array.f64[i] = random_normal(&random);
    return array;
}

static struct array orthonormal_columns(size_t rows, size_t columns, uint64_t seed)
{
    struct array q = random_array(shape_2d(rows, columns), seed), tau = zeros(shape_1d(columns));
    LAPACKE_dgeqrf(LAPACK_COL_MAJOR, rows, columns, q.f64, rows, tau.f64);
    LAPACKE_dorgqr(LAPACK_COL_MAJOR, rows, columns, columns, q.f64, rows, tau.f64);
    array_free(&tau);
    return q;
}

struct array matrix_with_spectrum(size_t rows, size_t columns, size_t rank, double weakest)
{
    struct array a = zeros(shape_2d(rows, columns));
    struct array u = orthonormal_columns(rows, rank, 1), v = orthonormal_columns(columns, rank, 2);
    for (size_t k = 0; k < rank; k++) {
        double sigma = k ? pow(weakest, (double)k / (double)(rank - 1)) : 1;
        for (size_t j = 0; j < columns; j++)
            for (size_t i = 0; i < rows; i++)
                a.f64[j * rows + i] += u.f64[k * rows + i] * sigma * v.f64[k * columns + j];
    }
    array_free(&u);
    array_free(&v);
    return a;
}

struct array must_load(const char *location)
{
    struct array array;
    struct error err;
    assert_ok(array_load(&array, location, NULL, ELEMENT_F64, &err) == 0, err);
    return array;
}

void must_save(const struct array *array, const char *location, enum element_type type)
{
    struct error err;
    assert_ok(array_save(array, location, &(struct array_saving){.type = type}, &err) == 0, err);
}

void save_and_free(struct array array, const char *location, enum element_type type)
{
    must_save(&array, location, type);
    array_free(&array);
}

double array_error(const struct array *array, const struct array *reference)
{
    assert_int_equal(array->count, reference->count);
    double error = 0, norm = 0;
    for (size_t i = 0; i < array->count; i++) {
        error += pow(array->f64[i] - reference->f64[i], 2);
        norm += pow(reference->f64[i], 2);
    }
    return sqrt(error / norm);
}

static bool is_kept(const struct array *mask, size_t i)
{
    return !mask || mask->f64[i] != 0;
}

/* The reference zeroes what is masked, which gives the same inverse as leaving it out. */
static struct array masked_copy(const struct array *a, const struct inverse_settings *settings)
{
    struct array copy = zeros(a->shape);
    for (size_t i = 0, rows = dense_rows(a); i < a->count; i++)
        if (is_kept(settings->sensor_mask, i % rows) && is_kept(settings->actuator_mask, i / rows))
            copy.f64[i] = a->f64[i];
    return copy;
}

struct array reference_inverse(const struct array *a, const struct inverse_settings *settings)
{
    size_t m = dense_rows(a), n = dense_columns(a), count = min_size(m, n);
    struct array copy = masked_copy(a, settings), u = zeros(shape_2d(m, count));
    struct array vt = zeros(shape_2d(count, n)), inverse = zeros(a->shape);
    double *sigma = must_alloc(2 * count, sizeof *sigma);
    assert_int_equal(LAPACKE_dgesvd(LAPACK_COL_MAJOR, 'S', 'S', m, n, copy.f64, m, sigma, u.f64, m,
                                    vt.f64, count, sigma + count),
                     0);
    size_t kept = settings->max_modes ? min_size(count, settings->max_modes) : count;
    while (sigma[kept - 1] <= settings->cutoff * sigma[0])
        kept--;
    for (size_t k = 0; k < kept; k++)
        for (size_t j = 0; j < n; j++)
            vt.f64[j * count + k] /= sigma[k] + pow(settings->damping * sigma[0], 2) / sigma[k];
    dense_multiply(dense_block(&inverse), (struct block){u.f64, m, kept, m},
                   (struct block){vt.f64, kept, n, count}, TRANSPOSE_NONE);
    array_free(&copy);
    array_free(&u);
    array_free(&vt);
    free(sigma);
    return inverse;
}

static struct array poisoned(struct shape shape)
{
    struct array array = zeros(shape);
    for (size_t i = 0; i < array.count; i++)
        array.f64[i] = NAN;
    return array;
}

static void check_solution(struct inverter *inverter, const struct array *reference,
                           double tolerance)
{
    size_t m = dense_rows(reference), n = dense_columns(reference);
    struct array f = random_array(shape_2d(m, 3), 3);
    struct array solution = poisoned(shape_2d(n, 3)), expected = zeros(solution.shape);
    for (size_t at = 0; at < expected.count; at++)
        for (size_t i = 0; i < m; i++)
            expected.f64[at] += reference->f64[at % n * m + i] * f.f64[at / n * m + i];
    struct error err;
    assert_ok(inverter_solve(inverter, &f, &solution, &err) == 0, err);
    assert_below(array_error(&solution, &expected), tolerance);
    array_free(&f);
    array_free(&solution);
    array_free(&expected);
}

/* The kept vectors have length 1, and (A·V)ᵀ·(A·V) is Σ². */
static void check_vectors(struct inverter *inverter, const struct spectrum *spectrum,
                          const struct array *a, double tolerance)
{
    size_t n = dense_columns(a), kept = spectrum->kept;
    struct array vt = poisoned(shape_2d(spectrum->count, n));
    struct array av = zeros(shape_2d(dense_rows(a), kept)), gram = zeros(shape_2d(kept, kept));
    struct error err;
    assert_ok(inverter_right_vectors(inverter, &vt, &err) == 0, err);
    assert_int_equal(array_first_nonfinite(&vt), vt.count);
    struct block vectors = {vt.f64, kept, n, spectrum->count};
    assert_below(fabs(dense_norm(vectors) / sqrt((double)kept) - 1), tolerance);
    dense_multiply(dense_block(&av), dense_block(a), vectors, TRANSPOSE_RIGHT);
    dense_multiply(dense_block(&gram), dense_block(&av), dense_block(&av), TRANSPOSE_LEFT);
    for (size_t k = 0; k < kept; k++)
        gram.f64[k * kept + k] -= pow(spectrum->values[k], 2);
    assert_below(dense_norm(dense_block(&gram)) / pow(spectrum->values[0], 2), tolerance);
    array_free(&vt);
    array_free(&av);
    array_free(&gram);
}

/* Checks every output, and returns how many modes were kept. */
static size_t check_with(struct inverter *inverter, const struct inverse_settings *settings,
                         const struct array *a, double tolerance)
{
    struct error err;
    const struct spectrum *spectrum = inverter_decompose(inverter, a, &err);
    assert_ok(spectrum, err);
    if (settings->single && settings->method == INVERSE_POLAR && spectrum->method == INVERSE_SVD) {
        assert_true(spectrum->kept < spectrum->count);
        assert_contains(spectrum->warning, "svd was used");
    } else {
        assert_string_equal(spectrum->warning, "");
    }
    struct array masked = masked_copy(a, settings);
    check_vectors(inverter, spectrum, &masked, tolerance);
    struct array reference = reference_inverse(a, settings), inverse = poisoned(a->shape);
    assert_ok(inverter_inverse(inverter, &inverse, &err) == 0, err);
    assert_below(array_error(&inverse, &reference), tolerance);
    check_solution(inverter, &reference, tolerance);
    array_free(&masked);
    array_free(&reference);
    array_free(&inverse);
    return spectrum->kept;
}

static struct inverter *must_open(const struct inverse_settings *settings)
{
    struct error err;
    struct inverter *inverter = inverter_open(settings, &err);
    assert_ok(inverter, err);
    return inverter;
}

static size_t check_one(struct inverse_settings settings, const struct array *a)
{
    struct inverter *inverter = must_open(&settings);
    size_t kept = check_with(inverter, &settings, a, 1e-6);
    inverter_close(inverter);
    return kept;
}

void check_inverse_shapes(struct inverse_settings settings, double tolerance)
{
    /*
     * One inverter takes them all, so its buffers are reused, and the last two need several bands.
     */
    static const size_t cases[][3] = {
        {1, 1, 1},    {7, 1, 1},    {1, 7, 1},    {131, 37, 37}, {37, 131, 37},  {53, 53, 53},
        {97, 41, 17}, {41, 97, 17}, {64, 64, 30}, {9, 9, 1},     {270001, 8, 8}, {4, 70001, 3},
    };
    settings.cutoff = settings.single ? 2e-2 : 1e-3;
    struct inverter *inverter = must_open(&settings);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const size_t *size = cases[i];
        struct array a = matrix_with_spectrum(size[0], size[1], size[2], 2 * settings.cutoff);
        assert_int_equal(check_with(inverter, &settings, &a, tolerance), size[2]);
        array_free(&a);
    }
    inverter_close(inverter);
}

static void check_options_on(struct inverse_settings settings, size_t rows, size_t columns)
{
    /* The 21 values fall by a factor of 10 every five. */
    struct array a = matrix_with_spectrum(rows, columns, 21, 1e-4);
    settings.cutoff = 0.9e-2;
    assert_int_equal(check_one(settings, &a), 11);
    settings.max_modes = 4;
    assert_int_equal(check_one(settings, &a), 4);
    settings.max_modes = 1000;
    settings.damping = 0.05;
    assert_int_equal(check_one(settings, &a), 11);

    struct array sensors = zeros(shape_1d(rows)), actuators = zeros(shape_1d(columns));
    for (size_t i = 0; i < a.count; i++) {
        sensors.f64[i % rows] = i % rows % 3 != 1;
        actuators.f64[i / rows] = i / rows % 5 != 0;
        a.f64[i] = sensors.f64[i % rows] * actuators.f64[i / rows] != 0 ? 1e-12 * a.f64[i] : NAN;
    }
    settings.sensor_mask = &sensors;
    settings.actuator_mask = &actuators;
    check_one(settings, &a);
    array_free(&sensors);
    array_free(&actuators);
    array_free(&a);
}

void check_inverse_options(struct inverse_settings settings)
{
    check_options_on(settings, 70, 30);
    check_options_on(settings, 30, 70);
    check_options_on(settings, 42, 40); /* which the masks make wide */
}

void check_inverse_instruments(struct inverse_settings settings)
{
    static const struct {
        const char *file;
        double cutoff;
        size_t kept;
    } cases[] = {
        {"instruments/kalao_respM.fits", 0.1, 114},
        {"instruments/kalao_respM.fits", 1e-3, 127},
        {"instruments/kalao_loRM.fits", 1e-3, 58},
        {"instruments/ao3k_respM.fits.fz", 1e-3, 188},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct array a = must_load(data_path(cases[i].file));
        settings.cutoff = cases[i].cutoff;
        assert_int_equal(check_one(settings, &a), cases[i].kept);
        array_free(&a);
    }
}

void check_inverse_small_cutoff(struct device_id device)
{
    for (size_t rank = 30; rank <= 40; rank += 10) {
        struct array a = matrix_with_spectrum(90, 40, rank, 1e-7);
        struct inverse_settings settings = {.device = device, .cutoff = 1e-9};
        assert_int_equal(check_one(settings, &a), rank);
        array_free(&a);
    }
}
