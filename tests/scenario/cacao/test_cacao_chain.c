/* config/cacao-chain.cfg as it is shipped, against the formulas of cacao's loop in float64. */
#include <math.h>
#include <unistd.h>

#include "base/memory.h"
#include "tests/support/daemon.h"
#include "tests/support/whole_path.h"

enum { WIDTH = 12, HEIGHT = 9, PIXELS = WIDTH * HEIGHT, MODES = 6, ACTUATORS = 4 * 3, FRAMES = 32 };
enum { MODEVALWFS, MODEVALDM, MODEVALOL, VECTORS };

/* cacao's defaults, and the latency that the file's delay stands for. */
static const double LOOPGAIN = 0.01, LOOPMULT = 0.95, LOOPLIMIT = 1, WFSFACT = 0.893;
static const double LATENCY = 3.2;

struct site {
    const float *wfsdark, *wfsmask, *wfsref, *modes_wfs, *dm_modes;
    const float *wfsmult, *wfszpo, *mgainfact, *mmultfact, *mlimitfact, *mzeropoint; /* or NULL */
    struct daemon daemon;
    struct port camera, mirror, vectors[VECTORS];
    int frames;
    double expected[VECTORS][MODES][FRAMES];
    float found[VECTORS][MODES][FRAMES];
};

static double value_or(const float *values, size_t i, double neutral)
{
    return values ? values[i] : neutral;
}

static void acquire(const struct site *site, const uint16_t *wfsim, double *image)
{
    double wfsrefc[PIXELS], flux = 0, total = 0;
    for (size_t i = 0; i < PIXELS; i++) {
        image[i] = ((double)wfsim[i] - site->wfsdark[i]) * value_or(site->wfsmult, i, 1) *
                   site->wfsmask[i];
        wfsrefc[i] = site->wfsmask[i] * (site->wfsref[i] + value_or(site->wfszpo, i, 0));
        flux += image[i];
        total += wfsrefc[i];
    }
    for (size_t i = 0; i < PIXELS; i++)
        image[i] = image[i] / flux - wfsrefc[i] / total;
}

static double extract(const float *response, const double *image)
{
    double product = 0, norm = 0;
    for (size_t i = 0; i < PIXELS; i++) {
        product += response[i] * image[i];
        norm += (double)response[i] * response[i];
    }
    return product / norm;
}

static double command_at(const double *commands, int frame)
{
    return frame < 0 ? 0 : commands[frame];
}

static void filter(struct site *site, size_t mode, double w)
{
    int t = site->frames, whole = (int)LATENCY;
    double *c = site->expected[MODEVALDM][mode], part = LATENCY - whole;
    double gain = LOOPGAIN * value_or(site->mgainfact, mode, 1),
           mult = LOOPMULT * value_or(site->mmultfact, mode, 1),
           limit = LOOPLIMIT * value_or(site->mlimitfact, mode, 1),
           z = value_or(site->mzeropoint, mode, 0);
    c[t] = fmax(-limit, fmin(limit, mult * command_at(c, t - 1) + gain * (z - w)));
    site->expected[MODEVALWFS][mode][t] = w;
    site->expected[MODEVALOL][mode][t] =
        WFSFACT * w - (1 - part) * command_at(c, t + 1 - whole) - part * command_at(c, t - whole);
}

static void run_frame(struct site *site)
{
    int t = site->frames;
    uint16_t wfsim[PIXELS];
    elements_convert(wfsim, ELEMENT_U16, random_floats(PIXELS, 200, 900, 100 + t), ELEMENT_F32,
                     PIXELS);
    double image[PIXELS], map[ACTUATORS] = {0};
    acquire(site, wfsim, image);
    uint64_t count = port_write(&site->camera, wfsim);
    for (size_t mode = 0; mode < MODES; mode++) {
        filter(site, mode, extract(site->modes_wfs + mode * PIXELS, image));
        for (size_t i = 0; i < ACTUATORS; i++)
            map[i] += site->expected[MODEVALDM][mode][t] * site->dm_modes[mode * ACTUATORS + i];
        for (size_t i = 0; i < VECTORS; i++)
            site->found[i][mode][t] = port_await(&site->vectors[i], count)[mode];
    }
    assert_below(relative_error(port_await(&site->mirror, count), map, ACTUATORS), 1e-5);
    site->frames++;
}

static const float *publish(const char *name, struct shape shape, const float *values)
{
    save_floats(textf("stream:aol0_%s", name), shape, values);
    return values;
}

/*
 * What cacao's calibration leaves, before mfilt has ever run. wfsref is neither masked nor
 * normalised, and the camera and the mirror's channel are links. Mode 0 is so weak that it reaches
 * the limit.
 */
static void start(struct site *site)
{
    struct shape image = shape_2d(WIDTH, HEIGHT);
    float *mask = random_floats(PIXELS, 0, 1, 1);
    float *responses = random_floats(PIXELS * MODES, -1e-3, 1e-3, 2);
    for (size_t i = 0; i < PIXELS; i++) {
        mask[i] = mask[i] > 0.3F;
        responses[i] *= 0.01F;
    }
    site->wfsmask = publish("wfsmask", image, mask);
    site->wfsdark = publish("wfsdark", image, random_floats(PIXELS, 90, 110, 3));
    site->wfsref = publish("wfsref", image, random_floats(PIXELS, 0.01, 0.05, 4));
    site->modes_wfs = publish("modesWFS", shape_3d(WIDTH, HEIGHT, MODES), responses);
    site->dm_modes =
        publish("DMmodes", shape_3d(4, 3, MODES), random_floats(ACTUATORS * MODES, -0.5, 0.5, 5));
    expect_status(run_aortc("stream", "create", "camera", textf("%dx%d", WIDTH, HEIGHT), "--type",
                            "uint16", "--stream-version", "2.01"),
                  0);
    site->camera = port_open("camera");
    site->mirror = port_create("dm00disp03", ELEMENT_F32, shape_2d(4, 3));
    assert_int_equal(symlink("camera.im.shm", "aol0_wfsim.im.shm"), 0);
    assert_int_equal(symlink("dm00disp03.im.shm", "aol0_dmC.im.shm"), 0);

    site->daemon = daemon_start("ao", read_text(source_path("config/cacao-chain.cfg")));
    static const char *const names[] = {"modevalWFS", "modevalDM", "modevalOL"};
    for (size_t i = 0; i < VECTORS; i++) {
        site->vectors[i] = port_open(textf("aol0_%s", names[i]));
        assert_string_equal(stream_info(site->vectors[i].stream)->version, "2.01");
    }
    daemon_set(site->daemon, "input.timeout", "600");
    daemon_do(site->daemon, STEER_CLOSE);
}

/* Publishes a stream that the running loop has done without, and runs two frames with it. */
static void add(struct site *site, const float **stream, const char *name, struct shape shape,
                const float *values)
{
    uint64_t generation = daemon_status(site->daemon).generation;
    *stream = publish(name, shape, values);
    await_status(site->daemon, status.generation > generation);
    run_frame(site);
    run_frame(site);
}

static bool reached(const struct site *site, size_t mode, double limit)
{
    for (int t = 0; t < site->frames; t++)
        if (fabs(site->expected[MODEVALDM][mode][t]) == limit)
            return true;
    return false;
}

static void the_chain_is_cacao_s_on_fresh_streams_and_as_the_others_come(void **state)
{
    (void)state;
    static struct site site;
    start(&site);
    while (site.frames < FRAMES / 2)
        run_frame(&site);
    assert_true(reached(&site, 0, LOOPLIMIT));

    struct shape image = shape_2d(WIDTH, HEIGHT), modes = shape_2d(MODES, 1);
    static const float limits[MODES] = {0.5F, 0.002F, 1, 2, 1, 0};
    add(&site, &site.mgainfact, "mgainfact", modes, random_floats(MODES, 0.2, 3, 6));
    add(&site, &site.mmultfact, "mmultfact", modes, random_floats(MODES, 0.8, 1.05, 7));
    add(&site, &site.mlimitfact, "mlimitfact", modes, limits);
    add(&site, &site.mzeropoint, "mzeropoint", modes, random_floats(MODES, -1, 1, 8));
    add(&site, &site.wfsmult, "wfsmult", image, random_floats(PIXELS, 0.8, 1.2, 9));
    add(&site, &site.wfszpo, "wfszpo", image, random_floats(PIXELS, -0.005, 0.01, 10));
    site.mzeropoint = publish("mzeropoint", modes, random_floats(MODES, -1, 1, 11));
    site.wfszpo = publish("wfszpo", image, random_floats(PIXELS, -0.005, 0.01, 12));
    while (site.frames < FRAMES)
        run_frame(&site);
    assert_true(reached(&site, 1, limits[1]));
    daemon_stop(site.daemon);

    for (size_t i = 0; i < VECTORS; i++)
        for (size_t mode = 0; mode < MODES; mode++)
            assert_below(relative_error(site.found[i][mode], site.expected[i][mode], FRAMES), 1e-5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_chain_is_cacao_s_on_fresh_streams_and_as_the_others_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
