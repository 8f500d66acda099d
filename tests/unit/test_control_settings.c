/* The control stage as its settings make it. */
#include <math.h>

#include "tests/support/bare_pipeline.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"
#include "tests/support/whole_path.h"

enum { MODES = 3 };

static const char *const CACAO =
    "control = {loop_gain = 0.25; loop_mult = 0.5; loop_limit = 2;"
    "gain = \"optional:stream:g\"; mult = \"optional:stream:m\";"
    "limit = \"optional:stream:l\"; setpoint = \"optional:stream:z\";};";

static void expect_two_steps(const double *expected)
{
    struct pipeline *pipeline = bare_open(CACAO, shape_2d(MODES, 1));
    pipeline_signal(pipeline, EVENT_CLOSE);
    float y[MODES] = {1, -2, 100}, command[MODES];
    for (int i = 0; i < 2; i++)
        assert_int_equal(bare_frame(pipeline, y, ELEMENT_F32, "control", command), VERDICT_GOOD);
    assert_below(relative_error(command, expected, MODES), 1e-7);
    pipeline_free(pipeline);
}

static void cacaos_factors_multiply_its_scalars_and_are_neutral_while_absent(void **state)
{
    (void)state;
    expect_two_steps((double[]){-0.375, 0.75, -2});
    save_floats("stream:g", shape_2d(MODES, 1), (float[]){2, 1, 1});
    save_floats("stream:m", shape_2d(MODES, 1), (float[]){1, 1.5F, 1});
    save_floats("stream:l", shape_2d(MODES, 1), (float[]){1, 1, 3});
    save_floats("stream:z", shape_2d(MODES, 1), (float[]){0.5F, 0, 0});
    expect_two_steps((double[]){-0.375, 0.875, -6});
}

static void an_integrator_that_would_grow_is_refused(void **state)
{
    (void)state;
    struct shape frame = shape_2d(MODES, 1);
    assert_contains(bare_refusal("control = {mult = 1.01;};", frame, NULL), "the most is 1");
    assert_contains(bare_refusal("control = {loop_mult = 0.5; mult = [1, 2, 3];};", frame, NULL),
                    "is 1.5 for mode 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(cacaos_factors_multiply_its_scalars_and_are_neutral_while_absent),
        scratch_test(an_integrator_that_would_grow_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
