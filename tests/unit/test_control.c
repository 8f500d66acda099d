#include <float.h>
#include <math.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"
#include "lib/control/control_law.h"
#include "lib/device/pool.h"
#include "tests/support/each_isa.h"
#include "tests/support/testing.h"
#include "tests/support/whole_path.h"

enum { MODES = 37, FRAMES = 60, ORDER = 4, SERIES = FRAMES * MODES };
/* The results: commands, pseudo-open-loop vectors, and the count of saturated modes. */
enum { OPEN_LOOP_AT = SERIES, SATURATED_AT = 2 * SERIES, RESULTS = SATURATED_AT + FRAMES };

struct problem {
    struct control_setup setup;
    const float *y;
    const float *filter; /* or NULL */
    size_t filter_columns;
};

static bool is_missed(size_t t)
{
    return t == 20 || (t >= 30 && t < 33) || (t >= 40 && t < 49);
}

static bool is_closed(size_t t)
{
    return t >= 3 && t != 25;
}

/* The predictors of the last two controllers, with their multiplies on one CPU thread. */
static struct {
    struct predictor *predictor;
    struct multiply multiplies[PREDICTOR_MULTIPLIES];
    struct weights weights[PREDICTOR_MULTIPLIES];
    struct device_pool *pools[PREDICTOR_MULTIPLIES];
} two_predictors[2], *latest = two_predictors;

static void open_multiply(size_t index)
{
    struct error err;
    struct weights *weights = &latest->weights[index];
    weights->view = predictor_matrix(latest->predictor, index);
    if (weights->view.columns == 0)
        return;
    struct split_request request = {.stage = "test",
                                    .rows = MODES,
                                    .columns = weights->view.columns,
                                    .devices = &(struct device_id){.kind = DEVICE_CPU},
                                    .device_count = 1};
    struct device_pool *pool = latest->pools[index] = device_pool_plan(&request, 1, 1, &err);
    assert_ok(pool && device_pool_open(pool, NULL, NULL, &err) == 0, err);
    struct split *split = device_pool_split(pool, 0);
    assert_ok(weights_load(weights, split, &err) == 0, err);
    split_use(split, weights->loaded);
    latest->multiplies[index] = (struct multiply){.kernels = elementwise_for(cpu_isa_best()),
                                                  .weights = weights,
                                                  .product = padded_alloc(MODES),
                                                  .split = split};
}

static struct predictor *replace_predictor(const struct problem *problem)
{
    struct error err;
    latest = &two_predictors[latest == two_predictors];
    predictor_free(latest->predictor);
    for (size_t i = 0; i < PREDICTOR_MULTIPLIES; i++) {
        device_pool_close(latest->pools[i]);
        free(latest->multiplies[i].product);
    }
    memset(latest, 0, sizeof *latest);
    if (!problem->filter)
        return NULL;
    latest->predictor = predictor_create(problem->filter, shape_2d(problem->filter_columns, MODES),
                                         MODES, latest->multiplies, &err);
    assert_ok(latest->predictor, err);
    for (size_t i = 0; i < PREDICTOR_MULTIPLIES; i++)
        open_multiply(i);
    return latest->predictor;
}

static struct control *create(const struct problem *problem)
{
    struct error err;
    struct control_setup setup = problem->setup;
    setup.predictor = replace_predictor(problem);
    struct control *control = control_create(&setup, &err);
    assert_ok(control, err);
    return control;
}

static bool step(struct control *control, const float *y, bool closed)
{
    float *padded = padded_copy(y, MODES);
    bool finite = control_draft(control, padded, closed);
    free(padded);
    if (finite)
        control_commit(control, false);
    else
        control_hold(control, 1);
    multiply_rest(&latest->multiplies[PREDICTOR_NEWEST]);
    control_prepare(control);
    return finite;
}

/* A controller that takes over from another, or from its saved state, must carry on the same. */
static struct control *replace(const struct problem *problem, struct control *old, bool by_state)
{
    struct control *fresh = create(problem);
    if (by_state) {
        float *state = must_alloc(control_state_size(old), sizeof *state);
        control_save(old, state);
        control_restore(fresh, state);
        free(state);
    } else {
        control_inherit(fresh, old);
    }
    control_free(old);
    return fresh;
}

static void run(const void *argument, float *results)
{
    const struct problem *problem = argument;
    struct control *control = create(problem);
    memset(results, 0, RESULTS * sizeof *results);
    for (size_t t = 0, missed = 0; t < FRAMES; t++) {
        missed += is_missed(t);
        if (is_missed(t))
            continue;
        if (t == 10 || t == 15)
            control = replace(problem, control, t == 15);
        if (missed)
            control_hold(control, missed);
        missed = 0;
        assert_true(step(control, problem->y + t * MODES, is_closed(t)));
        memcpy(results + t * MODES, control_command(control), MODES * sizeof(float));
        memcpy(results + OPEN_LOOP_AT + t * MODES, control_open_loop(control),
               MODES * sizeof(float));
        results[SATURATED_AT + t] = (float)control_saturated(control);
    }
    control_free(control);
}

static double past(const double *series, size_t t, size_t lag, size_t mode)
{
    return lag <= t ? series[(t - lag) * MODES + mode] : 0;
}

static double applied(const struct problem *problem, const double *commands, size_t t, size_t mode)
{
    size_t whole = (size_t)problem->setup.delay;
    double fraction = problem->setup.delay - (double)whole;
    return (1 - fraction) * past(commands, t, whole, mode) +
           fraction * past(commands, t, whole + 1, mode);
}

static double truly(const struct problem *problem, const float *sensed, size_t mode)
{
    return (double)sensed[mode] /
           (problem->setup.sensor_gain ? problem->setup.sensor_gain[mode] : 1);
}

static double predict(const struct problem *problem, const double *open_loop, size_t t, size_t mode)
{
    const float *row = problem->filter + mode * problem->filter_columns;
    bool per_mode = problem->filter_columns == ORDER;
    double sum = 0;
    for (size_t column = 0; column < problem->filter_columns; column++)
        sum += row[column] * (per_mode ? past(open_loop, t, column, mode)
                                       : past(open_loop, t, column / MODES, column % MODES));
    return sum;
}

static double bound(const struct control_setup *setup, size_t mode, double wanted, double before,
                    bool *cut)
{
    wanted = fmax(before - setup->max_step[mode], fmin(before + setup->max_step[mode], wanted));
    *cut = fabs(wanted) > setup->limit[mode] && setup->limit[mode] > 0 && setup->gain[mode] != 0;
    return fmax(-setup->limit[mode], fmin(setup->limit[mode], wanted));
}

static void expect_frame(const struct problem *problem, size_t t, double *c, double *results)
{
    const struct control_setup *setup = &problem->setup;
    const float *y = problem->y + t * MODES;
    double *commands = results + t * MODES, *open_loop = results + OPEN_LOOP_AT;
    for (size_t k = 0; k < MODES; k++) {
        commands[k] = past(results, t, 1, k);
        open_loop[t * MODES + k] = is_missed(t)
                                       ? past(open_loop, t, 1, k)
                                       : truly(problem, y, k) - applied(problem, results, t, k);
    }
    for (size_t k = 0; k < MODES && is_closed(t) && !is_missed(t); k++) {
        bool cut;
        double mix = setup->gain[k] != 0 ? setup->mix[k] : 0;
        double error = (double)setup->setpoint[k] - y[k];
        c[k] = bound(setup, k, setup->mult[k] * c[k] + setup->gain[k] * error, c[k], &cut);
        double blend = problem->filter
                           ? (1 - mix) * c[k] + mix * (truly(problem, setup->setpoint, k) -
                                                       predict(problem, open_loop, t, k))
                           : 0;
        commands[k] = problem->filter ? bound(setup, k, blend, commands[k], &cut) : c[k];
        results[SATURATED_AT + t] += cut;
        /* With a delay below one frame, the command just made is part of it. */
        open_loop[t * MODES + k] = truly(problem, y, k) - applied(problem, results, t, k);
    }
}

static void check(const struct problem *problem)
{
    float results[RESULTS];
    double c[MODES] = {0}, *expected = as_doubles(NULL, RESULTS), saturations = 0;
    compute_on_each_isa(run, problem, results, RESULTS);
    for (size_t t = 0; t < FRAMES; t++)
        expect_frame(problem, t, c, expected);
    for (size_t t = 0; t < FRAMES; t++) {
        if (is_missed(t))
            continue;
        size_t at = t * MODES;
        if (t >= 3)
            assert_below(relative_error(results + at, expected + at, MODES), 1e-6);
        at += OPEN_LOOP_AT;
        assert_below(relative_error(results + at, expected + at, MODES), 1e-6);
        assert_int_equal(results[SATURATED_AT + t], expected[SATURATED_AT + t]);
        saturations += expected[SATURATED_AT + t];
    }
    assert_true(saturations > 10);
}

static struct problem make_problem(double delay)
{
    float *limit = random_floats(MODES, 0.1, 0.8, 3), *max_step = random_floats(MODES, 0.1, 1, 4);
    limit[5] = 0;
    limit[6] = max_step[7] = INFINITY;
    float *gain = random_floats(MODES, 0, 1, 1);
    gain[8] = 0;
    struct control_setup setup = {MODES,
                                  gain,
                                  random_floats(MODES, 0.8, 1, 2),
                                  limit,
                                  max_step,
                                  random_floats(MODES, -0.2, 0.2, 5),
                                  delay,
                                  .mix = as_doubles(random_floats(MODES, 0.4, 1, 8), MODES)};
    return (struct problem){setup, .y = random_floats(SERIES, -1, 1, 6)};
}

static void the_law_and_the_open_loop_match_float64(void **state)
{
    (void)state;
    static const double delays[] = {0, 0.4, 1, 2.5, 7.25};
    for (size_t i = 0; i < COUNT_OF(delays); i++) {
        struct problem problem = make_problem(delays[i]);
        check(&problem);
    }
}

static void predictors_match_float64(void **state)
{
    (void)state;
    static const size_t columns[] = {ORDER, MODES, MODES * ORDER};
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        struct problem problem = make_problem(1.5);
        double size = 1 / sqrt((double)columns[i]);
        problem.filter = random_floats(MODES * columns[i], -size, size, 7);
        problem.filter_columns = columns[i];
        check(&problem);
    }
}

static void a_sensor_gain_matches_float64(void **state)
{
    (void)state;
    struct problem problem = make_problem(1.5);
    problem.setup.sensor_gain = random_floats(MODES, 0.4, 1.2, 9);
    check(&problem);
    problem.filter = random_floats(MODES * ORDER, -0.4, 0.4, 7);
    problem.filter_columns = ORDER;
    check(&problem);
}

static float *filled(float value, size_t count)
{
    return random_floats(count, value, value, 0);
}

static struct problem unbounded(const float *filter, size_t columns)
{
    float *none = filled(0, MODES);
    for (size_t k = 0; k < MODES; k++)
        none[k] = INFINITY;
    struct control_setup setup = {MODES,
                                  filled(0.5F, MODES),
                                  filled(1, MODES),
                                  none,
                                  none,
                                  filled(0, MODES),
                                  2,
                                  .mix = as_doubles(filled(1, MODES), MODES)};
    return (struct problem){setup, NULL, filter, columns};
}

/* On a ramp, 3·newest − 2·previous is the disturbance two frames on, so nothing is left. */
static void a_perfect_prediction_cancels_the_disturbance(void **state)
{
    (void)state;
    float filter[MODES][2], commands[FRAMES] = {0}, residual = 1;
    for (size_t k = 0; k < MODES; k++)
        memcpy(filter[k], (float[]){3, -2}, sizeof filter[k]);
    struct problem problem = unbounded(filter[0], 2);
    struct control *control = create(&problem);
    for (size_t t = 2; t < FRAMES; t++) {
        residual = 0.25F * (float)t + commands[t - 2];
        assert_true(step(control, filled(residual, MODES), true));
        commands[t] = control_command(control)[MODES - 1];
    }
    assert_true(residual == 0);
    control_free(control);
}

static void overflow_leaves_no_trace(void **state)
{
    (void)state;
    struct problem problem = unbounded(NULL, 0);
    struct control *control = create(&problem);
    assert_true(step(control, filled(FLT_MAX, MODES), true));
    assert_true(step(control, filled(FLT_MAX / 2, MODES), true));
    float before = control_command(control)[0];
    assert_false(step(control, filled(FLT_MAX, MODES), true));
    assert_true(control_command(control)[0] == before && isfinite(control_open_loop(control)[0]));
    control_free(control);
}

static void a_wild_vector_does_not_jam_the_predictor(void **state)
{
    (void)state;
    struct problem problem = unbounded(filled(100, MODES * ORDER), ORDER);
    struct control *control = create(&problem);
    assert_true(step(control, filled(1e37F, MODES), false));
    assert_true(step(control, filled(1, MODES), true));
    assert_true(control_command(control)[0] == -100);
    control_free(control);
}

static void a_misshapen_predictor_is_refused(void **state)
{
    (void)state;
    struct error err;
    assert_null(predictor_create(filled(0, 12), shape_2d(3, 4), 3, latest->multiplies, &err));
    assert_contains(err.text, "[3·p, 3] or [p, 3]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_law_and_the_open_loop_match_float64),
        cmocka_unit_test(predictors_match_float64),
        cmocka_unit_test(a_sensor_gain_matches_float64),
        cmocka_unit_test(a_perfect_prediction_cancels_the_disturbance),
        cmocka_unit_test(overflow_leaves_no_trace),
        cmocka_unit_test(a_wild_vector_does_not_jam_the_predictor),
        cmocka_unit_test(a_misshapen_predictor_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
