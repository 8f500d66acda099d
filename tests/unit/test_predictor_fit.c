#include <math.h>

#include "lib/util/random.h"
#include "tests/support/testing.h"
#include "tools/inverse/predictor.h"

static struct mode_series empty_series(size_t modes, size_t length)
{
    struct mode_series series = {0};
    struct error err;
    assert_ok(array_create(&series.vectors, shape_2d(modes, length), ELEMENT_F32, &err) == 0, err);
    return series;
}

static struct predictor_report must_fit(struct array *filter, const struct mode_series *series,
                                        struct predictor_settings settings)
{
    struct predictor_report report;
    struct error err;
    settings.holdout = 0.25;
    settings.solver.cutoff = 1e-3;
    assert_ok(predictor_fit(filter, series, &settings, &report, &err) == 0, err);
    return report;
}

/* For a sinusoid, s(t + h) = (sin((h + 1)ω)·s(t) − sin(hω)·s(t − 1)) / sin ω. */
static void sinusoids_get_their_exact_filters_across_gaps(void **state)
{
    (void)state;
    const double omega[] = {0.3, 0, 0.7}; /* the second mode stands still at 0 */
    struct mode_series series = empty_series(3, 400);
    series.frames = must_alloc(400, sizeof *series.frames);
    for (size_t t = 0; t < 400; t++) {
        series.frames[t] = t + 3 * (t / 50);
        for (size_t i = 0; i < 3; i++)
            series.vectors.f32[3 * t + i] = (float)sin(omega[i] * (double)series.frames[t]);
    }
    double expected[6] = {0};
    for (size_t i = 0; i < 3; i += 2) {
        double w = omega[i];
        expected[2 * i] = (0.75 * sin(3 * w) + 0.25 * sin(4 * w)) / sin(w);
        expected[2 * i + 1] = -(0.75 * sin(2 * w) + 0.25 * sin(3 * w)) / sin(w);
    }
    struct array filter;
    struct predictor_report report =
        must_fit(&filter, &series, (struct predictor_settings){2, 2.25, .per_mode = true});
    assert_true(shape_equal(filter.shape, shape_2d(2, 3)));
    assert_below(relative_error(filter.f32, expected, 6), 1e-6);
    assert_int_equal(report.fitted, 6 * 46);
    assert_int_equal(report.tested, 2 * 46);
    assert_below(report.predicted, 1e-6);
    array_free(&filter);
    mode_series_free(&series);
}

/* Mode 0 is white, and the wind carries it to mode 1 in three frames. */
static struct mode_series carried_noise(size_t length)
{
    struct mode_series series = empty_series(2, length);
    struct random random = {1};
    for (size_t t = 0; t < length; t++) {
        series.vectors.f32[2 * t] = (float)random_normal(&random);
        series.vectors.f32[2 * t + 1] = t < 3 ? 0 : series.vectors.f32[2 * (t - 3)];
    }
    return series;
}

static void one_mode_is_predicted_from_another(void **state)
{
    (void)state;
    struct mode_series series = carried_noise(20000);
    struct array filter;
    struct predictor_report report =
        must_fit(&filter, &series, (struct predictor_settings){.order = 3, .horizon = 1});
    assert_true(shape_equal(filter.shape, shape_2d(6, 2)));
    const double mode_0_at_lag_2[6] = {[2 * 2 + 0] = 1};
    assert_below(relative_error(filter.f32 + 6, mode_0_at_lag_2, 6), 1e-6);
    assert_below(fabs(report.signal - 1), 0.03);
    assert_below(fabs(report.unpredicted / sqrt(2) - 1), 0.03);
    assert_below(fabs(report.predicted / sqrt(0.5) - 1), 0.03);
    array_free(&filter);
    mode_series_free(&series);
}

static void held_out_frames_show_overfitting_and_damping_cures_it(void **state)
{
    (void)state;
    struct mode_series series = carried_noise(400);
    struct predictor_settings settings = {.order = 90, .horizon = 4, .per_mode = true};
    struct array filter;
    struct predictor_report loose = must_fit(&filter, &series, settings);
    assert_true(shape_equal(filter.shape, shape_3d(1, 90, 2)));
    array_free(&filter);
    settings.solver.damping = 3;
    struct predictor_report damped = must_fit(&filter, &series, settings);
    assert_below(loose.fitted_error, damped.fitted_error);
    assert_below(damped.predicted, loose.predicted);
    array_free(&filter);
    mode_series_free(&series);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sinusoids_get_their_exact_filters_across_gaps),
        cmocka_unit_test(one_mode_is_predicted_from_another),
        cmocka_unit_test(held_out_frames_show_overfitting_and_damping_cures_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
