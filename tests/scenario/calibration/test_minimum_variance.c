/* pinv with --noise, --prior and --layout, against the textbook's formulas. */
#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <unistd.h>

#include "base/memory.h"
#include "tests/support/inverse.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

#define assert_refused(part, ...) \
    assert_contains(expect_status(run_aortc(__VA_ARGS__), 2).err, part)

enum { M = 12, N = 7 };

static double at(const struct array *array, size_t i, size_t j)
{
    return array->f64[j * dense_rows(array) + i];
}

/* A random covariance of that rank, or a diagonal one for rank 0. Saves it as users would. */
static struct array covariance(const char *path, size_t size, size_t rank)
{
    struct array root = random_array(shape_2d(size, max_size(rank, 1)), size);
    struct array full = random_array(shape_2d(size, size), 1);
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j < size; j++) {
            full.f64[j * size + i] = rank == 0 && i == j ? exp(root.f64[i]) : 0;
            for (size_t k = 0; k < rank; k++)
                full.f64[j * size + i] += at(&root, i, k) * at(&root, j, k);
        }
    for (size_t i = 0; i < size; i++)
        root.f64[i] = at(&full, i, i);
    must_save(rank ? &full : &root, path, ELEMENT_F64);
    array_free(&root);
    return full;
}

/* (A·P·Aᵀ + N)⁻¹·A·P, which is the stored form, without one row and one column if those exist. */
static struct array textbook(const struct array *a, const struct array *noise,
                             const struct array *prior, size_t no_row, size_t no_column)
{
    size_t m = dense_rows(a), n = dense_columns(a);
    struct array stored = random_array(a->shape, 1), total = random_array(shape_2d(m, m), 1);
    for (size_t i = 0; i < m; i++)
        for (size_t j = 0; j < n; j++) {
            stored.f64[j * m + i] = 0;
            for (size_t k = 0; k < n && i != no_row && j != no_column; k++)
                stored.f64[j * m + i] += k == no_column ? 0 : at(a, i, k) * at(prior, k, j);
        }
    for (size_t i = 0; i < m; i++)
        for (size_t j = 0; j < m; j++) {
            bool dropped = i == no_row || j == no_row;
            total.f64[j * m + i] = dropped ? i == j : at(noise, i, j);
            for (size_t k = 0; k < n && !dropped; k++)
                total.f64[j * m + i] += k == no_column ? 0 : at(&stored, i, k) * at(a, j, k);
        }
    lapack_int pivots[M];
    assert_int_equal(LAPACKE_dgesv(LAPACK_COL_MAJOR, m, n, total.f64, m, pivots, stored.f64, m), 0);
    array_free(&total);
    return stored;
}

static void assert_stored(const char *path, struct array expected, double tolerance)
{
    struct array found = must_load(path);
    assert_true(shape_equal(found.shape, expected.shape));
    assert_below(array_error(&found, &expected), tolerance);
    array_free(&found);
    array_free(&expected);
}

static void save_mask(const char *path, size_t count, size_t dropped, bool index_map)
{
    struct array mask = random_array(shape_1d(count), 1);
    for (size_t i = 0; i < count; i++)
        mask.f64[i] = !index_map ? i != dropped : i == dropped ? -1 : (double)(i - (i > dropped));
    save_and_free(mask, path, ELEMENT_F64);
}

static void variances_and_covariances_give_the_minimum_variance_matrix(void **state)
{
    (void)state;
    /* Tall and wide; diagonal and full; a singular prior; masks over values that are not finite. */
    static const struct {
        size_t m, n, noise_rank, prior_rank;
        bool masked;
    } cases[] = {{M, N, 0, 0, false},
                 {M, N, 30, 4, false},
                 {5, N, 0, 20, false},
                 {5, N, 9, 0, true},
                 {M, N, 30, 20, true}};
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        size_t m = cases[c].m, n = cases[c].n;
        size_t no_row = cases[c].masked ? 3 : m, no_column = cases[c].masked ? 2 : n;
        struct array a = random_array(shape_2d(m, n), c);
        struct array noise = covariance("n.fits", m, cases[c].noise_rank);
        struct array prior = covariance("p.fits", n, cases[c].prior_rank);
        if (cases[c].masked)
            a.f64[no_row] = a.f64[no_column * m] = NAN;
        must_save(&a, "a.fits", ELEMENT_F64);
        save_mask("s.fits", m, no_row, false);
        save_mask("d.fits", n, no_column, cases[c].masked);
        save_and_free(random_array(shape_2d(m, 3), 9), "f.fits", ELEMENT_F64);
#define OPTIONS \
    "--noise", "n.fits", "--prior", "p.fits", "--sensor-mask", "s.fits", "--actuator-mask", "d.fits"
        assert_string_equal(expect_status(run_aortc("pinv", "a.fits", "x.fits", OPTIONS), 0).err,
                            "");
        assert_stored("x.fits", textbook(&a, &noise, &prior, no_row, no_column), 1e-10);
        expect_status(run_aortc("pinv", "a.fits", "y.fits", "--solve", "f.fits", OPTIONS), 0);
        expect_status(
            run_aortc("matrix", "multiply", "x.fits", "f.fits", "xf.fits", "--transpose-a"), 0);
        assert_stored("y.fits", must_load("xf.fits"), 1e-10);
        array_free(&a);
        array_free(&noise);
        array_free(&prior);
    }
}

/* With numbers alone, the matrix is that of Tikhonov damping by √(noise/prior). */
static void a_faint_noise_gets_a_method_that_resolves_it(void **state)
{
    (void)state;
    struct array a = matrix_with_spectrum(M, N, N, 1e-9);
    must_save(&a, "a.fits", ELEMENT_F64);
    json_t *report = expect_json(
        run_aortc("pinv", "a.fits", "x.fits", "--noise", "4e-14", "--prior", "4", "--json"));
    assert_string_equal(json_text_at(report, "method"), "svd");
    assert_true(json_number_at(report, "modes_above_noise") == 5);
    json_decref(report);
    assert_stored("x.fits", reference_inverse(&a, &(struct inverse_settings){.damping = 1e-7}),
                  1e-7);
    assert_contains(
        expect_status(run_aortc("pinv", "a.fits", "x.fits", "--noise", "9", "--prior", "1"), 0).err,
        "every mode is weaker than the noise");
    array_free(&a);
}

/* That is the limit of a prior which says nothing. */
static void noise_alone_gives_weighted_least_squares(void **state)
{
    (void)state;
    struct array a = random_array(shape_3d(4, 3, N), 1), noise = covariance("n.fits", M, 0);
    struct array prior = covariance("p.fits", N, 0);
    cblas_dscal(N * N, 1e7, prior.f64, 1);
    must_save(&a, "a.fits", ELEMENT_F64);
    expect_status(run_aortc("pinv", "a.fits", "x.fits", "--noise", "n.fits"), 0);
    assert_stored("x.fits", textbook(&a, &noise, &prior, M, N), 1e-5);
    array_free(&a);
    array_free(&noise);
    array_free(&prior);
}

static void what_is_no_covariance_is_refused(void **state)
{
    (void)state;
    save_and_free(random_array(shape_2d(M, N), 1), "a.fits", ELEMENT_F64);
    save_and_free(random_array(shape_1d(M), 1), "signed.fits", ELEMENT_F64);
    save_and_free(random_array(shape_2d(N, N), 1), "lopsided.fits", ELEMENT_F64);
    struct array singular = covariance("p.fits", M, 3), negative = covariance("p.fits", N, 20);
    for (size_t i = 0; i < M; i++)
        singular.f64[5 * M + i] = singular.f64[i * M + 5] = 0;
    negative.f64[0] = -1;
    save_and_free(singular, "singular.fits", ELEMENT_F64);
    save_and_free(negative, "negative.fits", ELEMENT_F64);
#define PINV "pinv", "a.fits", "x.fits"
    assert_refused("--noise signed.fits: element", PINV, "--noise", "signed.fits");
    assert_refused("has 7 actuators or modes", PINV, "--prior", "signed.fits");
    assert_refused("symmetric", PINV, "--prior", "lopsided.fits");
    assert_refused("not positive definite", PINV, "--noise", "singular.fits");
    assert_refused("none below 0", PINV, "--prior", "negative.fits");
    assert_refused("above 0", PINV, "--noise", "0");
    assert_refused("--vt", PINV, "--noise", "1", "--vt", "vt.fits");
    assert_refused("p.fits", "pinv", "a.fits", "p.fits", "--prior", "p.fits");
    assert_int_equal(access("x.fits", F_OK), -1);
}

static void a_response_saved_the_other_way_round_gives_the_same_matrix(void **state)
{
    (void)state;
    struct array a = random_array(shape_2d(M, 6), 1), turned = random_array(shape_3d(3, 2, M), 2);
    for (size_t i = 0; i < M; i++)
        for (size_t j = 0; j < 6; j++)
            turned.f64[i * 6 + j] = at(&a, i, j);
    must_save(&turned, "turned.fits", ELEMENT_F32);
    save_mask("s.fits", M, 4, false);
    struct array mask = must_load("s.fits");
#define TURNED "turned.fits", "x.fits", "--layout", "slice-per-output", "--sensor-mask", "s.fits"
    expect_status(run_aortc("pinv", TURNED), 0);
    assert_stored("x.fits", reference_inverse(&a, &(struct inverse_settings){.sensor_mask = &mask}),
                  1e-6);
    expect_status(run_aortc("matrix", "check", TURNED), 0);
    array_free(&a);
    array_free(&turned);
    array_free(&mask);
}

static void swapped_axes_are_refused(void **state)
{
    (void)state;
    save_and_free(random_array(shape_3d(4, 3, N), 1), "a.fits", ELEMENT_F64);
    save_and_free(random_array(shape_3d(3, 4, N), 1), "b.fits", ELEMENT_F64);
    struct array noise = random_array(shape_2d(3, 4), 1);
    for (size_t i = 0; i < noise.count; i++)
        noise.f64[i] = 1;
    save_and_free(noise, "n.fits", ELEMENT_F64);
    const struct outcome outcomes[] = {
        run_aortc("pinv", "a.fits", "x.fits", "--solve", "b.fits"),
        run_aortc("pinv", "a.fits", "x.fits", "--noise", "n.fits"),
        run_aortc("matrix", "check", "a.fits", "b.fits"),
        run_aortc("matrix", "multiply", "a.fits", "b.fits", "x.fits", "--transpose-a"),
        run_aortc("matrix", "convolve", "a.fits", "n.fits", "x.fits", "--grid", "3x4"),
    };
    for (size_t i = 0; i < COUNT_OF(outcomes); i++) {
        assert_contains(expect_status(outcomes[i], 2).err, "a.fits has slices of [4, 3], but ");
        assert_contains(outcomes[i].err, "[3, 4]");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(variances_and_covariances_give_the_minimum_variance_matrix),
        scratch_test(a_faint_noise_gets_a_method_that_resolves_it),
        scratch_test(noise_alone_gives_weighted_least_squares),
        scratch_test(what_is_no_covariance_is_refused),
        scratch_test(a_response_saved_the_other_way_round_gives_the_same_matrix),
        scratch_test(swapped_axes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
