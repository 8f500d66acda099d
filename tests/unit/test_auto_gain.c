/* Automatic gains in a closed loop. The figures that it prints are those of docs/accuracy.md. */
#include <math.h>

#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/each_isa.h"
#include "tests/support/modal_loop.h"

/* Each case comes five times, with other random numbers. */
enum { CASES = 18, MODES = 5 * CASES, SETTLING = 5000, FRAMES = 15000, LONGEST = 35000 };

static const char *const ADAPTING = "gain = 0.1; leak = 0.001; auto_gain = true; max_gain = 10;";
static const double POLES[] = {0.9, 0.97, 0.99}, NOISES[] = {0.01, 0.1, 1}, SENSORS[] = {0.3, 1};

/* For each mode: turbulence with two poles, and white noise. Both have an rms of 1. */
static float turbulence[MODES][LONGEST], white[MODES][LONGEST];

static double noise_of(size_t mode)
{
    return NOISES[mode / 2 % 3];
}

static int make_series(void **state)
{
    (void)state;
    struct random random = {17};
    for (size_t mode = 0; mode < MODES; mode++) {
        double a = POLES[mode / 6 % 3], first = 0, second = 0;
        double rms = sqrt((1 + a * a) / pow(1 - a * a, 3));
        for (int t = -1000; t < LONGEST; t++) {
            first = a * first + random_normal(&random);
            second = a * second + first;
            if (t < 0)
                continue;
            turbulence[mode][t] = (float)(second / rms);
            white[mode][t] = (float)random_normal(&random);
        }
    }
    return 0;
}

static struct modal_loop *open_cases(size_t modes, double delay, const char *control)
{
    struct modal_loop *loop = modal_loop_open(modes, delay, control, NULL);
    for (size_t mode = 0; mode < modes; mode++)
        loop->sensor_gain[mode] = SENSORS[mode % 2];
    return loop;
}

static void load_frame(struct modal_loop *loop, size_t t, double noise_factor)
{
    for (size_t mode = 0; mode < loop->modes; mode++) {
        loop->disturbance[mode] += turbulence[mode][t];
        loop->noise[mode] += noise_factor * noise_of(mode) * white[mode][t];
    }
}

struct residuals {
    double rms[MODES], peak;
};

static struct residuals run(struct modal_loop *loop, size_t first, size_t end, double noise_factor)
{
    struct residuals found = {0};
    for (size_t t = first; t < end; t++) {
        load_frame(loop, t, noise_factor);
        assert_int_equal(modal_loop_step(loop), VERDICT_GOOD);
        for (size_t mode = 0; mode < loop->modes; mode++) {
            found.rms[mode] += pow(loop->residual[mode], 2) / (double)(end - first);
            found.peak = fmax(found.peak, fabs(loop->residual[mode]));
        }
    }
    for (size_t mode = 0; mode < loop->modes; mode++)
        found.rms[mode] = sqrt(found.rms[mode]);
    return found;
}

/* In float64, on the same numbers, over the last FRAMES − SETTLING frames before `end`. */
static double rms_at_fixed_gain(const struct modal_loop *loop, size_t mode, size_t end, double gain)
{
    size_t whole = (size_t)loop->delay, first = end - (FRAMES - SETTLING);
    double fraction = loop->delay - (double)whole, c[8] = {0}, sum = 0;
    for (size_t t = first - 2000; t < end; t++) {
        double residual = turbulence[mode][t] + (1 - fraction) * c[(t - whole) % 8] +
                          fraction * c[(t - whole - 1) % 8];
        if (fabs(residual) > 1e6)
            return 1e6 * gain;
        double y = loop->sensor_gain[mode] * residual + noise_of(mode) * white[mode][t];
        c[t % 8] = 0.999 * c[(t - 1) % 8] - gain * y;
        sum += t >= first ? residual * residual : 0;
    }
    return sqrt(sum / (double)(end - first));
}

/* By golden section over the gain's logarithm, to 1%. */
static double rms_at_best_gain(const struct modal_loop *loop, size_t mode, size_t end)
{
    double far = log(0.005), other = log(10), best = far + 0.382 * (other - far);
    double least = rms_at_fixed_gain(loop, mode, end, exp(best));
    while (fabs(other - far) > 0.01) {
        double trial = best + 0.382 * (other - best);
        double rms = rms_at_fixed_gain(loop, mode, end, exp(trial));
        if (rms < least)
            far = best, best = trial, least = rms;
        else
            other = far, far = trial;
    }
    return least;
}

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Runs the frames before `end`, and bounds the ratios of their rms to the best fixed gain's. */
static void compare_with_best(struct modal_loop *loop, size_t end, const char *title, double worst)
{
    struct residuals found = run(loop, end - (FRAMES - SETTLING), end, 1);
    for (size_t mode = 0; mode < loop->modes; mode++)
        found.rms[mode] /= rms_at_best_gain(loop, mode, end);
    qsort(found.rms, loop->modes, sizeof *found.rms, by_size);
    double median = found.rms[MODES / 2], ninth_decile = found.rms[MODES * 9 / 10];
    print_message("%s, delay %g: median %.3f, 90%% %.3f, worst %.3f\n", title, loop->delay, median,
                  ninth_decile, found.rms[MODES - 1]);
    assert_below(fabs(median - 1), 0.03);
    assert_below(ninth_decile, 1.1);
    assert_below(found.rms[MODES - 1], worst);
}

static void they_come_within_a_tenth_of_the_best_fixed_gains(void **state)
{
    (void)state;
    const double delays[] = {1, 1.25, 1.5, 2, 2.5, 3, 3.5, 4};
    for (size_t i = 0; i < sizeof delays / sizeof *delays; i++) {
        struct modal_loop *loop = open_cases(MODES, delays[i], ADAPTING);
        run(loop, 0, SETTLING, 1);
        compare_with_best(loop, FRAMES, "steady", 1.1);
        modal_loop_close(loop);
    }
}

/* Where read noise rules, a tenth of the flux gives ten times the noise. */
static void they_follow_a_tenfold_change_of_flux(void **state)
{
    (void)state;
    for (int delay = 1; delay <= 4; delay++) {
        for (int drop = 0; drop <= 1; drop++) {
            struct modal_loop *loop = open_cases(MODES, delay, ADAPTING);
            run(loop, 0, 10000, drop ? 0.1 : 10);
            run(loop, 10000, 15000, 1);
            compare_with_best(loop, 25000, drop ? "drop" : "rise", 1.3);
            if (drop)
                compare_with_best(loop, LONGEST, "drop, later", 1.2);
            modal_loop_close(loop);
        }
    }
}

/* Many of the gains are then far past the limit of stability, and nothing limits the mirror. */
static void they_back_off_when_the_sensors_gain_triples(void **state)
{
    (void)state;
    for (int delay = 1; delay <= 4; delay++) {
        struct modal_loop *loop = open_cases(MODES, delay, ADAPTING);
        run(loop, 0, SETTLING, 1);
        for (size_t mode = 0; mode < MODES; mode++)
            loop->sensor_gain[mode] *= 3;
        double peak = run(loop, SETTLING, 2 * (size_t)SETTLING, 1).peak;
        print_message("delay %d: peak %.1f\n", delay, peak);
        assert_below(peak, 20);
        modal_loop_close(loop);
    }
}

/* Lines that the correlation at one lag takes for too much gain, or too little. */
static void a_vibration_does_not_lead_them_far_from_the_best(void **state)
{
    (void)state;
    enum { LINES = 4, AIR = 12 }; /* a mode with slow turbulence and little noise */
    const double cycles[LINES] = {0.15, 0.2, 0.25, 0.3};
    static float calm[LONGEST];
    memcpy(calm, turbulence[AIR], sizeof calm);
    for (size_t line = 0; line < LINES; line++) {
        for (size_t t = 0; t < FRAMES; t++)
            turbulence[AIR][t] = calm[t] + (float)(0.3 * sin(2 * M_PI * cycles[line] * (double)t));
        struct modal_loop *loop = modal_loop_open(AIR + 1, 2, ADAPTING, NULL);
        run(loop, 0, SETTLING, 1);
        double ratio =
            run(loop, SETTLING, FRAMES, 1).rms[AIR] / rms_at_best_gain(loop, AIR, FRAMES);
        print_message("line at %g of the rate: %.3f\n", cycles[line], ratio);
        assert_below(ratio, 1.1);
        modal_loop_close(loop);
    }
    memcpy(turbulence[AIR], calm, sizeof calm);
}

/* They are told too short a delay, so the correlation goes on asking for more gain. */
static void they_back_off_when_the_delay_is_set_too_low(void **state)
{
    (void)state;
    const double delays[][2] = {{1, 2}, {1, 3}, {2, 4}, {1.5, 5}}; /* told, and true */
    for (size_t i = 0; i < sizeof delays / sizeof *delays; i++) {
        struct modal_loop *loop = open_cases(CASES, delays[i][0], ADAPTING);
        loop->delay = delays[i][1];
        double peak = run(loop, 0, LONGEST - (FRAMES - SETTLING), 1).peak, worst = 0;
        struct residuals found = run(loop, LONGEST - (FRAMES - SETTLING), LONGEST, 1);
        for (size_t mode = 0; mode < CASES; mode++)
            worst = fmax(worst, found.rms[mode] / rms_at_best_gain(loop, mode, LONGEST));
        print_message("delay %g taken for %g: peak %.1f, worst %.2f\n", delays[i][1], delays[i][0],
                      fmax(peak, found.peak), worst);
        assert_below(fmax(peak, found.peak), 300);
        assert_below(worst, 12);
        modal_loop_close(loop);
    }
}

static void a_wild_frame_or_rejected_ones_do_not_mislead_them(void **state)
{
    (void)state;
    struct modal_loop *calm = open_cases(CASES, 2, ADAPTING),
                      *wild = open_cases(CASES, 2, ADAPTING);
    run(calm, 0, SETTLING, 1);
    run(wild, 0, SETTLING, 1);
    for (size_t mode = 0; mode < CASES; mode++)
        wild->noise[mode] = mode % 4 < 2 ? 30 * noise_of(mode) : 1e6;
    for (size_t t = SETTLING; t < FRAMES; t++) {
        run(calm, t, t + 1, 1);
        wild->noise[0] += t % 20 == 19 ? NAN : 0;
        load_frame(wild, t, 1);
        modal_loop_step(wild);
        for (size_t mode = 0; mode < CASES; mode++)
            assert_below(fabs(log((double)wild->gains[mode] / calm->gains[mode])), log(2));
    }
    modal_loop_close(calm);
    modal_loop_close(wild);
}

/* No error at all; a step with no noise; and lines that are correlated or opposed at their lag. */
static void they_stay_sane_without_turbulence(void **state)
{
    (void)state;
    struct modal_loop *loop = modal_loop_open(6, 2, ADAPTING, NULL);
    for (size_t t = 0; t < LONGEST; t++) {
        loop->disturbance[1] = 1;
        loop->disturbance[2] = sin(2 * M_PI * 0.05 * (double)t);
        loop->disturbance[3] = sin(2 * M_PI * (double)t / 6);
        loop->disturbance[4] = sin(2 * M_PI * (double)t / 3);
        loop->noise[5] = white[0][t];
        assert_int_equal(modal_loop_step(loop), VERDICT_GOOD);
        for (size_t mode = 0; mode < 6; mode++)
            assert_below(fabs(loop->residual[mode]), mode == 1 && t > 100 ? 0.1 : 10);
    }
    assert_true(loop->gains[0] == 0.1F);
    assert_below(loop->gains[5], 0.04);
    assert_below(0.0099, loop->gains[3]);
    modal_loop_close(loop);
}

static void expect_frozen(struct modal_loop *loop, size_t modes, double offset)
{
    float before[MODES];
    for (size_t t = 0; t < 90; t++) {
        for (size_t mode = 0; mode < modes; mode++)
            loop->disturbance[mode] = offset;
        load_frame(loop, t, 1);
        modal_loop_step(loop);
        if (t == 0)
            memcpy(before, loop->gains, sizeof before);
    }
    assert_memory_equal(before, loop->gains, modes * sizeof *before);
    for (size_t mode = modes; mode < loop->modes; mode++)
        assert_true((before[mode] == loop->gains[mode]) == (modes > 1));
}

static void they_freeze_while_open_dark_or_saturated(void **state)
{
    (void)state;
    for (int in_mirror = 0; in_mirror <= 1; in_mirror++) {
        struct modal_loop *loop =
            modal_loop_open(4, 2, textf("%s %s", ADAPTING, in_mirror ? "" : "limit = 6;"),
                            in_mirror ? "min = -6; max = 6;" : NULL);
        run(loop, 0, 500, 1);
        assert_below(0.15, loop->gains[0]);
        expect_frozen(loop, 1, 200);
        run(loop, 0, 500, 1);
        expect_frozen(loop, 3, 200);
        run(loop, 0, 500, 1);
        expect_frozen(loop, 4, NAN);
        pipeline_signal(loop->pipeline, EVENT_OPEN);
        expect_frozen(loop, 4, 0);
        modal_loop_close(loop);
    }
}

/* Rejected frames are held one by one, and a new generation or a file may begin among them. */
static void errors_from_before_a_cloud_teach_nothing(void **state)
{
    (void)state;
    struct modal_loop *loop = open_cases(4, 2, ADAPTING);
    run(loop, 0, 500, 1);
    for (size_t t = 0; t < 4; t++) {
        loop->noise[0] = NAN;
        assert_int_equal(modal_loop_step(loop), VERDICT_NOT_FINITE);
        if (t == 1)
            modal_loop_restore(loop, ADAPTING, NULL);
        if (t == 2)
            modal_loop_change(loop, ADAPTING, NULL);
    }
    run(loop, 504, 505, 1);
    float first = loop->gains[0];
    run(loop, 505, 508, 1);
    assert_true(loop->gains[0] == first);
    run(loop, 508, 509, 1);
    assert_true(loop->gains[0] != first);
    modal_loop_close(loop);
}

static void the_operator_stays_in_charge(void **state)
{
    (void)state;
    const char *const form = "auto_gain = %s; loop_gain = -0.5; gain = [0, 0.2, %g, 0.2]; "
                             "max_gain = [1, 1, 1, %g]; leak = %g;";
    struct modal_loop *loop = modal_loop_open(4, 2, textf(form, "true", 0.2, 0.15, 0.01), NULL);
    for (size_t mode = 0; mode < 4; mode++)
        loop->sensor_gain[mode] = -1;
    run(loop, 0, 1, 1);
    assert_true(loop->gains[1] == -0.1F);
    run(loop, 1, 2000, 1);
    assert_true(loop->gains[0] == 0 && loop->mirror[0][0] == 0);
    assert_below(0.3, -loop->gains[1]);
    assert_true(loop->gains[3] >= -0.15F && loop->gains[3] < -0.14F);

    float found = loop->gains[1];
    modal_loop_change(loop, textf(form, "true", 0.1, 0.05, 0.02), NULL);
    run(loop, 2000, 2001, 1);
    assert_below(fabsf(loop->gains[1] / found - 1), 0.02);
    assert_true(loop->gains[2] == -0.05F && loop->gains[3] == -0.05F);

    modal_loop_change(loop, textf(form, "false", 0.1, 0.05, 0.02), NULL);
    run(loop, 2001, 2100, 1);
    assert_true(loop->gains[1] == -0.1F && loop->gains[3] == -0.1F);
    modal_loop_close(loop);

    struct shape frame = shape_2d(4, 1);
    assert_contains(bare_refusal("control = {auto_gain = true;};", frame, NULL),
                    "control.auto_gain needs control.delay");
    assert_contains(bare_refusal("control = {auto_gain = true; delay = 21;};", frame, NULL),
                    "at most 20");
}

static void a_predicted_mode_keeps_its_gain(void **state)
{
    (void)state;
    save_floats("p.fits", shape_2d(1, 2), (float[]){1, 1});
    struct modal_loop *loop = modal_loop_open(
        2, 2, textf("%s predictor = \"p.fits\"; predictor_mix = [0.5, 0];", ADAPTING), NULL);
    run(loop, 0, 1000, 1);
    assert_true(loop->gains[0] == 0.1F && loop->gains[1] > 0.2F);
    modal_loop_close(loop);
}

static void run_with_breaks(const void *breaks, float *results)
{
    save_floats("f.fits", shape_2d(6, 1), (float[]){1.1F, -1.7F, 0.8F, 1, -1.75F, 0.9F});
    const char *control = textf("%s limit = 2; filter = \"f.fits\";", ADAPTING);
    struct modal_loop *loop = open_cases(37, 2.5, control);
    run(loop, 0, 300, 1);
    if (breaks)
        modal_loop_restore(loop, control, NULL);
    run(loop, 300, 600, 1);
    if (breaks)
        modal_loop_change(loop, control, NULL);
    run(loop, 600, 900, 1);
    memcpy(results, loop->gains, 37 * sizeof *results);
    memcpy(results + 37, loop->mirror[0], 37 * sizeof *results);
    modal_loop_close(loop);
}

static void a_saved_state_a_new_generation_and_each_instruction_set_give_the_same_bits(void **state)
{
    (void)state;
    float whole[2 * 37], broken[2 * 37];
    compute_on_each_isa(run_with_breaks, NULL, whole, sizeof whole / sizeof *whole);
    run_with_breaks("", broken);
    assert_memory_equal(whole, broken, sizeof whole);
    assert_true(whole[0] != 0.1F);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(they_come_within_a_tenth_of_the_best_fixed_gains),
        scratch_test(they_follow_a_tenfold_change_of_flux),
        scratch_test(they_back_off_when_the_sensors_gain_triples),
        scratch_test(a_vibration_does_not_lead_them_far_from_the_best),
        scratch_test(they_back_off_when_the_delay_is_set_too_low),
        scratch_test(a_wild_frame_or_rejected_ones_do_not_mislead_them),
        scratch_test(they_stay_sane_without_turbulence),
        scratch_test(they_freeze_while_open_dark_or_saturated),
        scratch_test(errors_from_before_a_cloud_teach_nothing),
        scratch_test(the_operator_stays_in_charge),
        scratch_test(a_predicted_mode_keeps_its_gain),
        scratch_test(a_saved_state_a_new_generation_and_each_instruction_set_give_the_same_bits),
    };
    return cmocka_run_group_tests(tests, make_series, NULL);
}
