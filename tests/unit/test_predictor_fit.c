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
static struct mode_series carried_noise(size_t length, uint64_t seed)
{
    struct mode_series series = empty_series(2, length);
    struct random random = {seed};
    for (size_t t = 0; t < length; t++) {
        series.vectors.f32[2 * t] = (float)random_normal(&random);
        series.vectors.f32[2 * t + 1] = t < 3 ? 0 : series.vectors.f32[2 * (t - 3)];
    }
    return series;
}

static void one_mode_is_predicted_from_another(void **state)
{
    (void)state;
    struct mode_series series = carried_noise(20000, 1);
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
    /* Only 7 frames of each series are tested, so the errors on those are added over many. */
    double loose_sum = 0, damped_sum = 0;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        struct mode_series series = carried_noise(400, seed);
        struct predictor_settings settings = {.order = 90, .horizon = 4, .per_mode = true};
        struct array filter;
        struct predictor_report loose = must_fit(&filter, &series, settings);
        assert_true(shape_equal(filter.shape, shape_3d(1, 90, 2)));
        array_free(&filter);
        settings.damping = 3;
        struct predictor_report damped = must_fit(&filter, &series, settings);
        assert_below(loose.fitted_error, damped.fitted_error);
        loose_sum += loose.predicted;
        damped_sum += damped.predicted;
        array_free(&filter);
        mode_series_free(&series);
    }
    assert_below(damped_sum, 0.95 * loose_sum);
}

/* The rms error of the filter as it is saved, over the times in [first, end) that it can predict.
 */
static double error_of(const struct array *filter, const struct mode_series *series, size_t first,
                       size_t end)
{
    size_t modes = filter->shape.size[1], order = filter->shape.size[0] / modes, count = 0;
    const float *x = series->vectors.f32;
    double sum = 0;
    for (size_t t = first + order - 1; t + 2 < end; t++) {
        if (series->frames[t + 2] - series->frames[t + 1 - order] != order + 1)
            continue;
        for (size_t j = 0; j < modes; j++, count++) {
            double error = -0.5 * x[(t + 1) * modes + j] - 0.5 * x[(t + 2) * modes + j];
            for (size_t i = 0; i < modes * order; i++)
                error += (double)filter->f32[j * modes * order + i] *
                         x[(t - i / modes) * modes + i % modes];
            sum += error * error;
        }
    }
    return sqrt(sum / (double)count);
}

/* Slow waves pass a row of noisy sensors, of which the last has other units. */
static struct mode_series waves(size_t modes, size_t length, size_t unbroken)
{
    struct mode_series series = empty_series(modes, length);
    series.frames = must_alloc(length, sizeof *series.frames);
    struct random random = {2};
    for (size_t t = 0; t < length; t++) {
        series.frames[t] = t + 5 * (t / unbroken);
        for (size_t i = 0; i < modes; i++) {
            double value = 3 + 0.01 * random_normal(&random);
            for (int wave = 1; wave < 12; wave++)
                value += sin(pow(1.6, wave) * 0.001 * ((double)series.frames[t] - 9 * (double)i) +
                             wave) /
                         wave;
            series.vectors.f32[t * modes + i] = (float)(i + 1 == modes ? 1e-4 * value : value);
        }
    }
    return series;
}

static void the_report_is_true_of_the_filter_with_few_frames_or_many(void **state)
{
    (void)state;
    const size_t cases[][3] = {{30, 400, 150}, {4, 8000, 5000}};
    for (size_t i = 0; i < 2; i++) {
        size_t length = cases[i][1];
        struct mode_series series = waves(cases[i][0], length, cases[i][2]);
        struct array filter;
        struct predictor_report report =
            must_fit(&filter, &series, (struct predictor_settings){.order = 8, .horizon = 1.5});
        assert_below(fabs(error_of(&filter, &series, 0, 3 * length / 4) / report.fitted_error - 1),
                     1e-4);
        assert_below(
            fabs(error_of(&filter, &series, 3 * length / 4, length) / report.predicted - 1), 1e-4);
        assert_below(report.predicted, 0.7 * report.unpredicted);
        array_free(&filter);
        mode_series_free(&series);
    }
}

/* The rms residual of one mode in a loop whose sensor has `ratio` times the assumed gain. */
static double closed_residual(const float *taps, const struct mode_series *series, double ratio)
{
    double past[DESIGN_TAPS] = {0}, commands[2] = {0}, sum = 0;
    size_t length = series->vectors.shape.size[1], settled = length / 2;
    for (size_t t = 0; t < length; t++) {
        double residual = series->vectors.f32[2 * t] + commands[1];
        memmove(past + 1, past, sizeof past - sizeof *past);
        past[0] = ratio * residual - commands[1];
        commands[1] = commands[0];
        commands[0] = 0;
        for (size_t lag = 0; lag < DESIGN_TAPS; lag++)
            commands[0] -= taps[lag] * past[lag];
        sum += t < settled ? 0 : residual * residual;
    }
    return sqrt(sum / (double)(length - settled));
}

static void the_tuners_filter_beats_no_prediction_over_its_range(void **state)
{
    (void)state;
    struct mode_series series = waves(2, 6000, 6000);
    for (size_t t = 0; t < 6000; t++)
        series.vectors.f32[2 * t + 1] = 0;
    struct predictor_settings settings = {DESIGN_TAPS, 2, .per_mode = true, .range = {0.5, 1.7}};
    struct array filter;
    struct predictor_report report = must_fit(&filter, &series, settings);
    assert_true(shape_equal(filter.shape, design_predictor_shape(2)));
    assert_below(report.predicted, 0.8 * report.unpredicted);
    assert_below(fabs(closed_residual(filter.f32, &series, 1) / (sqrt(2) * report.predicted) - 1),
                 0.1);
    assert_below(closed_residual(filter.f32, &series, 0.5), 3 * report.unpredicted);
    assert_below(closed_residual(filter.f32, &series, 1.7), 3 * report.unpredicted);
    array_free(&filter);
    mode_series_free(&series);

    series = waves(2, 6000, 1000);
    settings.holdout = 0.25;
    struct error err;
    assert_int_equal(predictor_fit(&filter, &series, &settings, &report, &err), -1);
    assert_contains(err.text, "frames in a row");
    mode_series_free(&series);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sinusoids_get_their_exact_filters_across_gaps),
        cmocka_unit_test(one_mode_is_predicted_from_another),
        cmocka_unit_test(held_out_frames_show_overfitting_and_damping_cures_it),
        cmocka_unit_test(the_report_is_true_of_the_filter_with_few_frames_or_many),
        cmocka_unit_test(the_tuners_filter_beats_no_prediction_over_its_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
