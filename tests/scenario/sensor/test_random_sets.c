/*
 * Cameras that jitter, drop frames and restart, against the real daemon. Every output must be the
 * float64 product of one whole set. AORTC_SETS asks for more sets than the quick run has.
 */
#include <stdio.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "lib/util/tree.h"
#include "tests/support/daemon.h"
#include "tests/support/recording.h"
#include "tests/support/workers.h"

enum { A, B, SLICED, STAR, CAMERAS, MODES = 7, INPUTS = 24 + 33 + 80 + 5, SLICES = 4 };
enum { STAR_EVERY = 10, SETS_PER_RUN = 50000, PIXELS_MAX = 80 };

static const char *const names[CAMERAS] = {"a", "b", "sliced", "star"};
static const size_t sizes[CAMERAS] = {24, 33, 80, 5};
static float matrix[MODES][INPUTS];
static size_t checked;

struct run {
    bool by_count;
    struct random random;
    struct daemon daemon;
    struct port cameras[CAMERAS], modes;
    struct slice_map *slices;
    uint64_t moment, restarts;
    bool late; /* camera B still owes the moment before */
};

/* The first pixel tells the moment. */
static void make_frame(size_t camera, uint64_t moment, float *frame)
{
    struct random random = {moment * CAMERAS + camera};
    random_fill(&random, frame, sizes[camera]);
    frame[0] = (float)moment / (1 << 20);
}

static void expect_whole_set(const struct telemetry_record *record)
{
    uint64_t moment = (uint64_t)((record->fields[FIELD_ACQUIRED] + NS_PER_MS / 2) / NS_PER_MS);
    size_t count, column = 0;
    const float *star = telemetry_values(record, "star_input", &count);
    double expected[MODES] = {0};
    for (size_t camera = 0; camera < CAMERAS; camera++) {
        float frame[PIXELS_MAX];
        make_frame(camera, camera == STAR ? (uint64_t)(star[0] * (1 << 20)) : moment, frame);
        for (size_t i = 0; i < sizes[camera]; i++, column++)
            for (size_t mode = 0; mode < MODES; mode++)
                expected[mode] += (double)matrix[mode][column] * frame[i];
    }
    assert_int_equal(record->fields[FIELD_VERDICT], VERDICT_GOOD);
    assert_below(relative_error(telemetry_values(record, "reconstruct", &count), expected, MODES),
                 1e-5);
    checked++;
}

static bool one_in(struct run *run, uint64_t number)
{
    return random_below(&run->random, number) == 0;
}

/* Moments are 1 ms apart by the cameras' clocks, which jitter by up to a fifth of that. */
static struct frame stamp(struct run *run, uint64_t moment)
{
    int64_t jitter = (int64_t)random_below(&run->random, 200 * NS_PER_US) - 100 * NS_PER_US;
    return (struct frame){.atime = clock_timespec((int64_t)moment * NS_PER_MS + jitter)};
}

/* A dropped frame is counted all the same, as by a driver that reads the camera's own counter. */
static void send_whole(struct run *run, size_t camera, uint64_t moment, uint64_t count)
{
    struct frame origin = stamp(run, moment);
    make_frame(camera, moment, writer_begin(run->cameras[camera].writer));
    writer_set_count(run->cameras[camera].writer, count);
    writer_commit(run->cameras[camera].writer, &origin);
}

static void send_slices(struct run *run, size_t first, size_t end)
{
    float frame[PIXELS_MAX];
    struct frame origin = stamp(run, run->moment);
    make_frame(SLICED, run->moment, frame);
    for (size_t slice = first; slice < end; slice++)
        writer_write_slice(run->cameras[SLICED].writer, run->slices, slice, frame, &origin);
}

/* Returns whether all cameras gave the moment in time. */
static bool send_moment(struct run *run, uint64_t counters[2], bool faults)
{
    uint64_t moment = ++run->moment;
    if (moment % STAR_EVERY == 1) {
        float frame[PIXELS_MAX];
        make_frame(STAR, moment, frame);
        port_write(&run->cameras[STAR], frame);
    }
    bool whole = true;
    size_t first = random_below(&run->random, 2), split = random_below(&run->random, SLICES + 1);
    send_slices(run, 0, split);
    for (size_t turn = 0; turn < 2; turn++) {
        size_t camera = first ^ turn;
        if (camera == B && run->late)
            send_whole(run, B, moment - 1, counters[B]);
        counters[camera]++;
        bool dropped = faults && one_in(run, 50);
        if (camera == B)
            dropped |= run->late = faults && one_in(run, 50);
        if (!dropped)
            send_whole(run, camera, moment, counters[camera]);
        whole &= !dropped;
        if (one_in(run, 8))
            clock_sleep((int64_t)random_below(&run->random, 50 * NS_PER_US));
    }
    send_slices(run, split, SLICES);
    return whole;
}

static bool await_output(const struct run *run, uint64_t before, int64_t patience_ns)
{
    for (int64_t end = clock_now_ns() + patience_ns; clock_now_ns() < end;
         clock_sleep(20 * NS_PER_US))
        if (port_count(&run->modes) != before)
            return true;
    return false;
}

static void restart_camera(struct run *run, uint64_t counters[2])
{
    size_t camera = random_below(&run->random, CAMERAS);
    port_close(&run->cameras[camera]);
    run->cameras[camera] = port_create(names[camera], ELEMENT_F32, shape_2d(sizes[camera], 1));
    if (camera <= B)
        counters[camera] = 0;
    run->late &= camera != B;
    run->restarts++;
}

static bool clean_moment_is_answered(struct run *run, uint64_t counters[2])
{
    struct stream_mark mark;
    uint64_t before = port_count(&run->modes);
    send_moment(run, counters, false);
    return await_output(run, before, 5 * NS_PER_MS) &&
           stream_read_begin(run->modes.stream, &mark) && mark.origin_count == counters[A];
}

/* Sends clean moments until the last one has been answered. */
static void settle(struct run *run, uint64_t counters[2])
{
    await_or_show(clean_moment_is_answered(run, counters), daemon_log(run->daemon));
}

static struct run start(bool by_count, uint64_t seed, const char *device)
{
    struct run run = {by_count, .random = {seed}};
    random_fill(&run.random, &matrix[0][0], sizeof matrix / sizeof(float));
    save_floats("w.fits", shape_2d(INPUTS, MODES), &matrix[0][0]);
    for (size_t i = 0; i < CAMERAS; i++)
        run.cameras[i] = port_create(names[i], ELEMENT_F32, shape_2d(sizes[i], 1));
    run.slices = slice_map_even(sizes[SLICED], SLICES, NULL);
    const char *sync = by_count ? "sync = \"count\";" : "";
    run.daemon = daemon_start(
        "ao",
        textf("sensors = { a = { input = { stream = \"a\"; %s }; };"
              "  b = { input = { stream = \"b\"; %s }; };"
              "  sliced = { input = { stream = \"sliced\"; slices = %d; %s }; };"
              "  star = { input = { stream = \"star\"; sync = \"latest\"; timeout = 99; }; }; };"
              "reconstruct = { matrix = \"w.fits\"; devices = [\"%s\"]; output = \"modes\"; };"
              "record = { directory = \"t\"; }; %s",
              sync, sync, SLICES, sync, device,
              strchr(device, '/') ? "remote = { key_file = \"key\"; };" : ""));
    run.modes = port_open("modes");
    return run;
}

static void play(bool by_count, uint64_t seed, uint64_t sets, const char *device)
{
    struct run run = start(by_count, seed, device);
    uint64_t counters[2] = {0}, first = port_count(&run.modes);
    while (port_count(&run.modes) - first < sets) {
        uint64_t before = port_count(&run.modes);
        /* Most moments wait a little for their answer. The others race the daemon. */
        if (send_moment(&run, counters, true) && !one_in(&run, 4))
            await_output(&run, before, NS_PER_MS);
        if (!by_count && one_in(&run, sets < 10000 ? 300 : 3000)) {
            restart_camera(&run, counters);
            settle(&run, counters);
        }
    }
    settle(&run, counters);
    uint64_t outputs = port_count(&run.modes) - first;
    await_status(run.daemon, status.frames == outputs);
    struct status status = daemon_status(run.daemon);
    assert_int_equal(status.rejected, 0);
    assert_false(status.devices[0].lost);
    assert_int_equal(status.frames + status.missed, run.moment);
    assert_true(by_count || run.restarts > 0);
    daemon_stop(run.daemon);

    checked = 0;
    read_recording("t", expect_whole_set);
    assert_int_equal(checked, outputs);
    assert_int_equal(expect_exact_replay("t"), outputs);
    print_message("by %s: %zu sets right, %llu missed, %llu restarts\n",
                  by_count ? "count" : "time", checked, (unsigned long long)status.missed,
                  (unsigned long long)run.restarts);
    tree_remove("t");
    slice_map_free(run.slices);
    port_close(&run.modes);
    for (size_t i = 0; i < CAMERAS; i++)
        port_close(&run.cameras[i]);
}

static void every_output_is_of_one_whole_set(void **state)
{
    (void)state;
    const char *asked = getenv("AORTC_SETS");
    uint64_t sets = asked ? strtoull(asked, NULL, 10) : 4000;
    uint64_t runs = max_size((sets + SETS_PER_RUN - 1) / SETS_PER_RUN, 2);
    for (uint64_t i = 0; i < runs; i++)
        play(i % 4 == 1, i + 1, (sets + runs - 1) / runs, "cpu");
}

/* A set that is given up has already sent some of its columns to the worker. */
static void a_worker_gives_whole_sets_too(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start();
    play(true, 20, 800, textf("%s/cpu", worker.address));
    worker_stop(worker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_output_is_of_one_whole_set),
        scratch_test(a_worker_gives_whole_sets_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
