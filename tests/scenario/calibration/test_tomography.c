/* aortc tomography on files. python/examples/lasers.py closes loops with what it makes. */
#include <math.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/io/array.h"
#include "tests/support/testing.h"
#include "tests/support/tomography_bench.h"
#include "tools/basis/structure.h"
#include "tools/tomography/covariance.h"

enum { SLOPES = 288, MODES = 98, LASER_CELLS = 36 };

static void the_table_of_covariances_has_eight_digits(void **state)
{
    (void)state;
    double *table = covariance_table(25), to_microns = pow(0.5 / (2 * M_PI), 2);
    for (int i = 0; i < 60; i++) {
        double distance = 0.5 * pow(1.1, i);
        double exact = -to_microns * structure_function(distance, 25) / 2;
        assert_below(fabs(covariance_at(table, 0.6 * distance, -0.8 * distance) / exact - 1), 2e-8);
    }
    free(table);
}

static struct array load(const char *path)
{
    struct array array;
    struct error err;
    assert_ok(array_load(&array, path, NULL, ELEMENT_F32, &err) == 0, err);
    return array;
}

static void the_response_gives_signs_and_scales_and_lasers_give_no_tilt(void **state)
{
    (void)state;
    save_bench_response();
    write_bench_geometry("", "");
    json_t *report = expect_json(run_tomography("out", "--json"));
    assert_below(fabs(json_number_at(report, "mirrors.0.scale") / GROUND_SCALE - 1), 0.01);
    assert_below(fabs(json_number_at(report, "mirrors.1.scale") / HIGH_SCALE - 1), 0.01);
    for (int i = 0; i < 4; i++)
        assert_below(1 - json_number_at(report, textf("sensors.%d.agreement", i)), 1e-3);
    json_decref(report);

    struct array c = load("out/control.fits"), g = load("out/modal_response.fits");
    struct array d = load("response.fits");
    static double product[MODES * MODES];
    double tilt = 0, size = 0;
    for (size_t i = 0; i < MODES; i++) {
        for (size_t j = 0; j < (size_t)MODES * SLOPES; j++)
            product[i * MODES + j / SLOPES] += (double)c.f32[i * SLOPES + j % SLOPES] * d.f32[j];
        double sum = 0;
        for (size_t k = 0; k < LASER_CELLS; k++) {
            sum += c.f32[i * SLOPES + k];
            size += fabsf(c.f32[i * SLOPES + k]);
        }
        tilt += fabs(sum);
    }
    assert_below(relative_error(g.f32, product, COUNT_OF(product)), 1e-6);
    assert_below(tilt / size, 1e-5);
    array_free(&c);
    array_free(&g);
    array_free(&d);
}

/* Noll's variance without piston, with the first terms in D/L₀ that an outer scale takes off. */
static void the_uncorrected_error_is_that_of_theory(void **state)
{
    (void)state;
    save_bench_response();
    write_bench_geometry("r0 = 0.15;", "r0 = 0.15; outer_scale = 1000;");
    json_t *report = expect_json(run_tomography("out", "--json"));
    double tilt = 0.896 * (1 - 1.42 * cbrt(4.3 / 1000));
    double theory = 500 / (2 * M_PI) * sqrt((0.134 + tilt) * pow(4.3 / 0.15, 5.0 / 3));
    assert_below(fabs(json_number_at(report, "targets.0.uncorrected_nm") / theory - 1), 0.01);
    assert_below(json_number_at(report, "targets.0.error_nm"), theory / 2);
    json_decref(report);
}

static void a_bad_geometry_is_refused_with_its_line_and_cause(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"rotation = 90;", "", "geometry.cfg:5: sensors.b: its response with mirrors.ground"},
        {"order = \"xyxy\";", "", "geometry.cfg:8: sensors.star: its response"},
        {"[-5, -9]", "[5, 9]", "geometry.cfg:7: sensors.c: its response with mirrors.high"},
        {"0.05; pixel = 0.4", "0.05; pixel = -0.4",
         "sensors.c: its response to mirrors.ground is -1"},
        {"0.05; pixel = 0.4", "0.05; pixel = 0.1", "check the size of its pixel"},
        {"pitch = 0.7", "pitch = 0.5", "geometry.cfg:12: mirrors.high: its response"},
        {"grid = 7; pitch = 0.7", "grid = 6; pitch = 0.7", "288 slopes for each of 98 modes"},
        {"pitch = 0.7;", "", "geometry.cfg:12: mirrors.high: pitch is required"},
        {"[0, 6000]", "[0, 6]", "geometry.cfg:2: atmosphere: the highest layer is at 6 m"},
        {"[2, 1]", "[2, 1, 1]", "2 heights and 3 strengths"},
        {"[10, 0]", "[10, 0, 3]", "geometry.cfg:4: sensors.a.direction: write two numbers"},
        {"r0 = 0.15", "r0 = 15", "geometry.cfg:2: atmosphere.r0"},
        {"r0 = 0.15;", "", "geometry.cfg:2: atmosphere.r0 is required"},
        {"rotation", "angle", "geometry.cfg:5: sensors.b has no key 'angle'"},
        {"targets", "target", "geometry.cfg:14: unknown group 'target'"},
        {"height = 20000", "height = 5000",
         "sensors.a: its star at 5000 m is not above mirrors.high"},
        {"grid = 6; pitch = 0.5;", "grid = 6; pitch = 5;", "most of its subapertures lie outside"},
        {"grid = 7; pitch = 0.7", "grid = 256; pitch = 0.001", "GB of memory"},
    };
    save_bench_response();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_bench_geometry(cases[i][0], cases[i][1]);
        assert_contains(expect_status(run_tomography("out"), 2).err, cases[i][2]);
        assert_int_not_equal(access("out/control.fits", F_OK), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_of_covariances_has_eight_digits),
        scratch_test(the_response_gives_signs_and_scales_and_lasers_give_no_tilt),
        scratch_test(the_uncorrected_error_is_that_of_theory),
        scratch_test(a_bad_geometry_is_refused_with_its_line_and_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
