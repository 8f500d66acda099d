#include <math.h>

#include "tests/support/testing.h"
#include "tools/sim/plant.h"

enum { SIDE = 17, POINTS = SIDE * SIDE };

static struct pupil square_pupil(void)
{
    static bool inside[POINTS];
    memset(inside, true, sizeof inside);
    return (struct pupil){SIDE, POINTS, inside};
}

/* Two pixels and one actuator. */
static struct optics *small_optics(void)
{
    struct error err;
    struct optics *optics =
        linear_optics_create((float[]){1, -2}, (float[]){3, 9}, (size_t[]){2, 1}, 1, &err);
    assert_ok(optics, err);
    return optics;
}

static struct plant *must_create(struct optics *optics, const struct plant_settings *settings)
{
    struct error err;
    struct plant *plant = plant_create(optics, settings, (float[]){0}, &err);
    assert_ok(plant, err);
    return plant;
}

static void delay_follows_the_convention(void **state)
{
    (void)state;
    struct optics *optics = small_optics();
    for (int quarters = 4; quarters < 16; quarters++) {
        int whole = quarters / 4;
        double part = (quarters % 4) / 4.0;
        struct plant_settings settings = {
            .rate = 100, .delay = whole + part, .sines = {{7, 0.5}}, .sine_count = 1, .flux = 2};
        struct plant *plant = must_create(optics, &settings);
        float padded[40] = {0}, *made = padded + 8, frame[2];
        for (int t = 0; t < 30; t++) {
            struct truth truth = plant_make_frame(plant, (uint64_t)t, &made[t - 1], frame);
            double y = 0.5 * sin(2 * M_PI * 7 * t / 100) + (1 - part) * made[t - whole] +
                       part * made[t - whole - 1];
            assert_below(relative_error(frame, (double[]){2 * (3 + y), 2 * (9 - 2 * y)}, 2), 1e-6);
            assert_below(fabs(truth.residual - fabs(y)), 1e-6);
            made[t] = (float)cos(t * t);
        }
        plant_destroy(plant);
    }
    optics->destroy(optics);
}

static void noise_has_the_stated_variance(void **state)
{
    (void)state;
    enum { FRAMES = 40000 };
    struct optics *optics = small_optics();
    struct plant_settings settings = {
        .rate = 1, .delay = 1, .flux = 10, .bias = 100, .read_noise = 4, .photon_noise = true};
    struct plant *plant = must_create(optics, &settings);
    double squares[2] = {0}, cross = 0, lagged = 0, last = 0;
    for (uint64_t t = 0; t < FRAMES; t++) {
        float frame[2];
        plant_make_frame(plant, t, (float[]){0}, frame);
        double a = (frame[0] - 130) / sqrt(16 + 30), b = (frame[1] - 190) / sqrt(16 + 90);
        squares[0] += a * a, squares[1] += b * b, cross += a * b, lagged += a * last, last = a;
    }
    assert_below(fabs(squares[0] / FRAMES - 1), 0.03);
    assert_below(fabs(squares[1] / FRAMES - 1), 0.03);
    assert_below(fabs(cross / FRAMES), 0.02);
    assert_below(fabs(lagged / FRAMES), 0.02);
    plant_destroy(plant);
    optics->destroy(optics);
}

/* Points are 0.5 m apart, so in 0.1 s this wind carries the layer 4 of them in x and 3 in y. */
static void wind_carries_a_frozen_layer(void **state)
{
    (void)state;
    struct pupil pupil = square_pupil();
    struct weather weather = {1, 8, 25, atan2(3, 4) * 180 / M_PI};
    struct turbulence *turbulence = turbulence_create(&pupil, &weather, 3);
    float before[POINTS], after[POINTS];
    turbulence_wavefront(turbulence, NULL, 1000, before);
    turbulence_wavefront(turbulence, NULL, 1000.1, after);
    size_t shift = 3 * SIDE + 4;
    float piston = after[shift] - before[0];
    for (size_t i = 0; i + shift < POINTS; i++)
        if (i % SIDE + 4 < SIDE)
            assert_below(fabsf(after[i + shift] - before[i] - piston), 1e-4);
    assert_true(fabsf(after[0] - before[0]) > 1e-3);
    turbulence_destroy(turbulence);
}

static void turbulence_has_the_set_rms_and_kolmogorov_slope(void **state)
{
    (void)state;
    enum { SAMPLES = 3000 };
    struct pupil pupil = square_pupil();
    struct weather weather = {0.7, 0.5, 10, 20};
    struct turbulence *turbulence = turbulence_create(&pupil, &weather, 5);
    double power = 0, near = 0, far = 0;
    for (int t = 0; t < SAMPLES; t++) {
        float wavefront[POINTS];
        turbulence_wavefront(turbulence, NULL, t * 0.37, wavefront);
        power += pupil_mean_product(&pupil, wavefront, wavefront) / SAMPLES;
        /* Second differences, which the largest eddies hardly touch, also go as distance^(5/3). */
        for (size_t i = 0; i + 8 < POINTS; i += SIDE) {
            near += pow(wavefront[i] - 2 * wavefront[i + 2] + wavefront[i + 4], 2);
            far += pow(wavefront[i] - 2 * wavefront[i + 4] + wavefront[i + 8], 2);
        }
    }
    assert_below(fabs(sqrt(power) / 0.7 - 1), 0.05);
    assert_below(fabs(log2(far / near) - 5.0 / 3), 0.2);
    turbulence_destroy(turbulence);
}

static void spots_move_with_the_slope(void **state)
{
    (void)state;
    enum { ACROSS = 8, PIXELS = 10, WIDTH = ACROSS * PIXELS };
    struct error err;
    struct optics *optics = hartmann_optics_create(ACROSS, PIXELS, &err);
    assert_ok(optics, err);
    float command[(ACROSS + 1) * (ACROSS + 1)], frame[WIDTH * WIDTH];
    for (size_t y = 0; y <= ACROSS; y++)
        for (size_t x = 0; x <= ACROSS; x++)
            command[y * (ACROSS + 1) + x] = 0.2F * (float)x - 0.1F * (float)y;
    float *wavefront = must_alloc(optics->pupil.count, sizeof(float));
    optics->add_surface(optics, command, wavefront);
    optics->image(optics, wavefront, frame);

    double flux = 0, moment[2] = {0};
    for (int y = 0; y < PIXELS; y++) {
        for (int x = 0; x < PIXELS; x++) {
            double light = frame[(4 * PIXELS + y) * WIDTH + 3 * PIXELS + x];
            flux += light, moment[0] += light * (x - 4.5), moment[1] += light * (y - 4.5);
        }
    }
    /* Gaussians with a coupling c add up to π/−ln c times their commands. */
    double gain = M_PI / -log(0.3);
    assert_below(fabs(flux - 1), 1e-4);
    assert_below(fabs(moment[0] - 0.2 * gain), 1e-3);
    assert_below(fabs(moment[1] + 0.1 * gain), 1e-3);
    assert_true(frame[PIXELS / 2 * (WIDTH + 1)] == 0);
    free(wavefront);
    optics->destroy(optics);
}

static void a_team_changes_no_bit_of_a_frame(void **state)
{
    (void)state;
    enum { ACROSS = 9, PIXELS = 3, CAMERAS = 4, COUNT = CAMERAS * 27 * 27 };
    const struct plant_settings settings = {.rate = 1000,
                                            .delay = 1,
                                            .weather = {1, 8, 10, 30},
                                            .flux = 100,
                                            .read_noise = 1,
                                            .photon_noise = true,
                                            .more_cameras = CAMERAS - 1};
    float frames[2][COUNT], command[(ACROSS + 1) * (ACROSS + 1)] = {[44] = 0.5F};
    for (size_t run = 0; run < 2; run++) {
        struct error err;
        struct optics *optics = hartmann_optics_create(ACROSS, PIXELS, &err);
        assert_ok(optics, err);
        optics->team = team_create(3 * run, NULL, 0);
        struct plant *plant = plant_create(optics, &settings, command, &err);
        assert_ok(plant, err);
        plant_make_frame(plant, 5, command, frames[run]);
        plant_destroy(plant);
        team_free(optics->team);
        optics->destroy(optics);
    }
    assert_memory_equal(frames[0], frames[1], sizeof frames[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(delay_follows_the_convention),
        cmocka_unit_test(noise_has_the_stated_variance),
        cmocka_unit_test(wind_carries_a_frozen_layer),
        cmocka_unit_test(turbulence_has_the_set_rms_and_kolmogorov_slope),
        cmocka_unit_test(spots_move_with_the_slope),
        cmocka_unit_test(a_team_changes_no_bit_of_a_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
