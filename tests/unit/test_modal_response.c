/*
 * With the right modal response, a loop whose modes are coupled must act as a plain loop whose
 * sensor reports each mode alone. Every other feature of the control law is tested by that.
 */
#include <math.h>

#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/modal_loop.h"

enum { MODES = 12, FRAMES = 600, BAD_FRAME = 150, RESTORED = 300, ZEROED = 450, CLOSED = 500 };

static const double DELAY = 2.3, SENSOR_GAIN = 0.6;
static float response[MODES][MODES];

static void make_response(struct random *random)
{
    for (size_t row = 0; row < MODES; row++) {
        random_fill(random, response[row], MODES);
        for (size_t column = 0; column < MODES; column++)
            response[row][column] = 0.15F * response[row][column] + (row == column ? 0.5F : 0);
    }
    save_floats("g.fits", shape_2d(MODES, MODES), (const float *)response);
}

/* A modal_loop's sensor sees the command itself, so this adds what G makes of that. */
static void couple_modes(struct modal_loop *loop)
{
    size_t whole = (size_t)DELAY;
    double fraction = DELAY - (double)whole;
    for (size_t column = 0; column < MODES; column++) {
        double seen = (1 - fraction) * loop->mirror[whole - 1][column] +
                      fraction * loop->mirror[whole][column];
        for (size_t row = 0; row < MODES; row++)
            loop->disturbance[row] += ((double)response[row][column] - (row == column)) * seen;
        loop->sensor_gain[column] = SENSOR_GAIN;
    }
}

static void steer(struct modal_loop *loop, size_t frame)
{
    if (frame == BAD_FRAME)
        loop->noise[0] = NAN;
    if (frame == ZEROED)
        pipeline_signal(loop->pipeline, EVENT_ZERO);
    if (frame == CLOSED) {
        assert_true(!pipeline_is_zeroing(loop->pipeline) && pipeline_resume(loop->pipeline));
        pipeline_signal(loop->pipeline, EVENT_CLOSE);
    }
}

static void expect_as_uncoupled(const char *control, const char *project)
{
    struct random random = {3};
    make_response(&random);
    const char *keys =
        textf("%s modal_response = \"g.fits\"; sensor_gain = %g;", control, SENSOR_GAIN);
    struct modal_loop *plain = modal_loop_open(MODES, DELAY, control, project),
                      *coupled = modal_loop_open(MODES, DELAY, keys, project);
    double turbulence[MODES] = {0}, error = 0, norm = 0;
    for (size_t frame = 0; frame < FRAMES; frame++) {
        for (size_t i = 0; i < MODES; i++)
            plain->disturbance[i] = coupled->disturbance[i] = turbulence[i] =
                0.98 * turbulence[i] + 0.02 * random_normal(&random);
        couple_modes(coupled);
        steer(plain, frame);
        steer(coupled, frame);
        if (frame == RESTORED)
            modal_loop_restore(coupled, keys, project);
        assert_int_equal(modal_loop_step(coupled), modal_loop_step(plain));
        for (size_t i = 0; i < MODES; i++) {
            error += pow(coupled->mirror[0][i] - plain->mirror[0][i], 2);
            norm += pow(plain->mirror[0][i], 2);
        }
    }
    assert_true(pipeline_is_closed(coupled->pipeline));
    assert_below(sqrt(error / norm), 1e-5);
    modal_loop_close(plain);
    modal_loop_close(coupled);
}

static void behind_a_gate_that_cuts(void **state)
{
    (void)state;
    expect_as_uncoupled("gain = 0.4; setpoint = 0.01;",
                        "min = -0.15; max = 0.15; max_step = 0.02;");
}

static void with_automatic_gains(void **state)
{
    (void)state;
    expect_as_uncoupled("gain = 0.1; auto_gain = true;", NULL);
}

static void with_a_filter(void **state)
{
    (void)state;
    save_floats("sos.fits", shape_2d(6, 1), (float[]){0.9F, -0.3F, 0.1F, 1, -0.4F, 0.1F});
    expect_as_uncoupled("gain = 0.3; filter = \"sos.fits\"; limit = 0.2;", NULL);
}

static void with_a_predictor(void **state)
{
    (void)state;
    float filter[MODES][2 * MODES] = {0};
    for (size_t i = 0; i < MODES; i++) {
        filter[i][i] = 0.8F;
        filter[i][MODES + (i + 1) % MODES] = 0.1F;
    }
    save_floats("p.fits", shape_2d(2 * MODES, MODES), (const float *)filter);
    expect_as_uncoupled("gain = 0.3; predictor = \"p.fits\"; predictor_mix = 0.7; setpoint = 0.01;",
                        "min = -0.15; max = 0.15;");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(behind_a_gate_that_cuts),
        scratch_test(with_automatic_gains),
        scratch_test(with_a_filter),
        scratch_test(with_a_predictor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
