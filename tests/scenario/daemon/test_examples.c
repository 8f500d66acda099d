/* The settings files of config/, with made-up arrays. */
#include <glob.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "lib/settings/settings.h"
#include "lib/stages/reconstruct.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"

enum { SIDE = 32, PIXELS = SIDE * SIDE, MODES = 5, ACTUATORS = 9, SLOPES = 2 * 8 * 8 };

static float sensor_modes[MODES * PIXELS], mirror_modes[MODES * ACTUATORS];

static void save_constant(const char *location, struct shape shape, float value)
{
    float values[PIXELS];
    for (size_t i = 0; i < shape_count(shape); i++)
        values[i] = value;
    save_floats(location, shape, values);
}

/* For the examples with several sensors or mirrors. */
static void make_instrument_arrays(void)
{
    enum { LASERS = 4, LASER_SIDE = 84, COLUMNS = LASERS * SLOPES + 2, WOOFER_MODES = 10 };
    for (int laser = 1; laser <= LASERS; laser++) {
        static const float dark[LASER_SIDE * LASER_SIDE];
        save_floats(textf("stream:lgs%d", laser), shape_2d(LASER_SIDE, LASER_SIDE), dark);
        save_floats(textf("lgs%d_dark.fits", laser), shape_2d(LASER_SIDE, LASER_SIDE), dark);
        save_floats(textf("lgs%d_spots.fits", laser), shape_2d(10, 10), sensor_modes);
    }
    save_constant("stream:star", shape_2d(16, 16), 0);
    assert_int_equal(mkdir("tonight", 0777), 0);
    save_constant("tonight/modal_response.fits", shape_2d(MODES, MODES), 0);
    save_floats("tonight/control.fits", shape_2d(COLUMNS, MODES), sensor_modes);
    write_text("tilts.txt", "0.5 0\n0 0.5\n");
    write_text("tilts_on_sky.txt", "0.5 0\n0 0.5\n");
    save_floats("dm_modes.fits", shape_3d(3, 3, MODES - 2), mirror_modes);
    save_floats("woofer_modes.fits", shape_3d(4, 4, WOOFER_MODES), sensor_modes);
    save_floats("tweeter_modes.fits", shape_3d(3, 3, MODES), mirror_modes);
    save_floats("both_control.fits", shape_2d(SLOPES, WOOFER_MODES + MODES), sensor_modes);
}

static void make_arrays(void)
{
    struct random random = {3};
    random_fill(&random, sensor_modes, COUNT_OF(sensor_modes));
    random_fill(&random, mirror_modes, COUNT_OF(mirror_modes));
    struct shape frame = shape_2d(SIDE, SIDE), modes = shape_2d(MODES, 1);
    const struct {
        const char *location;
        struct shape shape;
        float value;
    } constants[] = {
        {"stream:wfs", frame, 0},
        {"dark.fits", frame, 10},
        {"mask.fits", frame, 1},
        {"reference.fits", frame, 1.0F / PIXELS},
        {"subapertures.fits", shape_2d(8, 8), 1},
        {"gains.fits", modes, 0.5F},
        {"stream:aol0_wfsim", frame, 0},
        {"stream:aol0_imWFS2", frame, 0},
        {"stream:aol0_wfsdark", frame, 10},
        {"stream:aol0_wfsmask", frame, 1},
        {"stream:aol0_wfsref", frame, 1.0F / PIXELS},
        {"stream:aol0_dmC", shape_2d(3, 3), 0},
    };
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        save_constant(constants[i].location, constants[i].shape, constants[i].value);
    save_floats("control.fits", shape_3d(SIDE, SIDE, MODES), sensor_modes);
    save_floats("stream:cmat", shape_3d(SIDE, SIDE, MODES), sensor_modes);
    save_floats("stream:aol0_modesWFS", shape_3d(SIDE, SIDE, MODES), sensor_modes);
    save_floats("slopes_control.fits", shape_2d(SLOPES, MODES), sensor_modes);
    save_floats("modes.fits", shape_3d(3, 3, MODES), mirror_modes);
    save_floats("stream:aol0_DMmodes", shape_3d(3, 3, MODES), mirror_modes);
}

/* Processors stand in for cards, which this machine may lack. */
static void move_to_processors(const char *path)
{
    struct error err;
    struct settings *settings = settings_load(path, &err);
    assert_ok(settings, err);
    struct multiply_settings *multiply = &PART_SETTINGS(settings, reconstruct)->multiply;
    for (size_t i = 0; i < multiply->devices.count; i++)
        multiply->devices.items[i] = (struct device_id){.kind = DEVICE_CPU};
    multiply->engine = ENGINE_AUTO;
    if (multiply->devices.count)
        assert_ok(settings_save(settings, path, &err) == 0, err);
    settings_free(settings);
}

static void every_example_passes_the_check(void **state)
{
    (void)state;
    make_arrays();
    make_instrument_arrays();
    glob_t found;
    assert_int_equal(glob(textf("%s/*.cfg", source_path("config")), 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *name = strrchr(found.gl_pathv[i], '/') + 1;
        write_text(name, read_text(found.gl_pathv[i]));
        move_to_processors(name);
        assert_contains(expect_status(run_program(build_path("aortcd"), "--check", name), 0).out,
                        "reconstruct");
    }
    globfree(&found);
}

/* What cacao's wfs2cmodeval gives, with MODENORM on. */
static void extract_modes(const double *image, double *modes)
{
    for (size_t mode = 0; mode < MODES; mode++) {
        double product = 0, norm = 0;
        for (size_t i = 0; i < PIXELS; i++) {
            double weight = sensor_modes[mode * PIXELS + i];
            product += weight * image[i];
            norm += weight * weight;
        }
        modes[mode] = product / norm;
    }
}

static void make_frame(float *frame, double *copy)
{
    struct random random = {4};
    for (size_t i = 0; i < PIXELS; i++)
        copy[i] = frame[i] = (float)(10 + random_below(&random, 1000));
}

static void the_drop_in_for_wfs2cmodeval_gives_its_modes(void **state)
{
    (void)state;
    make_arrays();
    struct daemon daemon =
        daemon_start("ao", read_text(source_path("config/cacao-wfs2cmodeval.cfg")));
    struct port camera = port_open("aol0_imWFS2"), out = port_open("aol0_modevalWFS");
    float frame[PIXELS];
    double image[PIXELS], modes[MODES];
    make_frame(frame, image);
    extract_modes(image, modes);
    assert_below(relative_error(exchange(&camera, frame, &out), modes, MODES), 1e-5);
    daemon_stop(daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_example_passes_the_check),
        scratch_test(the_drop_in_for_wfs2cmodeval_gives_its_modes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
