/* aortc basis, against theory. python/tests/test_commission.py has independent calculations. */
#include <math.h>
#include <unistd.h>

#include "base/memory.h"
#include "tests/support/inverse.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

static struct array filled(struct shape shape, double value)
{
    struct array array = random_array(shape, 1);
    for (size_t i = 0; i < array.count; i++)
        array.f64[i] = value;
    return array;
}

/* From the middle of the image. */
static double x_of(const struct array *image, size_t at)
{
    return (double)(at % image->shape.size[0]) - ((double)image->shape.size[0] - 1) / 2;
}

static double y_of(const struct array *image, size_t at)
{
    size_t row = at / image->shape.size[0];
    return (double)row - ((double)image->shape.size[1] - 1) / 2;
}

static struct array ring(size_t width, size_t height, double inner, double outer)
{
    struct array mask = filled(shape_2d(width, height), 0);
    for (size_t i = 0; i < mask.count; i++) {
        double radius = hypot(x_of(&mask, i), y_of(&mask, i));
        mask.f64[i] = radius >= inner && radius <= outer;
    }
    must_save(&mask, "mask.fits", ELEMENT_F32);
    return mask;
}

static double mean_product(const struct array *mask, const double *a, const double *b)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < mask->count; i++) {
        sum += mask->f64[i] * a[i] * b[i];
        count += mask->f64[i];
    }
    return sum / count;
}

static const double *mode(const struct array *modes, size_t index)
{
    return modes->f64 + index * dense_rows(modes);
}

static void assert_orthonormal(const struct array *modes, const struct array *mask)
{
    for (size_t j = 0; j < dense_columns(modes); j++) {
        assert_below(fabs(mean_product(mask, mode(modes, j), mask->f64)), 1e-6);
        for (size_t k = 0; k <= j; k++)
            assert_below(fabs(mean_product(mask, mode(modes, j), mode(modes, k)) - (j == k)), 1e-6);
    }
}

static void every_basis_is_complete_and_orthonormal_on_any_mask(void **state)
{
    (void)state;
    static const char *const kinds[] = {"kl", "zernike", "fourier"};
    for (size_t trial = 0; trial < 2 * COUNT_OF(kinds); trial++) {
        struct array mask = ring(15, 12, 1.5, 6), noise = random_array(mask.shape, trial);
        size_t count = 0;
        for (size_t i = 0; i < mask.count; i++) {
            mask.f64[i] = trial % 2 ? noise.f64[i] > 0.5 : mask.f64[i];
            count += mask.f64[i] != 0;
        }
        must_save(&mask, "mask.fits", ELEMENT_U8);
        expect_status(run_aortc("basis", kinds[trial / 2], "mask.fits", "modes.fits"), 0);
        struct array modes = must_load("modes.fits");
        assert_true(shape_equal(modes.shape, shape_3d(15, 12, count - 1)));
        assert_orthonormal(&modes, &mask);
        for (size_t j = 0; j + 1 < count; j++)
            for (size_t i = 0; i < mask.count; i++)
                assert_true(mask.f64[i] != 0 || mode(&modes, j)[i] == 0);
        array_free(&mask);
        array_free(&noise);
        array_free(&modes);
    }
}

static double correlation(const struct array *mask, const double *values,
                          double (*shape)(double x, double y))
{
    struct array expected = filled(mask->shape, 0);
    for (size_t i = 0; i < mask->count; i++)
        expected.f64[i] = shape(x_of(mask, i), y_of(mask, i));
    double result = mean_product(mask, values, expected.f64) /
                    sqrt(mean_product(mask, expected.f64, expected.f64));
    array_free(&expected);
    return result;
}

static double tilt_x(double x, double y)
{
    (void)y;
    return x;
}

static double tilt_y(double x, double y)
{
    return tilt_x(y, x);
}

/* Noll (1976) gives 1.03 rad² over a disc without piston, and 0.134 without the tilts too. */
static void kl_modes_have_the_variances_of_kolmogorov_turbulence(void **state)
{
    (void)state;
    struct array mask = ring(20, 20, 0, 10);
    json_t *report = expect_json(run_aortc("basis", "kl", "mask.fits", "modes.fits", "--modes", "2",
                                           "--variances", "v.fits", "--json"));
    assert_below(fabs(json_number_at(report, "variance") / 1.03 - 1), 0.02);
    assert_below(fabs(json_number_at(report, "variance_left") / 0.134 - 1), 0.03);
    json_decref(report);
    struct array modes = must_load("modes.fits"), variances = must_load("v.fits");
    assert_below(fabs(variances.f64[1] / ((1.03 - 0.134) / 2) - 1), 0.02);
    assert_true(correlation(&mask, mode(&modes, 0), tilt_x) > 0.99);
    assert_true(correlation(&mask, mode(&modes, 1), tilt_y) > 0.99);
    expect_status(
        run_aortc("basis", "kl", "mask.fits", "one.fits", "--modes", "1", "--outer-scale", "1e9"),
        0);
    struct array one = must_load("one.fits");
    assert_true(mean_product(&mask, one.f64, modes.f64) > 1 - 1e-6);
    struct array *arrays[] = {&mask, &modes, &variances, &one};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        array_free(arrays[i]);
}

static double third_wave(double x, double y)
{
    (void)x;
    return cos(2 * M_PI * y / 6);
}

static void on_a_rectangle_fourier_modes_are_plain_waves(void **state)
{
    (void)state;
    struct array mask = ring(8, 6, 0, 99);
    json_t *report =
        expect_json(run_aortc("basis", "fourier", "mask.fits", "modes.fits", "--json"));
    assert_true(json_number_at(report, "terms.2.x") == 0 &&
                json_number_at(report, "terms.2.y") == 1);
    assert_string_equal(json_text_at(report, "terms.2.wave"), "cos");
    json_decref(report);
    struct array modes = must_load("modes.fits");
    assert_true(correlation(&mask, mode(&modes, 2), third_wave) > 1 - 1e-6);
    array_free(&mask);
    array_free(&modes);
}

static void slaves_follow_their_neighbours(void **state)
{
    (void)state;
    enum { DEAD = 5 * 13 + 4, CORNER = 0, RIM = 6 * 13 };
    struct array mask = ring(13, 13, 0, 5.2), dead = filled(mask.shape, 0);
    dead.f64[DEAD] = dead.f64[DEAD + 1] = 1;
    save_and_free(dead, "dead.fits", ELEMENT_F32);
    expect_status(run_aortc("basis", "zernike", "mask.fits", "mended.fits", "--slave", "dead.fits"),
                  0);
    mask.f64[DEAD] = mask.f64[DEAD + 1] = 0;
    struct array mended = must_load("mended.fits");
    assert_orthonormal(&mended, &mask);
    assert_below(fabs(mended.f64[DEAD] - (2 * mended.f64[DEAD - 1] - mended.f64[DEAD - 2])), 1e-6);
    assert_true(mended.f64[RIM] == 0);

    must_save(&mask, "mask.fits", ELEMENT_F32);
    save_and_free(filled(mask.shape, 1), "mirror.fits", ELEMENT_F32);
    const char *const choices[] = {"1.5", "mirror.fits"};
    for (size_t c = 0; c < COUNT_OF(choices); c++) {
        expect_status(run_aortc("basis", "kl", "mask.fits", "modes.fits", "--slave", choices[c]),
                      0);
        struct array modes = must_load("modes.fits");
        assert_orthonormal(&modes, &mask);
        assert_true((modes.f64[CORNER] != 0) == (c == 1));
        for (size_t j = 0; j < dense_columns(&modes); j++) {
            const double *at = mode(&modes, j) + DEAD;
            double sides = at[-1] + at[1] + at[-13] + at[13],
                   corners = at[-14] + at[-12] + at[12] + at[14];
            assert_below(fabs(*at - (sides + corners / 4) / 5), 1e-5);
        }
        assert_true(modes.f64[RIM] != 0);
        array_free(&modes);
    }
    array_free(&mask);
    array_free(&mended);
}

static void an_index_map_gives_packed_modes_in_its_order(void **state)
{
    (void)state;
    struct array mask = ring(7, 7, 0, 3), map = filled(mask.shape, -1);
    size_t count = 0;
    for (size_t i = 0; i < mask.count; i++)
        map.f64[i] = mask.f64[i] != 0 ? (double)count++ : -1;
    must_save(&map, "map.fits", ELEMENT_I32);
    expect_status(run_aortc("basis", "kl", "mask.fits", "images.fits", "--modes", "5"), 0);
    expect_status(run_aortc("basis", "kl", "map.fits", "stream:packed", "--modes", "5", "--packed"),
                  0);
    struct array images = must_load("images.fits"), packed = must_load("stream:packed");
    assert_true(shape_equal(packed.shape, shape_2d(count, 5)));
    for (size_t i = 0, at = 0; i < images.count; i++)
        if (mask.f64[i % 49] != 0)
            assert_below(fabs(images.f64[i] - packed.f64[at++]), 1e-6);
    struct array *arrays[] = {&mask, &map, &images, &packed};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        array_free(arrays[i]);
}

static void a_wiring_map_puts_each_actuator_at_its_number(void **state)
{
    (void)state;
    write_text("wiring.txt", "0 7 1 0\n3 2 -1 9\n0 4 8 6\n"); /* number 5 is bad */
    write_text("plain.txt", "0 1 1 0\n1 1 0 1\n0 1 1 1\n");
    const int elements[] = {2, 5, 4, 9, -1, 11, 1, 10, 7};
    expect_status(run_aortc("basis", "zernike", "plain.txt", "images.fits"), 0);
    expect_status(run_aortc("basis", "zernike", "wiring.txt", "packed.fits", "--packed"), 0);
    struct array images = must_load("images.fits"), packed = must_load("packed.fits");
    assert_true(shape_equal(packed.shape, shape_2d(9, 7)));
    for (size_t j = 0; j < 7; j++)
        for (size_t i = 0; i < 9; i++)
            assert_true(mode(&packed, j)[i] ==
                        (elements[i] < 0 ? 0 : mode(&images, j)[elements[i]]));
    struct outcome outcome =
        run_aortc("basis", "kl", "wiring.txt", "packed.fits", "--packed", "--slave", "1");
    assert_contains(expect_status(outcome, 2).err, "each actuator and slave its own number");
    array_free(&images);
    array_free(&packed);
}

static void a_finely_sampled_poke_needs_its_pitch(void **state)
{
    (void)state;
    struct array mask = ring(7, 7, 0, 3.3);
    expect_status(run_aortc("basis", "zernike", "mask.fits", "a.fits", "--influence", "0.15"), 0);
    struct array wanted = must_load("a.fits");
    for (size_t pitch = 2; pitch <= 10; pitch += 8) {
        struct array poke = filled(shape_2d(8 * pitch + 1, 8 * pitch + 1), 0);
        for (size_t i = 0; i < poke.count; i++)
            poke.f64[i] = pow(0.15, pow(hypot(x_of(&poke, i), y_of(&poke, i)) / (double)pitch, 2));
        save_and_free(poke, "poke.fits", ELEMENT_F64);
#define FINE "basis", "zernike", "mask.fits", "b.fits", "--influence", "poke.fits"
        assert_contains(expect_status(run_aortc(FINE), 2).err, "give --pitch");
        expect_status(run_aortc(FINE, "--pitch", textf("%zu", pitch)), 0);
        struct array found = must_load("b.fits");
        assert_int_equal(found.count, wanted.count);
        for (size_t i = 0; i < found.count; i++)
            assert_below(fabs(found.f64[i] - wanted.f64[i]), 1e-4);
        array_free(&found);
    }
    array_free(&mask);
    array_free(&wanted);
}

/* 61 actuators in a hexagon, seen at 30 degrees, with a pitch of 6 pixels. */
static void save_inclined_hexagon(const struct array *pupil)
{
    struct array cube = filled(shape_3d(pupil->shape.size[0], pupil->shape.size[1], 61), 0);
    double *value = cube.f64;
    for (int r = -4; r <= 4; r++)
        for (int q = -4; q <= 4; q++)
            for (size_t i = 0; abs(q + r) <= 4 && i < pupil->count; i++)
                *value++ = pow(0.3, pow(x_of(pupil, i) / 6 / sqrt(0.75) - q - r / 2.0, 2) +
                                        pow(y_of(pupil, i) / 6 - r * sqrt(0.75), 2));
    save_and_free(cube, "cube.fits", ELEMENT_F32);
    save_and_free(filled(shape_1d(61), 1), "all.fits", ELEMENT_F32);
}

static void any_mirror_s_surfaces_give_polynomials_and_waves(void **state)
{
    (void)state;
    struct array pupil = ring(32, 32, 0, 16), term = filled(pupil.shape, 0);
    save_inclined_hexagon(&pupil);
    for (int waves = 0; waves < 2; waves++) {
        expect_status(run_aortc("basis", waves ? "fourier" : "zernike", "all.fits", "modes.fits",
                                "--influence", "cube.fits", "--pupil", "mask.fits", "--modes",
                                "30"),
                      0);
        expect_status(run_aortc("matrix", "multiply", "cube.fits", "modes.fits", "made.fits"), 0);
        struct array made = must_load("made.fits");
        assert_orthonormal(&made, &pupil);
        /* The focus, and the first sine. */
        for (size_t i = 0; i < term.count; i++) {
            double x = x_of(&term, i) / 16, y = y_of(&term, i) / 16;
            term.f64[i] = waves ? sin(M_PI * x) : 2 * (x * x + y * y) - 1;
        }
        double share = mean_product(&pupil, mode(&made, waves ? 1 : 2), term.f64) /
                       sqrt(mean_product(&pupil, term.f64, term.f64));
        assert_below(1 - share, 0.01);
        array_free(&made);
    }
    array_free(&pupil);
    array_free(&term);
}

/* `matrix convolve` makes the surfaces, with a poke that is not symmetric. */
static void with_influence_functions_the_surfaces_are_orthonormal(void **state)
{
    (void)state;
    struct array mask = ring(9, 9, 0, 3.7), poke = random_array(shape_2d(3, 3), 1);
    struct array pokes = filled(shape_3d(9, 9, 81), 0);
    poke.f64[4] = 9;
    save_and_free(poke, "poke.fits", ELEMENT_F32);
    for (size_t i = 0; i < 81; i++)
        pokes.f64[i * 82] = 1;
    save_and_free(pokes, "pokes.fits", ELEMENT_F32);
    expect_status(
        run_aortc("matrix", "convolve", "pokes.fits", "poke.fits", "cube.fits", "--side", "mirror"),
        0);
#define KL "basis", "kl", "mask.fits", "modes.fits", "--slave", "1", "--influence"
    for (int cube = 0; cube < 2; cube++) {
        expect_status(cube ? run_aortc(KL, "cube.fits", "--pupil", "mask.fits")
                           : run_aortc(KL, "poke.fits"),
                      0);
        expect_status(run_aortc("matrix", "multiply", "cube.fits", "modes.fits", "surfaces.fits"),
                      0);
        struct array surfaces = must_load("surfaces.fits");
        assert_int_equal(dense_columns(&surfaces), 44);
        assert_orthonormal(&surfaces, &mask);
        array_free(&surfaces);
    }
    array_free(&mask);
}

static void bad_requests_are_refused_and_write_nothing(void **state)
{
    (void)state;
    struct array mask = ring(7, 7, 0, 1), island = filled(mask.shape, 0);
    island.f64[6] = 1;
    save_and_free(island, "island.fits", ELEMENT_F32);
    save_and_free(filled(shape_1d(49), 1), "vector.fits", ELEMENT_F32);
    save_and_free(filled(shape_2d(4, 4), 1), "even.fits", ELEMENT_F32);
    save_and_free(filled(shape_3d(7, 7, 5), 1), "cube.fits", ELEMENT_F32);
    save_and_free(filled(shape_2d(180, 180), 1), "huge.fits", ELEMENT_F32);
    static const char *const cases[][4] = {
        {"at most 4 modes", "mask.fits", "--modes", "5"},
        {"needs two", "island.fits", "--modes", "1"},
        {"does not say where", "vector.fits", "--modes", "1"},
        {"a mask is one image", "cube.fits", "--modes", "1"},
        {"at most 32000 actuators", "huge.fits", "--modes", "1"},
        {"actuator at (6, 0)", "mask.fits", "--slave", "island.fits"},
        {"is [4, 4], but", "mask.fits", "--slave", "even.fits"},
        {"below 1", "mask.fits", "--slave", "0.5"},
        {"odd sides", "mask.fits", "--influence", "even.fits"},
        {"from 0 to 0.7", "mask.fits", "--influence", "15"},
        {"make 1 shape", "mask.fits", "--influence", "cube.fits"},
        {"has 5 surfaces", "even.fits", "--influence", "cube.fits"},
        {"needs a cube", "mask.fits", "--pupil", "mask.fits"},
        {"mask.fits", "mask.fits", "--variances", "mask.fits"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome outcome =
            run_aortc("basis", "kl", cases[i][1], "modes.fits", cases[i][2], cases[i][3]);
        assert_contains(expect_status(outcome, 2).err, cases[i][0]);
    }
    assert_int_equal(access("modes.fits", F_OK), -1);
    array_free(&mask);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_basis_is_complete_and_orthonormal_on_any_mask),
        scratch_test(kl_modes_have_the_variances_of_kolmogorov_turbulence),
        scratch_test(on_a_rectangle_fourier_modes_are_plain_waves),
        scratch_test(slaves_follow_their_neighbours),
        scratch_test(an_index_map_gives_packed_modes_in_its_order),
        scratch_test(a_wiring_map_puts_each_actuator_at_its_number),
        scratch_test(a_finely_sampled_poke_needs_its_pitch),
        scratch_test(any_mirror_s_surfaces_give_polynomials_and_waves),
        scratch_test(with_influence_functions_the_surfaces_are_orthonormal),
        scratch_test(bad_requests_are_refused_and_write_nothing),
    };
    /* Its threads spin on each other, which is slow on a loaded machine. */
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
