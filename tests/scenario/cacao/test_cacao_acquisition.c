/* The calibrate group of config/cacao-chain.cfg, against acquWFS's formulas in float64. */
#include <math.h>

#include "base/memory.h"
#include "tests/support/daemon.h"
#include "tests/support/whole_path.h"

enum { WIDTH = 12, HEIGHT = 9, PIXELS = WIDTH * HEIGHT, MODES = 3 };
enum { IMWFS0, IMWFS1, IMWFS2, WFSREFC, IMAGES };

struct site {
    const float *dark, *mask, *reference, *mult, *zpo; /* the last two may be NULL */
    struct daemon daemon;
    struct port camera, images[IMAGES];
    unsigned frames;
};

static const float *publish(const char *name, const float *values)
{
    save_floats(textf("stream:aol0_%s", name), shape_2d(WIDTH, HEIGHT), values);
    return values;
}

/* The streams as cacao's own procedure leaves them: wfsref is neither masked nor normalised. */
static struct site start(const char *more)
{
    float *mask = random_floats(PIXELS, 0, 1, 1);
    for (size_t i = 0; i < PIXELS; i++)
        mask[i] = mask[i] < 0.3F ? 0 : mask[i] > 0.5F ? 1 : mask[i];
    struct site site = {publish("wfsdark", random_floats(PIXELS, 90, 110, 2)),
                        publish("wfsmask", mask),
                        publish("wfsref", random_floats(PIXELS, 0.01, 0.05, 3)),
                        .camera = port_create("aol0_wfsim", ELEMENT_U16, shape_2d(WIDTH, HEIGHT))};
    save_floats("w.fits", shape_2d(PIXELS, MODES), random_floats(PIXELS * MODES, -1, 1, 4));
    const char *group = strstr(read_text(source_path("config/cacao-chain.cfg")), "calibrate = {");
    site.daemon =
        daemon_start("ao", textf("input = {stream = \"aol0_wfsim\"; timeout = 600;}; %.*s\n};"
                                 "reconstruct = {matrix = \"w.fits\";}; %s",
                                 (int)(strstr(group, "\n};") - group), group, more));
    static const char *const names[] = {"imWFS0", "imWFS1", "imWFS2", "wfsrefc"};
    for (size_t i = 0; i < IMAGES; i++)
        site.images[i] = port_open(textf("aol0_%s", names[i]));
    return site;
}

static void check_frame(struct site *site)
{
    uint16_t frame[PIXELS];
    elements_convert(frame, ELEMENT_U16, random_floats(PIXELS, 200, 900, site->frames++),
                     ELEMENT_F32, PIXELS);
    double expected[IMAGES][PIXELS], flux = 0, total = 0;
    for (size_t i = 0; i < PIXELS; i++) {
        expected[IMWFS0][i] = ((double)frame[i] - site->dark[i]) * (site->mult ? site->mult[i] : 1);
        expected[WFSREFC][i] =
            site->mask[i] * ((double)site->reference[i] + (site->zpo ? site->zpo[i] : 0));
        flux += expected[IMWFS0][i] * site->mask[i];
        total += expected[WFSREFC][i];
    }
    for (size_t i = 0; i < PIXELS; i++) {
        expected[IMWFS1][i] = expected[IMWFS0][i] * site->mask[i] / flux;
        expected[WFSREFC][i] /= total;
        expected[IMWFS2][i] = expected[IMWFS1][i] - expected[WFSREFC][i];
    }
    uint64_t count = port_write(&site->camera, frame);
    for (size_t i = 0; i < IMAGES; i++)
        assert_below(relative_error(port_await(&site->images[i], count), expected[i], PIXELS),
                     1e-6);
}

static void add_optional_streams(struct site *site)
{
    uint64_t generation = daemon_status(site->daemon).generation;
    site->mult = publish("wfsmult", random_floats(PIXELS, 0.8, 1.2, 5));
    await_status(site->daemon, status.generation == generation + 1);
    check_frame(site);
    site->zpo = publish("wfszpo", random_floats(PIXELS, -0.005, 0.01, 6));
    await_status(site->daemon, status.generation == generation + 2);
    check_frame(site);
}

static void the_images_are_acquwfs_s_as_streams_come_and_change(void **state)
{
    (void)state;
    /* One that was only made is as good as absent. */
    struct port blank = port_create("aol0_wfsmult", ELEMENT_F32, shape_2d(WIDTH, HEIGHT));
    port_close(&blank);
    struct site site = start("");
    check_frame(&site);
    add_optional_streams(&site);
    site.zpo = publish("wfszpo", random_floats(PIXELS, -0.01, 0.01, 7));
    check_frame(&site);
    site.reference = publish("wfsref", random_floats(PIXELS, 10, 50, 8));
    check_frame(&site);
    /* An offset that leaves nothing to normalise is passed over. */
    publish("wfszpo", random_floats(PIXELS, -31, -29, 9));
    check_frame(&site);
    daemon_stop(site.daemon);
}

static void a_reference_that_is_not_taken_yet_subtracts_nothing(void **state)
{
    (void)state;
    struct site site = start("");
    publish("wfsref", random_floats(PIXELS, 0, 0, 1));
    uint16_t frame[PIXELS];
    elements_convert(frame, ELEMENT_U16, random_floats(PIXELS, 200, 900, 1), ELEMENT_F32, PIXELS);
    const float *error = exchange(&site.camera, frame, &site.images[IMWFS2]);
    assert_memory_equal(error, port_await(&site.images[IMWFS1], 1), PIXELS * sizeof(float));
    daemon_set(site.daemon, "calibrate.normalize_reference", "false");
    daemon_set(site.daemon, "calibrate.reference", "stream:aol0_wfsref");
    await_log(site.daemon, "calibrate.reference is all zeros");
    assert_null(strstr(daemon_log(site.daemon), "scale = 0"));
    daemon_stop(site.daemon);
}

static void a_bad_optional_stream_holds_up_no_other_change(void **state)
{
    (void)state;
    struct site site = start("");
    save_floats("stream:aol0_wfsmult", shape_2d(2, 2), random_floats(4, 1, 2, 1));
    await_log(site.daemon, "does not fit");
    daemon_set(site.daemon, "calibrate.min_flux", "1");
    check_frame(&site);
    assert_contains(
        daemon_refusal(site.daemon, STEER_SET, "reconstruct.matrix", "optional:stream:w"),
        "cannot be optional");
    assert_contains(daemon_refusal(site.daemon, STEER_SET, "calibrate.flat", "optional:flat.fits"),
                    "only a stream can be optional");
    daemon_stop(site.daemon);
}

static void a_replay_knows_when_an_optional_stream_came(void **state)
{
    (void)state;
    struct site site = start("record = {directory = \"night\"; stages = [\"input\", \"calibrate\", "
                             "\"reference_used\", \"reconstruct\"];};");
    check_frame(&site);
    add_optional_streams(&site);
    daemon_set(site.daemon, "calibrate.flat", "optional:stream:other");
    site.mult = NULL;
    check_frame(&site);
    daemon_stop(site.daemon);
    publish("wfszpo", random_floats(PIXELS, 0, 1, 9));
    save_floats("stream:other", shape_2d(WIDTH, HEIGHT), random_floats(PIXELS, 1, 2, 1));
    const char *report = expect_status(run_program(build_path("aortc"), "replay", "night"), 0).out;
    assert_contains(report, "frames: 4,");
    assert_contains(report, "bit for bit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_images_are_acquwfs_s_as_streams_come_and_change),
        scratch_test(a_reference_that_is_not_taken_yet_subtracts_nothing),
        scratch_test(a_bad_optional_stream_holds_up_no_other_change),
        scratch_test(a_replay_knows_when_an_optional_stream_came),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
