#include "tests/support/sliced_loop.h"

#include <math.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "lib/util/tree.h"
#include "tests/support/daemon.h"
#include "tests/support/recording.h"

enum { SIDE = 48, PIXELS = SIDE * SIDE, SLICES = 6, MODES = 150, FRAMES = 12 };

static void make_frame(uint64_t seed, float frame[PIXELS])
{
    random_fill(&(struct random){seed}, frame, PIXELS);
    for (size_t i = 0; i < PIXELS; i++)
        frame[i] = 100 + 90 * frame[i];
}

/* As a camera that is read from both edges to the middle. */
static struct slice_map *save_two_sided_map(void)
{
    float numbers[PIXELS];
    for (size_t i = 0; i < PIXELS; i++) {
        size_t slice = min_size(i / SIDE, SIDE - 1 - i / SIDE) * 2 * SLICES / SIDE;
        numbers[i] = (float)(1 + slice);
    }
    save_floats("map.fits", shape_2d(SIDE, SIDE), numbers);
    return slice_map_from_numbers(numbers, PIXELS, NULL);
}

static void send_slices(struct port *camera, const struct slice_map *map, const float *frame,
                        size_t first, size_t end, int64_t pause_ns)
{
    for (size_t slice = first; slice < end; slice++, clock_sleep(pause_ns))
        writer_write_slice(camera->writer, map, slice, frame, NULL);
}

struct kind {
    const char *groups;
    size_t columns;
    bool same_bits;
};

static struct daemon start(const char *camera, const char *slices, const char *groups,
                           const char *multiply)
{
    return daemon_start(camera,
                        textf("input = { stream = \"%s\"; slices = %s; }; %s"
                              "reconstruct = { matrix = \"w.fits\"; output = \"%s_modes\"; %s };",
                              camera, slices, groups, camera, multiply));
}

static const char *calibrate(const char *more)
{
    return textf("calibrate = { dark = \"dark.fits\"; mask = \"mask.fits\";"
                 "              reference = \"reference.fits\"; %s };",
                 more);
}

static void compare(struct kind kind, const char *slices, const struct slice_map *map,
                    const char *multiply)
{
    save_small_values("w.fits", shape_2d(kind.columns, MODES), 1);
    struct port sliced = port_create("sliced", ELEMENT_F32, shape_2d(SIDE, SIDE));
    struct port whole = port_create("whole", ELEMENT_F32, shape_2d(SIDE, SIDE));
    const char *recorded = textf("%s record = { directory = \"t\"; };", kind.groups);
    struct daemon daemons[] = {start("sliced", slices, recorded, multiply),
                               start("whole", "0", kind.groups, "devices = [\"cpu\"];")};
    struct port modes = port_open("sliced_modes"), whole_modes = port_open("whole_modes");
    for (uint64_t i = 1; i <= FRAMES; i++) {
        float frame[PIXELS];
        make_frame(i, frame);
        for (size_t d = 0; i == FRAMES / 2 && *kind.groups && d < 2; d++)
            daemon_set(daemons[d], "calibrate.reference", "reference2.fits");
        send_slices(&sliced, map, frame, 0, SLICES, i % 2 ? 0 : 300 * NS_PER_US);
        const float *values = port_await(&modes, i),
                    *wanted = exchange(&whole, frame, &whole_modes);
        double expected[MODES];
        for (size_t mode = 0; mode < MODES; mode++)
            expected[mode] = wanted[mode];
        assert_below(relative_error(values, expected, MODES), kind.same_bits ? 0 : 1e-5);
    }
    daemon_stop(daemons[0]);
    daemon_stop(daemons[1]);
    assert_int_equal(expect_exact_replay("t"), FRAMES);
    tree_remove("t");
    stream_remove(NULL, "sliced_modes", NULL);
    stream_remove(NULL, "whole_modes", NULL);
}

/* It sums to 1000 over mask.fits, as a normalised frame does. */
static void save_reference(const char *path, size_t period)
{
    struct array light;
    struct error err;
    assert_ok(array_load(&light, "mask.fits", NULL, ELEMENT_F32, &err) == 0, err);
    double sum = 0;
    for (size_t i = 0; i < light.count; i++)
        sum += light.f32[i] = light.f32[i] != 0 ? (float)(1 + i % period) : 0;
    for (size_t i = 0; i < light.count; i++)
        light.f32[i] *= (float)(1000 / sum);
    save_floats(path, light.shape, light.f32);
    array_free(&light);
}

void expect_slices_to_equal_whole_frames(const char *multiply)
{
    float mask[PIXELS];
    for (size_t i = 0; i < PIXELS; i++)
        mask[i] = i % 7 != 0;
    save_floats("mask.fits", shape_2d(SIDE, SIDE), mask);
    save_small_values("dark.fits", shape_2d(SIDE, SIDE), 2);
    save_reference("reference.fits", 3);
    save_reference("reference2.fits", 4);
    const char *normalize = "normalize = true; scale = 1000;";
    const char *centroid = "centroid = { grid = 12; size = 4; };";
    const struct kind kinds[] = {
        {"", PIXELS, true},
        {calibrate(""), PIXELS, true},
        {calibrate(normalize), PIXELS, false},
        {textf("%s %s", calibrate(""), centroid), 288, true},
        {textf("%s %s", calibrate(normalize), centroid), 288, false},
    };
    struct slice_map *maps[] = {slice_map_even(PIXELS, SLICES, NULL), save_two_sided_map()};
    const char *settings[] = {textf("%d", SLICES), "\"map.fits\""};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        compare(kinds[i], settings[i % 2], maps[i % 2], multiply);
    slice_map_free(maps[0]);
    slice_map_free(maps[1]);
}

static void expect_sum(const struct port *modes, uint64_t count, const float *frame, double more)
{
    double sum = more;
    for (size_t i = 0; i < PIXELS; i++)
        sum += frame[i];
    assert_below(relative_error(port_await(modes, count), &sum, 1), 1e-6);
    assert_int_equal(port_count(modes), count);
}

static void break_frames(const char *multiply, bool second_sensor)
{
    float ones[PIXELS + 1], frame[PIXELS];
    for (size_t i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    save_floats("w.fits", shape_2d(PIXELS + second_sensor, 1), ones);
    struct port camera = port_create("wfs", ELEMENT_F32, shape_2d(SIDE, SIDE));
    struct port other = port_create("other", ELEMENT_F32, shape_2d(1, 1));
    struct slice_map *map = slice_map_even(PIXELS, SLICES, NULL);
    struct daemon daemon = daemon_start(
        "ao",
        textf("sensors = { a = { input = { stream = \"wfs\"; slices = %d; }; }; %s };"
              "reconstruct = { matrix = \"w.fits\"; output = \"modes\"; %s };",
              SLICES,
              second_sensor ? "b = { input = { stream = \"other\"; sync = \"count\"; }; };" : "",
              multiply));
    struct port modes = port_open("modes");
    const float extra = second_sensor ? 5000 : 0;

    make_frame(1, frame);
    port_write(&other, &extra);
    send_slices(&camera, map, frame, 0, 4, 0);
    /* The devices stop waiting for the rest of a frame after 100 ms. */
    daemon_let_time_pass(daemon, 110 * NS_PER_MS);
    send_slices(&camera, map, frame, 4, SLICES, 0);
    expect_sum(&modes, 1, frame, extra);

    frame[PIXELS / 2] = NAN;
    port_write(&other, &extra);
    send_slices(&camera, map, frame, 0, SLICES, NS_PER_MS);
    await_status(daemon, status.rejected == 1);

    make_frame(2, frame);
    port_write(&other, &extra);
    send_slices(&camera, map, frame, 0, 4, 0);
    daemon_await_turns(daemon);
    make_frame(3, frame);
    send_slices(&camera, map, frame, 0, 1, 0);
    await_status(daemon, status.missed == 1);
    send_slices(&camera, map, frame, 1, SLICES, 0);
    expect_sum(&modes, 2, frame, extra);
    daemon_stop(daemon);
    slice_map_free(map);
    stream_remove(NULL, "modes", NULL);
}

void expect_broken_slices_to_publish_nothing(const char *multiply)
{
    break_frames(multiply, false);
    break_frames(multiply, true);
}
