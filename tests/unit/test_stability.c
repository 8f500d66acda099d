/* What is refused as unstable, against theory and against loops that are really run. */
#include <math.h>

#include "lib/control/stability.h"
#include "lib/util/random.h"
#include "tests/support/bare_pipeline.h"
#include "tests/support/daemon.h"

/* Why the daemon would refuse these settings, or NULL. A replay must always get them. */
static const char *objection(const char *groups, size_t modes, const double *periods)
{
    struct error err;
    struct generation *generation = bare_generation(groups, shape_2d(modes, 1), NULL, &err);
    assert_ok(generation, err);
    if (periods)
        slow_modes_set_periods(&generation->slow, periods);
    int result = generation_vet(generation, NULL, &err);
    generation_free(generation);
    return result < 0 ? textf("%s", err.text) : NULL;
}

/* Of an integrator with no leak and a whole delay. */
static double gain_limit(int delay)
{
    return 2 * sin(M_PI / (4 * delay - 2));
}

static void a_gain_is_refused_just_beyond_the_limit_of_theory(void **state)
{
    (void)state;
    const char *const form =
        "control = {gain = [0.001, %g]; loop_gain = -2; leak = 0; sensor_gain = "
        "0.25; delay = %d;};";
    for (int delay = 1; delay < 200; delay += 1 + delay / 2) {
        assert_null(objection(textf(form, 1.98 * gain_limit(delay), delay), 2, NULL));
        const char *why = objection(textf(form, 2.02 * gain_limit(delay), delay), 2, NULL);
        assert_non_null(why);
        assert_contains(why, "unstable in mode 1");
    }
    /* At a delay of 1 the pole is mult − gain, and at a delay of 2 the poles' product is the gain.
     */
    assert_null(objection("control = {gain = 1.45; leak = 0.5; delay = 1;};", 2, NULL));
    assert_non_null(objection("control = {gain = 1.55; leak = 0.5; delay = 1;};", 2, NULL));
    assert_null(objection("control = {gain = 9; limit = 0; delay = 2;};", 2, NULL));
    assert_null(objection("control = {gain = 9;};", 2, NULL));
}

static void a_slow_sensors_period_counts_for_its_own_modes(void **state)
{
    (void)state;
    save_floats("w.fits", shape_2d(2, 3), (float[]){1, 0, 1, 1, 0.01F, 1});
    const char *const form = "sensors = {a = {input = {stream = \"a\";};};"
                             "b = {input = {stream = \"b\"; sync = \"latest\";};};};"
                             "reconstruct = {matrix = \"w.fits\";};"
                             "control = {gain = [0.5, 0.5, %g]; leak = 0; delay = 2;};";
    const double periods[] = {1, 10};
    assert_null(objection(textf(form, 0.98 * gain_limit(11)), 1, periods));
    assert_null(objection(textf(form, 0.5), 1, NULL));
    const char *why = objection(textf(form, 1.02 * gain_limit(11)), 1, periods);
    assert_non_null(why);
    assert_contains(why, "mode 2, at a delay of 11 frames");
}

enum { TAPS = 6, DEPTH = 16 };

/* How much a kick has grown in each frame, by the end of a long run in float64. */
static double growth(const struct mode_loop *loop, double ratio)
{
    enum { FRAMES = 4000 };
    double c[DEPTH] = {1}, past[DEPTH] = {0}, integrator = 0, logarithm = 0;
    size_t whole = (size_t)loop->model.delay;
    double fraction = loop->model.delay - (double)whole;
    for (size_t t = 0; t < FRAMES; t++) {
        double applied = (1 - fraction) * c[whole - 1] + fraction * c[whole], prediction = 0;
        memmove(past + 1, past, sizeof past - sizeof *past);
        memmove(c + 1, c, sizeof c - sizeof *c);
        past[0] = ratio * applied - applied;
        for (size_t i = 0; i < loop->tap_count; i++)
            prediction += loop->taps[i] * past[i];
        integrator = loop->model.mult * integrator - loop->gain * ratio * applied;
        c[0] = (1 - loop->mix) * integrator - loop->mix * prediction;
        double size = 1e-300;
        for (size_t i = 0; i < DEPTH; i++)
            size += fabs(c[i]) + fabs(past[i]);
        for (size_t i = 0; i < DEPTH; i++)
            c[i] /= size, past[i] /= size;
        integrator = loop->mix < 1 ? integrator / size : 0;
        logarithm += t >= FRAMES / 2 ? log(size) : 0;
    }
    return logarithm / (FRAMES / 2.0);
}

static struct mode_loop random_loop(struct random *random, float taps[TAPS], bool mixed)
{
    double size = 3 * random_uniform(random), delay = 1 + (double)random_below(random, 12) / 4;
    for (size_t i = 0; i < TAPS; i++)
        taps[i] = (float)(size * random_normal(random));
    return (struct mode_loop){.model = {.mult = 0.95, .delay = delay},
                              .gain = random_uniform(random),
                              .mix = mixed ? 0.1 + 0.8 * random_uniform(random) : 1,
                              .taps = taps,
                              .tap_count = TAPS,
                              .assumed_delay = delay};
}

static double worst_growth(const struct mode_loop *loop, double low, double high)
{
    double worst = -INFINITY;
    for (int step = 0; step <= 3; step++)
        worst = fmax(worst, growth(loop, low + (high - low) * step / 3));
    return worst;
}

static void a_predictor_holds_over_a_range_if_its_loop_dies_out_there(void **state)
{
    (void)state;
    struct random random = {3};
    struct stability stability = {0};
    size_t counts[2] = {0};
    for (size_t trial = 0; trial < 150; trial++) {
        float taps[TAPS];
        struct mode_loop loop = random_loop(&random, taps, trial % 2);
        double low = 0.5 + 0.45 * random_uniform(&random),
               high = 1.05 + 0.3 * random_uniform(&random);
        double worst = worst_growth(&loop, low, high);
        if (fabs(worst) < 0.003)
            continue;
        assert_int_equal(stability_holds(&stability, &loop, low, high), worst < 0);
        counts[worst < 0]++;
    }
    assert_true(counts[0] > 25 && counts[1] > 25);
}

/* Turning two modes into each other leaves the poles where each mode's own filter puts them. */
static void a_predictor_across_modes_is_judged_like_the_filters_in_it(void **state)
{
    (void)state;
    struct random random = {4};
    size_t counts[2] = {0};
    for (size_t trial = 0; trial < 40; trial++) {
        float own[2][TAPS] = {{0}, {1}}, across[2][TAPS][2];
        struct mode_loop loop = random_loop(&random, own[0], trial % 2), other = loop;
        other.taps = own[1];
        double worst = fmax(worst_growth(&loop, 0.8, 1.2), worst_growth(&other, 0.8, 1.2));
        if (fabs(worst) < 0.003)
            continue;
        for (size_t lag = 0; lag < TAPS; lag++) {
            across[0][lag][0] = across[1][lag][1] = (own[0][lag] + own[1][lag]) / 2;
            across[0][lag][1] = across[1][lag][0] = (own[0][lag] - own[1][lag]) / 2;
        }
        save_floats("own.fits", shape_3d(1, TAPS, 2), own[0]);
        save_floats("across.fits", shape_3d(2, TAPS, 2), across[0][0]);
        for (int i = 0; i < 2; i++) {
            const char *why =
                objection(textf("control = {gain = %g; mult = 0.95; delay = %g; predictor_mix = "
                                "%g; predictor = \"%s.fits\";};",
                                loop.gain, loop.model.delay, loop.mix, i ? "own" : "across"),
                          2, NULL);
            assert_int_equal(!why, worst < 0);
            assert_true(!why || strstr(why, "control.predictor makes the loop unstable"));
        }
        counts[worst < 0]++;
    }
    assert_true(counts[0] > 5 && counts[1] > 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_gain_is_refused_just_beyond_the_limit_of_theory),
        scratch_test(a_slow_sensors_period_counts_for_its_own_modes),
        cmocka_unit_test(a_predictor_holds_over_a_range_if_its_loop_dies_out_there),
        scratch_test(a_predictor_across_modes_is_judged_like_the_filters_in_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
