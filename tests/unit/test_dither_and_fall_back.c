/* control.dither and control.predictor_guard, in a loop that is really closed. */
#include <math.h>

#include "lib/control/integrator.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/modal_loop.h"

enum { MODES = 70 };

static struct integrator_view view_of(const struct modal_loop *loop)
{
    return integrator_view(pipeline_generation(loop->pipeline)->controller);
}

static double dither_of(const struct modal_loop *loop, size_t mode)
{
    return (double)loop->mirror[0][mode] - view_of(loop).command[mode];
}

static void the_dither_is_white_and_the_law_takes_it_for_a_disturbance(void **state)
{
    (void)state;
    enum { FRAMES = 2000 };
    struct modal_loop *loop =
        modal_loop_open(MODES, 2, "gain = 0.3; leak = 0; dither = 0.125;", "min = -9; max = 9;");
    double integral = 0, mean = 0, in_time = 0, across = 0, across_draws = 0, last = 0;
    for (size_t frame = 0; frame < FRAMES; frame++) {
        assert_int_equal(modal_loop_step(loop), VERDICT_GOOD);
        integral -= 0.3 * loop->residual[0];
        assert_below(fabs(view_of(loop).command[0] - integral), 1e-4);
        for (size_t i = 0; i < MODES; i++)
            assert_below(fabs(fabs(dither_of(loop, i)) - 0.125), 1e-6);
        double sign = 8 * dither_of(loop, 0);
        mean += sign;
        in_time += sign * last;
        across += sign * 8 * dither_of(loop, 1);
        across_draws += sign * 8 * dither_of(loop, 64);
        last = sign;
    }
    assert_below(fmax(fmax(fabs(mean), fabs(in_time)), fmax(fabs(across), fabs(across_draws))),
                 4 * sqrt(FRAMES));
    modal_loop_close(loop);
}

static void the_dither_keeps_to_the_limits_and_off_unused_modes(void **state)
{
    (void)state;
    const char *law = "gain = [0.3, 0.3, 0.0]; limit = 0.5; max_step = 0.125;";
    struct modal_loop *loop = modal_loop_open(3, 2, textf("%s dither = 0.4;", law), NULL);
    for (size_t frame = 0; frame < 400; frame++) {
        if (frame == 200)
            modal_loop_change(loop, law, NULL);
        loop->disturbance[0] = 0.45;
        modal_loop_step(loop);
        for (size_t i = 0; i < 2; i++) {
            assert_below(fabsf(loop->mirror[0][i]), 0.5);
            assert_below(fabsf(loop->mirror[0][i] - loop->mirror[1][i]), 0.125 + 1e-7);
        }
        assert_true(loop->mirror[0][2] == 0);
    }
    assert_true(pipeline_is_closed(loop->pipeline));
    assert_below(fabs(loop->residual[1]), 1e-6);
    modal_loop_close(loop);
}

static void a_gate_that_cuts_the_dither_winds_nothing_up(void **state)
{
    (void)state;
    struct modal_loop *loop =
        modal_loop_open(8, 2, "gain = 0.3; leak = 0; dither = 0.125;", "min = -1; max = 1;");
    for (size_t frame = 0; frame < 300; frame++) {
        loop->disturbance[0] = 1.05;
        modal_loop_step(loop);
        assert_below(fabsf(loop->mirror[0][0]), 1);
        assert_below(fabsf(view_of(loop).command[0]), 1.125 + 1e-5);
    }
    modal_loop_close(loop);
}

/* It extrapolates a line, and is unstable once the sensor's gain is above 1.25. */
static const char *predicting(const char *more)
{
    float taps[MODES][2];
    for (size_t i = 0; i < MODES; i++)
        taps[i][0] = 3, taps[i][1] = -2;
    save_floats("line.fits", shape_2d(2, MODES), taps[0]);
    return textf("gain = 0.3; leak = 0.001; predictor = \"line.fits\"; %s", more);
}

/* Returns the largest residual of mode 5. The turbulence has an amplitude of 1. */
static double run(struct modal_loop *loop, size_t *time, size_t frames)
{
    double worst = 0;
    for (size_t end = *time + frames; *time < end; ++*time) {
        struct random random = {*time * 1000003};
        for (size_t i = 0; i < MODES; i++) {
            loop->disturbance[i] = sin(0.002 * (double)*time + (double)i);
            loop->noise[i] = 0.001 * random_normal(&random);
        }
        modal_loop_step(loop);
        worst = fmax(worst, fabs(loop->residual[5]));
    }
    return worst;
}

static void an_unstable_predictor_gives_way_without_a_kick(void **state)
{
    (void)state;
    const char *control = predicting("predictor_guard = true;");
    struct modal_loop *loop = modal_loop_open(MODES, 2, control, NULL);
    size_t time = 0;
    run(loop, &time, 5000);
    assert_false(view_of(loop).fallen_back);
    loop->sensor_gain[5] = 1.3;
    double worst = 0;
    while (!view_of(loop).fallen_back && time < 5200)
        worst = fmax(worst, run(loop, &time, 1));
    assert_true(view_of(loop).fallen_back);
    double before = loop->mirror[0][6];
    run(loop, &time, 1);
    assert_below(fabs(loop->mirror[0][6] - before), 0.01);
    assert_below(fmax(worst, run(loop, &time, 100)), 0.5);
    assert_below(run(loop, &time, 500), 0.02);
    assert_true(pipeline_is_closed(loop->pipeline));

    modal_loop_change(loop, predicting("predictor_guard = true; loop_gain = 0.9;"), NULL);
    assert_true(view_of(loop).fallen_back);
    loop->sensor_gain[5] = 1;
    modal_loop_change(loop, predicting("predictor_guard = true; predictor_mix = 0.9;"), NULL);
    run(loop, &time, 500);
    assert_false(view_of(loop).fallen_back);
    modal_loop_close(loop);
}

static void without_the_guard_that_predictor_opens_the_loop(void **state)
{
    (void)state;
    struct modal_loop *loop = modal_loop_open(MODES, 2, predicting(""), NULL);
    size_t time = 0;
    run(loop, &time, 1000);
    loop->sensor_gain[5] = 1.3;
    assert_true(pipeline_is_closed(loop->pipeline));
    run(loop, &time, 500);
    assert_false(pipeline_is_closed(loop->pipeline));
    modal_loop_close(loop);
}

static void a_saved_state_gives_the_same_bits_through_a_fall_back(void **state)
{
    (void)state;
    const char *control = predicting("predictor_guard = true; dither = 0.001;");
    const char *project = "min = -1; max = 1;";
    struct modal_loop *loops[2];
    for (size_t restores = 0; restores < 2; restores++) {
        struct modal_loop *loop = loops[restores] = modal_loop_open(MODES, 2, control, project);
        for (size_t time = 0; time < 500;) {
            loop->sensor_gain[5] = time < 300 ? 1 : 1.4;
            run(loop, &time, 13);
            if (restores)
                modal_loop_restore(loop, control, project);
        }
        assert_true(view_of(loop).fallen_back);
    }
    assert_memory_equal(loops[0]->mirror, loops[1]->mirror, sizeof loops[0]->mirror);
    modal_loop_close(loops[0]);
    modal_loop_close(loops[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_dither_is_white_and_the_law_takes_it_for_a_disturbance),
        scratch_test(the_dither_keeps_to_the_limits_and_off_unused_modes),
        scratch_test(a_gate_that_cuts_the_dither_winds_nothing_up),
        scratch_test(an_unstable_predictor_gives_way_without_a_kick),
        scratch_test(without_the_guard_that_predictor_opens_the_loop),
        scratch_test(a_saved_state_gives_the_same_bits_through_a_fall_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
