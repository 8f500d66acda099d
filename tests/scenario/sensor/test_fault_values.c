/* Frames that must not reach the mirror, or stay in the loop's memory. */
#include <float.h>
#include <math.h>

#include "base/memory.h"
#include "lib/io/array.h"
#include "tests/support/fault_loop.h"

static const char *const outputs[] = {"modes",     "command",   "dm",         "open_loop",
                                      "modes_ave", "modes_rms", "modes_trace"};

/* A closed loop with all that can remember a frame. */
static struct fault_loop loop_with_memory(const char *calibrate)
{
    float filter[2 * FAULT_MODES * FAULT_MODES] = {0};
    for (size_t mode = 0; mode < FAULT_MODES; mode++) {
        filter[mode * 2 * FAULT_MODES + mode] = 2;
        filter[mode * 2 * FAULT_MODES + FAULT_MODES + mode] = -1.5F;
    }
    save_floats("filter.fits", shape_2d(2 * FAULT_MODES, FAULT_MODES), filter);
    return fault_loop_closed((struct fault_extras){
        .control = "delay = 1.5; open_loop_output = \"open_loop\"; predictor = \"filter.fits\"; "
                   "predictor_mix = 0.1;",
        .groups = textf("statistics = { averages = true; trace = 4; }; %s", calibrate)});
}

/*
 * Requires every value of every output to be normal or zero. Returns a sum that tells them apart.
 */
static uint64_t inspect_outputs(void)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        struct array values;
        struct error err;
        assert_ok(array_load(&values, textf("stream:%s", outputs[i]), NULL, ELEMENT_F32, &err) == 0,
                  err);
        for (size_t at = 0; at < values.count; at++)
            if (!isnormal(values.f32[at]) && fpclassify(values.f32[at]) != FP_ZERO)
                fail_because("%s holds %g", outputs[i], values.f32[at]);
        sum += array_checksum(&values) + values.stream_count;
        array_free(&values);
    }
    return sum;
}

static void expect_rejected(struct fault_loop *loop, const float *frame)
{
    uint64_t before = inspect_outputs(), rejected = daemon_status(loop->daemon).rejected;
    feed(loop->daemon, &loop->camera, frame);
    assert_int_equal(daemon_status(loop->daemon).rejected, rejected + 1);
    assert_true(inspect_outputs() == before);
}

static void expect_accepted(struct fault_loop *loop, const float *frame)
{
    uint64_t before = port_count(&loop->mirror);
    feed(loop->daemon, &loop->camera, frame);
    assert_int_equal(port_count(&loop->mirror), before + 1);
    inspect_outputs();
}

static void non_finite_pixel_is_rejected_and_leaves_no_trace(void **state)
{
    (void)state;
    struct fault_loop loop = loop_with_memory("");
    const float bad[] = {NAN, INFINITY, -INFINITY};
    for (size_t pixel = 0; pixel < FAULT_PIXELS; pixel++) {
        float frame[FAULT_PIXELS];
        memcpy(frame, good_frame, sizeof frame);
        frame[pixel] = bad[pixel % COUNT_OF(bad)];
        expect_rejected(&loop, frame);
        expect_accepted(&loop, good_frame);
    }
    expect_driving(&loop, true);
    daemon_stop(loop.daemon);
}

static void non_finite_pixel_outside_the_mask_is_harmless(void **state)
{
    (void)state;
    save_floats("mask.fits", shape_2d(3, 2), (float[]){1, 0, 1, 1, 0, 1});
    struct fault_loop loop =
        loop_with_memory("calibrate = { mask = \"mask.fits\"; normalize = true; };");
    float clean[FAULT_MODES];
    memcpy(clean, port_await(&loop.modes, 1), sizeof clean);
    expect_accepted(&loop, (float[]){1, NAN, 3, 5, INFINITY, 13});
    assert_memory_equal(port_await(&loop.modes, 2), clean, sizeof clean);
    expect_rejected(&loop, (float[]){1, 2, NAN, 5, 8, 13});
    daemon_stop(loop.daemon);
}

static void frame_without_light_is_rejected(void **state)
{
    (void)state;
    struct fault_loop loop = loop_with_memory("calibrate = { normalize = true; };");
    expect_rejected(&loop, (float[FAULT_PIXELS]){0});
    expect_rejected(&loop, (float[FAULT_PIXELS]){4, -4});
    expect_rejected(&loop, (float[FAULT_PIXELS]){1, -4});
    expect_rejected(&loop, (float[FAULT_PIXELS]){FLT_TRUE_MIN});
    await_log(loop.daemon, "no light");
    expect_accepted(&loop, good_frame);
    daemon_stop(loop.daemon);
}

/* Each size overflows somewhere else: the product, the command, the prediction, the variance. */
static void overflow_is_neither_published_nor_kept(void **state)
{
    (void)state;
    struct fault_loop loop = loop_with_memory("");
    daemon_set(loop.daemon, "control.runaway_guard", "false");
    expect_rejected(&loop, (float[FAULT_PIXELS]){FLT_MAX, FLT_MAX});
    const float sizes[] = {1e25F, 1e37F, -1.6e38F, 1.6e38F, 1.6e38F, -1.6e38F};
    for (int high_gain = 0; high_gain < 2; high_gain++) {
        /* So high a gain is stable only with so weak a sensor. */
        daemon_set(loop.daemon, "control.sensor_gain", high_gain ? "0.001" : "1");
        daemon_set(loop.daemon, "control.loop_gain", high_gain ? "1000" : "1");
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            feed(loop.daemon, &loop.camera, (float[FAULT_PIXELS]){sizes[i]});
            inspect_outputs();
        }
    }
    daemon_set(loop.daemon, "control.loop_gain", "1");
    daemon_set(loop.daemon, "control.sensor_gain", "1");
    /* The leak alone must bring it back. */
    for (int i = 0; i < 400; i++)
        exchange(&loop.camera, good_frame, &loop.modes);
    expect_driving(&loop, true);
    inspect_outputs();
    daemon_stop(loop.daemon);
}

/* They are slow only where they are not flushed to zero, which is what can be seen from outside. */
static void denormals_are_flushed(void **state)
{
    (void)state;
    struct fault_loop loop = loop_with_memory("");
    /* Unflushed, these would add up to a normal number. */
    const float tiny = FLT_MIN / 2, frame[FAULT_PIXELS] = {tiny, tiny, tiny, tiny, tiny, tiny};
    for (int i = 0; i < 300; i++) {
        assert_true(exchange(&loop.camera, frame, &loop.modes)[0] == 0);
        if (i % 5 == 0)
            inspect_outputs();
    }
    assert_true(port_await(&loop.command, 300)[0] == 0);
    daemon_stop(loop.daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(non_finite_pixel_is_rejected_and_leaves_no_trace),
        scratch_test(non_finite_pixel_outside_the_mask_is_harmless),
        scratch_test(frame_without_light_is_rejected),
        scratch_test(overflow_is_neither_published_nor_kept),
        scratch_test(denormals_are_flushed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
