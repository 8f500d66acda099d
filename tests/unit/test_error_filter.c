/* control.filter, and the stability of a loop that has one. */
#include <float.h>
#include <math.h>

#include "lib/control/stability.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/modal_loop.h"

/* For a line at 0.05 of the frame rate, a gain of 0.3 and a delay of 2. */
static const float RESONATOR[6] = {1.1734F, -2.209F, 1.1333F, 1, -1.89913F, 0.996863F};
static const float UNITY[6] = {1, 0, 0, 1, 0, 0};
/* These loops have no noise, so the guard would take each deliberate step for a wild frame. */
static const char *const FILTERED = "gain = 0.3; filter = \"f.fits\"; runaway_guard = false;";

static double line(size_t t)
{
    return sin(2 * M_PI * 0.05 * (double)t);
}

struct course {
    double residual, step, mirror; /* the largest of each, in mode 0 */
};

static struct course shake(struct modal_loop *loop, size_t first, size_t end, double offset)
{
    struct course course = {0};
    for (size_t t = first; t < end; t++) {
        for (size_t mode = 0; mode < loop->modes; mode++)
            loop->disturbance[mode] = line(t) + offset;
        assert_int_equal(modal_loop_step(loop), VERDICT_GOOD);
        course.residual = fmax(course.residual, fabs(loop->residual[0]));
        course.step = fmax(course.step, fabsf(loop->mirror[0][0] - loop->mirror[1][0]));
        course.mirror = fmax(course.mirror, fabsf(loop->mirror[0][0]));
    }
    return course;
}

static void random_section(struct random *random, float row[6])
{
    double radius = 0.98 * random_uniform(random), angle = M_PI * random_uniform(random);
    random_fill(random, row, 3);
    row[3] = 2;
    row[4] = (float)(-4 * radius * cos(angle));
    row[5] = (float)(2 * radius * radius);
}

/* The reference is in direct form I, and sees only the frames that were not rejected. */
static void it_matches_float64(void **state)
{
    (void)state;
    enum { MODES = 37, SECTIONS = 3 };
    struct random random = {5};
    float sos[MODES][SECTIONS][6];
    for (size_t i = 0; i < (size_t)MODES * SECTIONS; i++)
        random_section(&random, sos[i / SECTIONS][i % SECTIONS]);
    for (size_t filters = 1; filters <= MODES; filters += MODES - 1) {
        save_floats("f.fits", shape_3d(6, SECTIONS, filters), sos[0][0]);
        struct modal_loop *loop =
            modal_loop_open(MODES, 1, textf("%s setpoint = 0.25;", FILTERED), NULL);
        memset(loop->sensor_gain, 0, sizeof loop->sensor_gain);
        double c[MODES] = {0}, past[MODES][SECTIONS + 1][3] = {0};
        for (size_t t = 0; t < 100; t++) {
            for (size_t mode = 0; mode < MODES && t != 50; mode++) {
                double(*x)[3] = past[mode];
                for (size_t s = 0; s <= SECTIONS; s++)
                    x[s][2] = x[s][1], x[s][1] = x[s][0];
                loop->noise[mode] = random_normal(&random);
                x[0][0] = 0.25 - loop->noise[mode];
                for (size_t s = 0; s < SECTIONS; s++) {
                    const float *k = sos[mode % filters][s];
                    x[s + 1][0] = (k[0] * x[s][0] + k[1] * x[s][1] + k[2] * x[s][2] -
                                   k[4] * x[s + 1][1] - k[5] * x[s + 1][2]) /
                                  k[3];
                }
                c[mode] = 0.99 * c[mode] + 0.3 * x[SECTIONS][0];
            }
            loop->noise[3] += t == 50 ? NAN : 0;
            assert_int_equal(modal_loop_step(loop), t == 50 ? VERDICT_NOT_FINITE : VERDICT_GOOD);
            assert_below(relative_error(loop->mirror[0], c, MODES), 1e-5);
        }
        modal_loop_close(loop);
    }
}

static const char *refusal(struct shape shape, const float *sos)
{
    save_floats("f.fits", shape, sos);
    return bare_refusal("control = {filter = \"f.fits\";};", shape_2d(3, 1), NULL);
}

static void a_bad_filter_is_refused(void **state)
{
    (void)state;
    const float poles[][2] = {{-2, 1}, {0, 1}, {-1, 0}, {1.5F, 0.5F}, {0, -1}, {-1.9F, 1.01F}};
    for (size_t i = 0; i < sizeof poles / sizeof *poles; i++)
        assert_contains(refusal(shape_1d(6), (float[]){1, 0, 0, 1, poles[i][0], poles[i][1]}),
                        "control.filter: section 0: it is unstable");
    assert_contains(refusal(shape_1d(6), (float[]){NAN, 0, 0, 1, 0, 0}), "not finite");
    assert_contains(refusal(shape_1d(6), (float[]){1e30F, 0, 0, 1e-30F, 0, 0}), "not finite");
    float many[17][6];
    for (size_t i = 0; i < 17; i++)
        memcpy(many[i], UNITY, sizeof UNITY);
    assert_contains(refusal(shape_2d(6, 17), many[0]), "the most is 16");
    assert_contains(refusal(shape_2d(2, 6), many[0]), "(sections, 6) or (3, sections, 6)");
    assert_contains(refusal(shape_3d(6, 1, 4), many[0]), "must be");
    many[5][3] = 0;
    assert_contains(refusal(shape_3d(6, 2, 3), many[0]), "mode 2, section 1: a0 is 0");
}

static void changing_it_does_not_kick_the_mirror(void **state)
{
    (void)state;
    const float others[][6] = {{1.057F, -2.087F, 1.038F, 1, -1.99F, 0.999F},
                               {0.5F, 0, 0, 1, -0.5F, 0}};
    for (size_t when = 1000; when < 1020; when += 3) {
        struct modal_loop *loop = modal_loop_open(1, 2, "gain = 0.3;", NULL);
        shake(loop, 0, 500, 5);
        struct course plain = shake(loop, 500, when, 5);
        save_floats("f.fits", shape_1d(6), RESONATOR);
        modal_loop_change(loop, FILTERED, NULL);
        assert_below(shake(loop, when, when + 500, 5).step, 1.5 * plain.step);

        /* A section that stays keeps its hold on the line. */
        float two[2][6];
        memcpy(two[0], RESONATOR, sizeof RESONATOR);
        memcpy(two[1], UNITY, sizeof UNITY);
        save_floats("f.fits", shape_2d(6, 2), two[0]);
        modal_loop_change(loop, FILTERED, NULL);
        assert_below(shake(loop, when + 500, when + 600, 5).residual, plain.residual / 4);

        save_floats("f.fits", shape_1d(6), others[when % 2]);
        modal_loop_change(loop, FILTERED, NULL);
        assert_below(shake(loop, when + 600, when + 700, 5).step, 1.6 * plain.step);
        modal_loop_close(loop);
    }
}

static void nothing_builds_up_while_open_or_without_gain(void **state)
{
    (void)state;
    save_floats("f.fits", shape_1d(6), RESONATOR);
    struct modal_loop *loop = modal_loop_open(1, 2, "gain = 0; filter = \"f.fits\";", NULL);
    shake(loop, 0, 1000, 0);
    modal_loop_change(loop, FILTERED, NULL);
    assert_below(shake(loop, 1000, 1500, 0).step, 0.5);
    pipeline_signal(loop->pipeline, EVENT_OPEN);
    shake(loop, 1500, 2510, 0);
    pipeline_signal(loop->pipeline, EVENT_CLOSE);
    assert_below(shake(loop, 2510, 3000, 0).step, 0.8);
    modal_loop_close(loop);
}

/* The stroke is ±3, and the line needs a third of that. */
static void expect_no_wind_up(const char *control, const char *project)
{
    control = textf("%s %s saturation_frames = 1000;", FILTERED, control);
    const double causes[] = {4, 20, 1e3, 1e30};
    for (size_t i = 0; i < 3 * sizeof causes / sizeof *causes; i++) {
        struct modal_loop *loop = modal_loop_open(1, 2, control, project);
        shake(loop, 0, 500, 0);
        /* One wild frame, a lasting offset, or a line that is too strong, which gets a period. */
        size_t end = i % 3 == 0 ? 501 : 900;
        for (size_t t = 500; t < end; t++)
            shake(loop, t, t + 1, causes[i / 3] * (i % 3 == 2 ? line(t) : 1));
        size_t free_from = end + (i % 3 == 2 ? 20 : 10);
        shake(loop, end, free_from, 0);
        assert_below(shake(loop, free_from, end + 300, 0).mirror, 2.99);
        assert_below(shake(loop, end + 300, end + 400, 0).residual, 0.1);
        assert_int_equal(pipeline_open_reason(loop->pipeline), OPEN_NOT);
        modal_loop_close(loop);
    }
}

static void it_does_not_wind_up_behind_a_limit_or_the_gate(void **state)
{
    (void)state;
    save_floats("f.fits", shape_1d(6), RESONATOR);
    expect_no_wind_up("limit = 3;", NULL);
    expect_no_wind_up("", "min = -3; max = 3;");
}

static void a_state_that_overflows_does_not_jam_the_loop(void **state)
{
    (void)state;
    save_floats("f.fits", shape_1d(6), (float[]){0, 0, 100, 1, 0, 0});
    struct modal_loop *loop = modal_loop_open(1, 2, FILTERED, NULL);
    shake(loop, 0, 1, FLT_MAX / 2);
    shake(loop, 1, 5, 0);
    modal_loop_close(loop);
}

/* This filter's loop rings slowly as its gain rises, which correlates like too low a gain. */
static void automatic_gains_keep_a_filtered_loop_stable(void **state)
{
    (void)state;
    save_floats("f.fits", shape_1d(6), (float[]){0.01F, 0, 0, 1, -1.7F, 0.74F});
    struct modal_loop *loop = modal_loop_open(
        1, 2, "gain = 0.1; filter = \"f.fits\"; auto_gain = true; max_gain = 10;", NULL);
    for (size_t t = 0; t < 10000; t++) {
        loop->disturbance[0] = sin((double)t / 100);
        modal_loop_step(loop);
        assert_below(fabs(loop->residual[0]), 1);
    }
    assert_below(0.2, loop->gains[0]);
    modal_loop_close(loop);
}

/* By the Schur–Cohn test of the closed loop's polynomial. */
static bool is_stable(const struct loop_model *model, double gain)
{
    enum { SIZE = 16 };
    long double above[SIZE] = {0}, below[SIZE] = {1, -model->mult}, p[SIZE];
    size_t whole = (size_t)model->delay;
    above[whole] = gain * (1 - (model->delay - (double)whole));
    above[whole + 1] = gain * (model->delay - (double)whole);
    for (size_t s = 0; s < model->section_count; s++) {
        struct section k = model->sections[s];
        for (size_t i = SIZE; i-- > 0;) {
            above[i] = k.b0 * above[i] + (i > 0 ? k.b1 * above[i - 1] : 0) +
                       (i > 1 ? k.b2 * above[i - 2] : 0);
            below[i] += (i > 0 ? k.a1 * below[i - 1] : 0) + (i > 1 ? k.a2 * below[i - 2] : 0);
        }
    }
    for (size_t i = 0; i < SIZE; i++)
        p[i] = above[i] + below[i];
    for (size_t n = SIZE - 1; n > 0; n--) {
        long double reflection = p[n] / p[0], next[SIZE];
        if (fabsl(reflection) >= 1)
            return false;
        for (size_t i = 0; i < n; i++)
            next[i] = p[i] - reflection * p[n - i];
        memcpy(p, next, n * sizeof *p);
    }
    return true;
}

static void the_range_of_stable_gains_is_that_of_the_polynomial(void **state)
{
    (void)state;
    struct random random = {8};
    struct stability stability = {0};
    size_t stable = 0, trials = 1000;
    for (size_t trial = 0; trial < trials; trial++) {
        struct loop_model model = {.section_count = 1 + trial % 3,
                                   .mult = trial % 2 ? 1 : 0.9 + 0.1 * random_uniform(&random),
                                   .delay = 1 + (double)random_below(&random, 16) / 4};
        for (size_t s = 0; s < model.section_count; s++) {
            float k[6];
            random_section(&random, k);
            model.sections[s] = (struct section){1 + k[0], k[1], k[2], k[4] / 2, k[5] / 2};
        }
        if (trial % 5 == 0)
            model.sections[0] = (struct section){RESONATOR[0], RESONATOR[1], RESONATOR[2],
                                                 RESONATOR[4], RESONATOR[5]};
        double gain = pow(10, -2 * random_uniform(&random)), low, high;
        stability_analyse(&stability, &model);
        bool found = stability_range(&stability, gain, &low, &high);
        double middle = low > 0 ? sqrt(low * fmin(high, 100 * low)) : high / 2;
        assert_int_equal(found, is_stable(&model, middle));
        if (!found)
            continue;
        stable++;
        assert_true(is_stable(&model, 0.98 * high) && !is_stable(&model, 1.02 * high));
        assert_true(low == 0 || (is_stable(&model, 1.02 * low) && !is_stable(&model, 0.98 * low)));
    }
    assert_true(stable > trials / 4 && stable < 3 * trials / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(it_matches_float64),
        scratch_test(a_bad_filter_is_refused),
        scratch_test(changing_it_does_not_kick_the_mirror),
        scratch_test(nothing_builds_up_while_open_or_without_gain),
        scratch_test(it_does_not_wind_up_behind_a_limit_or_the_gate),
        scratch_test(a_state_that_overflows_does_not_jam_the_loop),
        scratch_test(automatic_gains_keep_a_filtered_loop_stable),
        cmocka_unit_test(the_range_of_stable_gains_is_that_of_the_polynomial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
