/* What the controller learns of the gate's cuts, and that the predictor obeys the operator. */
#include <math.h>

#include "base/memory.h"
#include "tests/support/observed_loop.h"

static struct observed_loop loop;
static struct mirror_observer *const mirror = &loop.mirror;

static void play(size_t frames)
{
    observed_loop_play(&loop, FRAME_GOOD, frames);
}

static void save_predictor(void)
{
    float filter[OBSERVED_MODES][12] = {0};
    for (size_t mode = 0; mode < OBSERVED_MODES; mode++) {
        filter[mode][0] = 1.25F;
        filter[mode][1] = -0.5F;
        filter[mode][11] = 0.25F;
    }
    save_floats("predictor.fits", shape_3d(1, 12, OBSERVED_MODES), filter[0]);
}

/* Each is set on top of the defaults. */
static const char *const variants[][6] = {
    {NULL},
    {"control.leak", "0"},
    {"control.limit", "100"},
    {"control.gain", "0.05"},
    {"control.gain[12:]", "0"},
    {"control.limit[12:]", "0"},
    {"control.max_step", "0.2"},
    {"project.max_step", "0.2"},
    {"project.max_difference", "0.8"},
    {"control.predictor", "predictor.fits"},
    {"control.predictor", "predictor.fits", "control.predictor_mix", "0.5"},
    {"control.predictor", "predictor.fits", "control.gain[12:]", "0"},
};

static void start_variant(size_t index)
{
    daemon_do(loop.daemon, STEER_RELOAD);
    daemon_set(loop.daemon, "control.saturation_frames", "100000");
    daemon_set(loop.daemon, "control.runaway_guard", "false");
    for (const char *const *change = variants[index]; change[0]; change += 2)
        daemon_set(loop.daemon, change[0], change[1]);
    loop.doing = textf("variant %zu", index);
    observed_loop_disturb(&loop, 0);
    daemon_do(loop.daemon, STEER_ZERO);
    play(20);
}

static void expect_off_the_limit(void)
{
    play(9);
    uint64_t before = mirror->counts.at_range;
    play(30);
    if (mirror->counts.at_range > before)
        observed_loop_fail(&loop, "the mirror is still at its limit");
}

static void the_mirror_leaves_its_limit_within_10_frames(void **state)
{
    (void)state;
    save_predictor();
    observed_loop_closed(&loop, NULL);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        start_variant(i);
        observed_loop_disturb(&loop, 2);
        uint64_t before = mirror->counts.at_range;
        play(400);
        assert_true(mirror->counts.at_range > before + 300);
        observed_loop_disturb(&loop, 0);
        expect_off_the_limit();
    }
    daemon_stop(loop.daemon);
}

static void also_after_one_wild_pixel(void **state)
{
    (void)state;
    save_predictor();
    observed_loop_closed(&loop, NULL);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        start_variant(i);
        for (int pixel = 0; pixel < 4; pixel++) {
            observed_loop_play(&loop, FRAME_WILD, 1);
            expect_off_the_limit();
        }
    }
    assert_true(mirror->counts.at_range > 0);
    daemon_stop(loop.daemon);
}

static void clipped_actuators_do_not_stop_the_others(void **state)
{
    (void)state;
    observed_loop_closed(&loop, "control.leak", "0");
    observed_loop_disturb(&loop, 0.5F);
    play(100);
    memcpy(mirror->aim, mirror->held, sizeof mirror->aim);
    daemon_set(loop.daemon, "project.min[6:8]", "-0.1");
    daemon_set(loop.daemon, "project.min[12]", "-0.1");
    mirror->aim[6] = mirror->aim[7] = mirror->aim[12] = -0.1F;
    daemon_do(loop.daemon, STEER_ZERO);
    play(300);
    assert_below(observer_distance(mirror), 0.01);
    await_status(loop.daemon, status.clipped == 3 && status.frames == 410);
    assert_true(daemon_status(loop.daemon).closed);
    daemon_stop(loop.daemon);
}

/* Too many modes for the daemon to invert. Mode k moves actuator k by 1, and the next a little. */
enum { MANY = 1100 };
static const float OVERLAP = 0.4F;

static void save_many_modes(float inverse_scale)
{
    float(*shapes)[MANY] = must_alloc(MANY, sizeof *shapes);
    float(*inverse)[MANY] = must_alloc(MANY, sizeof *inverse);
    for (size_t mode = 0; mode < MANY; mode++) {
        shapes[mode][mode] = 1;
        if (mode + 1 < MANY)
            shapes[mode][mode + 1] = OVERLAP;
        for (size_t back = 0; back <= mode && back < 40; back++)
            inverse[mode][mode - back] = inverse_scale * powf(-OVERLAP, (float)back);
    }
    save_floats("shapes.fits", shape_2d(MANY, MANY), shapes[0]);
    save_floats("inverse.fits", shape_2d(MANY, MANY), inverse[0]);
    free(shapes);
    free(inverse);
}

/*
 * Every hundredth actuator is asked for 3, and the rest for 0.5. Returns the error of those that
 * are more than `near` places from a clipped one.
 */
static double correct_many(struct port *camera, const struct port *output, int near)
{
    const float *held = stream_pixels(output->stream);
    float modes[MANY], rest[MANY];
    double wanted[MANY];
    for (int frame = 0; frame < 100; frame++) {
        for (size_t i = 0; i < MANY; i++)
            modes[i] = held[i] - (i % 100 == 50 ? 3 : 0.5F) - (i ? OVERLAP * modes[i - 1] : 0);
        exchange(camera, modes, output);
    }
    for (int i = 0; i < MANY; i++) {
        bool counts = abs(i % 100 - 50) > near;
        rest[i] = counts ? held[i] : 0;
        wanted[i] = counts ? 0.5 : 0;
    }
    return relative_error(rest, wanted, MANY);
}

static void a_large_mirror_learns_through_the_transpose_or_a_given_inverse(void **state)
{
    (void)state;
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(MANY));
    save_many_modes(1);
    struct daemon daemon = daemon_start(
        "ao", "input = {stream = \"wfs\"; timeout = 600;}; control = {gain = 0.4; leak = 0;};"
              "project = {modes = \"shapes.fits\"; min = -1; max = 1; devices = [\"cpu\"];"
              "           layout = \"slice-per-input\";"
              "           output = \"dm\";};");
    await_log(daemon, "make project.inverse");
    struct port output = port_open("dm");
    daemon_do(daemon, STEER_CLOSE);
    assert_below(correct_many(&camera, &output, 1), 1e-4);
    daemon_set(daemon, "project.inverse", "inverse.fits");
    assert_below(correct_many(&camera, &output, 0), 1e-5);

    save_many_modes(-1);
    assert_contains(daemon_refusal(daemon, STEER_SET, "project.inverse", "inverse.fits"),
                    "not an inverse");
    daemon_stop(daemon);
}

static void the_pseudo_open_loop_uses_what_reached_the_mirror(void **state)
{
    (void)state;
    save_predictor();
    observed_loop_closed(&loop, NULL);
    struct port open_loop = port_open("open_loop");
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        start_variant(i);
        double truth[OBSERVED_MODES] = {[1] = 2, [2] = -3, [6] = 2, [7] = 0.3};
        for (size_t mode = 0; mode < OBSERVED_MODES; mode++)
            loop.disturbance[mode] = (float)truth[mode];
        for (int frame = 0; frame < 50; frame++) {
            play(1);
            struct stream_mark mark;
            await(stream_read_begin(open_loop.stream, &mark) &&
                  mark.origin_count == port_count(&loop.camera));
            const float *values = stream_pixels(open_loop.stream);
            if (relative_error(values, truth, OBSERVED_MODES) > 0.01)
                observed_loop_fail(&loop, "the pseudo-open loop is not the disturbance");
        }
    }
    daemon_stop(loop.daemon);
}

static void lasting_clipping_opens_the_loop(void **state)
{
    (void)state;
    observed_loop_closed(&loop, NULL);
    /* With few modes in use, few actuators are, and they are the whole that is counted. */
    const char *const changes[][2] = {
        {"control.gain", "0.4"}, {"control.gain[2:]", "0"}, {"control.limit[2:]", "0"}};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        observed_loop_permit(&loop, MAY_DRIVE);
        daemon_do(loop.daemon, STEER_RELOAD);
        daemon_set(loop.daemon, changes[i][0], changes[i][1]);
        daemon_do(loop.daemon, STEER_ZERO);
        daemon_set(loop.daemon, "control.on_fault", "hold");
        daemon_set(loop.daemon, "control.runaway_guard", "false");
        daemon_do(loop.daemon, STEER_CLOSE);
        observed_loop_look(&loop);
        uint64_t before = mirror->seen;
        observed_loop_disturb(&loop, 3);
        observed_loop_await_opening(&loop, FRAME_GOOD, "saturation");
        assert_in_range(mirror->seen - before, 100, 102);
    }
    daemon_stop(loop.daemon);
}

static void clipped_counts_only_what_was_cut(void **state)
{
    (void)state;
    observed_loop_closed(&loop, "project.min", "0", "project.max_step", "0.01", "control.gain", "0",
                         "control.gain[0]", "0.4");
    loop.disturbance[0] = -0.5F;
    play(5);
    await_status(loop.daemon, status.frames == 15);
    assert_int_equal(daemon_status(loop.daemon).clipped, 0);
    loop.disturbance[0] = 0.5F;
    play(30);
    await_status(loop.daemon, status.frames == 45);
    assert_int_equal(daemon_status(loop.daemon).clipped, 2);
    daemon_stop(loop.daemon);
}

static void the_predictor_obeys_gains_and_the_setpoint(void **state)
{
    (void)state;
    save_predictor();
    observed_loop_closed(&loop, "control.predictor", "predictor.fits", "control.loop_gain", "0");
    observed_loop_disturb(&loop, 0.3F);
    play(30);
    assert_true(mirror->seen == 30 && observer_distance(mirror) == 0);

    daemon_set(loop.daemon, "control.gain[2:]", "0");
    daemon_set(loop.daemon, "control.loop_gain", "1");
    daemon_set(loop.daemon, "control.setpoint", "0.1");
    play(30);
    const float *seen = stream_pixels(loop.modes.stream);
    assert_below(fabs(seen[0] - 0.1) + fabs(seen[1] - 0.1), 0.02);
    for (size_t i = 4; i < OBSERVED_ACTUATORS; i++)
        assert_true(mirror->held[i] == 0);

    /* A mode that is switched off leaks away from where it was. */
    mirror->limits.step = 0.01;
    daemon_set(loop.daemon, "control.loop_gain", "0");
    play(500);
    assert_below(observer_distance(mirror), 0.003);
    daemon_stop(loop.daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_mirror_leaves_its_limit_within_10_frames),
        scratch_test(also_after_one_wild_pixel),
        scratch_test(clipped_actuators_do_not_stop_the_others),
        scratch_test(a_large_mirror_learns_through_the_transpose_or_a_given_inverse),
        scratch_test(the_pseudo_open_loop_uses_what_reached_the_mirror),
        scratch_test(lasting_clipping_opens_the_loop),
        scratch_test(clipped_counts_only_what_was_cut),
        scratch_test(the_predictor_obeys_gains_and_the_setpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
