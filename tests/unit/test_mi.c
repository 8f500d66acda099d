#include <math.h>

#include "base/memory.h"
#include "lib/io/array.h"
#include "lib/util/random.h"
#include "tests/support/ksg.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"
#include "tools/mi/input.h"

static void equals_all_pairs(void **state)
{
    (void)state;
    ksg_check_all_pairs("cpu");
}

static void gives_the_reference_estimates(void **state)
{
    (void)state;
    ksg_check_reference_estimates("cpu");
}

static void gives_the_reference_lag_scan(void **state)
{
    (void)state;
    ksg_check_reference_lags("cpu");
}

static void gives_the_reference_surrogates(void **state)
{
    (void)state;
    ksg_check_reference_surrogates("cpu");
}

static void depends_on_the_seed_and_not_on_the_threads(void **state)
{
    (void)state;
    struct mi_series series = ksg_series(3500, 1, 1, 4);
    for (int kind = MI_SHIFT; kind <= MI_PERMUTE; kind++) {
        struct mi_options options = ksg_options("cpu");
        options.noise = 1e-8;
        options.surrogate = (enum mi_surrogate)kind;
        options.surrogates = 2;
        options.threads = 1;
        struct mi_result one = ksg_estimate(&series, &options, 0);
        options.threads = 10;
        struct mi_result many = ksg_estimate(&series, &options, 0);
        assert_true(one.nats == many.nats && one.surrogate_mean == many.surrogate_mean);
        assert_true(one.surrogate_deviation > 0);
        assert_below(fabs(one.surrogate_mean), 0.04);
        options.seed++;
        assert_true(ksg_estimate(&series, &options, 0).surrogate_mean != one.surrogate_mean);
    }
    mi_series_release(&series);
}

static void noise_makes_quantised_data_agree_with_theory(void **state)
{
    (void)state;
    struct mi_series series = ksg_series(4000, 1, 1, 5);
    struct mi_options options = ksg_options("cpu");
    double theory = 0.5 * log(1 + 0.8 * 0.8);
    assert_true(fabs(ksg_estimate(&series, &options, 0).nats - theory) > 0.5);
    options.noise = 1e-8;
    assert_below(fabs(ksg_estimate(&series, &options, 0).nats - theory), 0.04);
    for (size_t i = 0; i < series.length; i++)
        series.values[i] = 0.1;
    assert_below(fabs(ksg_estimate(&series, &options, 0).nats), 0.01);
    mi_series_release(&series);
}

/* Two unrelated series, each of which remembers its past, as a loop's modes do. */
static void shifts_are_not_fooled_by_slow_series(void **state)
{
    (void)state;
    enum { SAMPLES = 500, TRIALS = 10 };
    double values[2 * SAMPLES], level = 0;
    struct mi_series series = {SAMPLES, 1, 1, values, NULL};
    struct mi_options options = ksg_options("cpu");
    options.surrogates = 19;
    struct random random = {5};
    int called_dependent[2] = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        for (size_t i = 0; i < COUNT_OF(values); i++)
            values[i] = level = 0.99 * level + random_normal(&random);
        for (int kind = MI_SHIFT; kind <= MI_PERMUTE; kind++) {
            options.surrogate = (enum mi_surrogate)kind;
            called_dependent[kind] += ksg_estimate(&series, &options, 0).at_least == 0;
        }
    }
    assert_in_range(called_dependent[MI_SHIFT], 0, 3);
    assert_int_equal(called_dependent[MI_PERMUTE], TRIALS);
}

/* Variable 2 is variable 0 as a saturating sensor sees it, 3 samples later. */
static void save_delayed(const char *path, bool samples_last)
{
    enum { SAMPLES = 600, VARIABLES = 4 };
    struct shape shape = {2, {SAMPLES, VARIABLES, 1}};
    if (samples_last)
        shape = (struct shape){3, {2, 2, SAMPLES}};
    struct array array;
    struct error err;
    assert_ok(array_create(&array, shape, ELEMENT_F64, &err) == 0, err);
    size_t sample = samples_last ? VARIABLES : 1, variable = samples_last ? 1 : SAMPLES;
    struct random random = {9};
    for (size_t t = 0; t < SAMPLES; t++) {
        array.f64[t * sample] = random_normal(&random);
        array.f64[t * sample + variable] = random_normal(&random);
        double seen = t < 3 ? 0 : tanh(3 * array.f64[(t - 3) * sample]);
        array.f64[t * sample + 2 * variable] = seen + 0.1 * random_normal(&random);
        array.f64[t * sample + 3 * variable] = t == 77 ? NAN : 1;
    }
    assert_ok(array_save(&array, path, NULL, &err) == 0, err);
    array_free(&array);
}

static void the_command_finds_a_delay(void **state)
{
    (void)state;
    save_delayed("rows.fits", false);
    save_delayed("cube.fits", true);
    json_t *rows = expect_json(run_aortc("mi", "rows.fits", "--x", "0:2", "--y", "2", "--lag", "1",
                                         "--max-lag", "5", "--surrogates", "9", "--json"));
    json_t *cube = expect_json(run_aortc("mi", "cube.fits", "--samples-last", "--x", "0,1", "--y",
                                         "2", "--lag", "3", "-k", "4", "--json"));
    assert_true(json_number_at(rows, "lag") == 3 && json_number_at(rows, "samples") == 597);
    assert_true(json_number_at(rows, "nats") > 1);
    assert_true(json_number_at(rows, "surrogates.p") == 0.1);
    assert_below(json_number_at(rows, "scan.4.nats"), 0.1);
    assert_true(json_number_at(rows, "nats") == json_number_at(cube, "nats"));
    json_decref(rows);
    json_decref(cube);
    struct outcome table = expect_status(
        run_aortc("mi", "rows.fits", "--y", "3", "--first", "100", "--samples", "321"), 0);
    assert_contains(table.out, " 321 ");
}

static void the_command_names_what_is_wrong(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"--y=4", "--x=0", "there is no variable 4; the last is 3"},
        {"--y=1,", "--x=0", "not a list"},
        {"--y=2:2", "--x=0", "not a list"},
        {"--y=3", "--x=0", "variable 3 is nan at sample 77"},
        {"--lag=596", "--x=0", "leaves 4 pairs"},
        {"--window=298", "--x=0", "needs more than 600"},
        {"--first=600", "--x=0", "none from 600 on"},
        {"--lag=3", "--max-lag=2", "below --lag"},
        {"--surrogates=60", "--shift-step=10", "all the way round"},
        {"--surrogates=1", "--min-shift=301", "more than half"},
        {"--surrogate=permute", "--min-shift=3", "choose one"},
        {"--x-stage=control", "--x=0", "only a recording has stages"},
    };
    save_delayed("rows.fits", false);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome outcome = run_aortc("mi", "rows.fits", cases[i][0], cases[i][1]);
        assert_contains(expect_status(outcome, 2).err, cases[i][2]);
    }
    struct outcome outcome = run_aortc("mi", "rows.fits", "--device=cuda:63", "--x=0");
    assert_contains(expect_status(outcome, missing_card_status()).err, "cuda:63 is missing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equals_all_pairs),
        cmocka_unit_test(gives_the_reference_estimates),
        cmocka_unit_test(gives_the_reference_lag_scan),
        cmocka_unit_test(gives_the_reference_surrogates),
        cmocka_unit_test(depends_on_the_seed_and_not_on_the_threads),
        cmocka_unit_test(noise_makes_quantised_data_agree_with_theory),
        cmocka_unit_test(shifts_are_not_fooled_by_slow_series),
        scratch_test(the_command_finds_a_delay),
        scratch_test(the_command_names_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
