/* Responses of mirrors or sensors in different units, in aortc pinv and aortc mask. */
#include <math.h>

#include "tests/support/inverse.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

enum { ROWS = 60, COLUMNS = 20 };

static void assert_inverts(const struct array *response)
{
    struct array inverse = must_load("x.fits");
    for (size_t j = 0; j < COLUMNS; j++) {
        double seen = 0;
        for (size_t i = 0; i < ROWS; i++)
            seen += inverse.f64[j * ROWS + i] * response->f64[j * ROWS + i];
        assert_below(fabs(seen - 1), 1e-6);
    }
    array_free(&inverse);
}

static void a_mirror_in_small_units_keeps_its_modes(void **state)
{
    (void)state;
    struct array response = random_array(shape_2d(ROWS, COLUMNS), 1);
    for (size_t i = (size_t)2 * ROWS; i < response.count; i++)
        response.f64[i] *= 1e-5;
    must_save(&response, "a.fits", ELEMENT_F64);
    const struct outcome refusals[] = {run_aortc("pinv", "a.fits", "x.fits"),
                                       run_aortc("mask", "actuators", "a.fits", "m.fits")};
    for (size_t i = 0; i < 2; i++)
        assert_contains(expect_status(refusals[i], 2).err, "--mirrors 2,18");
    expect_status(run_aortc("pinv", "a.fits", "x.fits", "--mirrors", "2,18"), 0);
    assert_inverts(&response);
    struct outcome mask = run_aortc("mask", "actuators", "a.fits", "m.fits", "--mirrors", "2,18");
    assert_contains(expect_status(mask, 0).out, "20 of 20 actuators kept");
    expect_status(run_aortc("pinv", "a.fits", "x.fits", "--mirrors", "20"), 0);
    assert_contains(expect_status(run_aortc("pinv", "a.fits", "x.fits", "--mirrors", "2,3"), 2).err,
                    "add up to 20");
    array_free(&response);
}

static void a_sensor_in_small_units_keeps_its_modes(void **state)
{
    (void)state;
    struct array response = random_array(shape_2d(ROWS, COLUMNS), 1);
    for (size_t i = 0; i < response.count; i++)
        response.f64[i] *= i % ROWS < 58 ? 1e-6 : 1;
    must_save(&response, "a.fits", ELEMENT_F64);
    assert_contains(expect_status(run_aortc("pinv", "a.fits", "x.fits"), 2).err, "--sensors 58,2");
    expect_status(run_aortc("pinv", "a.fits", "x.fits", "--sensors", "58,2"), 0);
    assert_inverts(&response);
    array_free(&response);
}

/* Two mirrors of 8 by 8 and 10 by 10, whose corners lie outside the pupil. */
static void unlit_corners_neither_hide_a_mirror_nor_pass_for_one(void **state)
{
    (void)state;
    for (int mixed = 0; mixed < 2; mixed++) {
        struct array response = random_array(shape_2d(ROWS, 164), 1);
        for (size_t i = 0; i < response.count; i++) {
            size_t j = i / ROWS, side = j < 64 ? 8 : 10, at = j < 64 ? j : j - 64, row = at / side;
            double middle = (double)(side - 1) / 2;
            bool lit = hypot((double)(at % side) - middle, (double)row - middle) < middle;
            response.f64[i] *= (lit ? 1 : 0.01) * (mixed && j < 64 ? 1e-3 : 1);
        }
        save_and_free(response, "a.fits", ELEMENT_F64);
        expect_status(run_aortc("mask", "actuators", "a.fits", "m.fits"), mixed ? 2 : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_mirror_in_small_units_keeps_its_modes),
        scratch_test(a_sensor_in_small_units_keeps_its_modes),
        scratch_test(unlit_corners_neither_hide_a_mirror_nor_pass_for_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
