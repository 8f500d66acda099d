/*
 * The forming of sets, against docs/instruments.md. One thread plays the cameras and the loop on a
 * made-up clock, so every run is the same whatever the machine's load. All pixels of a frame hold
 * the number of its moment, and the matrix passes on the mean of each sensor's pixels.
 */
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/loop/frame_sets.h"
#include "lib/util/random.h"
#include "shm/mapping.h"
#include "tests/support/bare_pipeline.h"
#include "tests/support/daemon.h"

enum { CAMERAS_MAX = 4, PIXELS = 32, MOMENTS = 200, SEEDS = 12 };

static const int64_t PERIOD_NS = NS_PER_MS, START_NS = 1000 * NS_PER_S;

/* Every clock of the test's thread, unless it is 0. Only a sleep moves it on. */
static _Thread_local int64_t made_up_ns;

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    if (!made_up_ns)
        return (int)syscall(SYS_clock_gettime, clock_id, tp);
    *tp = clock_timespec(made_up_ns);
    return 0;
}

/* All of aortc's sleeps name the time at which they end. */
int clock_nanosleep(clockid_t clock_id, int flags, const struct timespec *req, struct timespec *rem)
{
    if (!made_up_ns)
        return (int)syscall(SYS_clock_nanosleep, clock_id, flags, req, rem);
    int64_t until_ns = req->tv_sec * NS_PER_S + req->tv_nsec;
    made_up_ns = until_ns > made_up_ns ? until_ns : made_up_ns;
    return 0;
}

/* What a camera's driver tells of a frame's time. */
enum stamps { STAMPS_OF_TRIGGER, STAMPS_NONE };

static struct rig {
    size_t count;
    enum stamps stamps;
    struct pipeline *pipeline;
    struct recorder *recorder;
    struct frame_sets *sets;
    struct port cameras[CAMERAS_MAX];
    struct reader *readers[CAMERAS_MAX];

    /* The sets so far. */
    size_t formed;
    float moments[MOMENTS][CAMERAS_MAX];
    uint64_t missed, origin_count;
} rig;

/* `inputs` has the further keys of each sensor's `input` group, and ends with NULL. */
static void rig_open_with(enum stamps stamps, const char *const *inputs)
{
    rig = (struct rig){.stamps = stamps};
    const char *sensors = "";
    for (; inputs[rig.count]; rig.count++)
        sensors = textf("%s s%zu = {input = {stream = \"c%zu\"; %s};};", sensors, rig.count,
                        rig.count, inputs[rig.count]);
    float matrix[CAMERAS_MAX * CAMERAS_MAX * PIXELS] = {0};
    for (size_t i = 0; i < rig.count * PIXELS; i++)
        matrix[i / PIXELS * rig.count * PIXELS + i] = 1.0F / PIXELS;
    save_floats("w.fits", shape_2d(rig.count * PIXELS, rig.count), matrix);
    rig.pipeline = bare_open(
        textf("sensors = {%s}; reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};",
              sensors),
        shape_2d(PIXELS, 1));
    struct error err;
    rig.recorder = recorder_create(&err);
    assert_ok(rig.recorder &&
                  recorder_prepare(rig.recorder, pipeline_generation(rig.pipeline), 1, &err) == 0,
              err);
    recorder_adopt(rig.recorder, rig.pipeline);
    rig.sets = frame_sets_create(rig.pipeline, rig.recorder);
    made_up_ns = START_NS;
    for (size_t i = 0; i < rig.count; i++) {
        rig.cameras[i] = port_create(textf("c%zu", i), ELEMENT_F32, shape_2d(PIXELS, 1));
        rig.readers[i] = reader_open(rig.cameras[i].stream,
                                     &(struct reader_options){.wait = READER_WATCH}, &err);
        assert_ok(rig.readers[i], err);
        frame_sets_set_input(rig.sets, i, rig.readers[i], ELEMENT_F32, true);
    }
}

#define rig_open(stamps, ...) rig_open_with(stamps, (const char *[]){__VA_ARGS__, NULL})

static void rig_open_alike(enum stamps stamps, size_t count, const char *input)
{
    const char *inputs[CAMERAS_MAX + 1] = {0};
    for (size_t i = 0; i < count; i++)
        inputs[i] = input;
    rig_open_with(stamps, inputs);
}

static void rig_close(void)
{
    frame_sets_drop(rig.sets);
    made_up_ns = 0;
    frame_sets_free(rig.sets);
    recorder_finish(rig.recorder);
    recorder_free(rig.recorder);
    pipeline_free(rig.pipeline);
    for (size_t i = 0; i < rig.count; i++) {
        reader_close(rig.readers[i]);
        port_close(&rig.cameras[i]);
    }
}

static int leave_made_up_time(void **state)
{
    made_up_ns = 0;
    return scratch_teardown(state);
}

static int64_t time_of(uint64_t moment)
{
    return START_NS + (int64_t)moment * PERIOD_NS;
}

/* The driver counts triggers, so cnt0 is the moment even after a dropped frame. */
static void send_at(size_t camera, uint64_t moment, int64_t atime_ns)
{
    struct port *port = &rig.cameras[camera];
    float *pixels = writer_begin(port->writer);
    for (size_t i = 0; i < PIXELS; i++)
        pixels[i] = (float)moment;
    writer_set_count(port->writer, moment);
    writer_commit(port->writer, &(struct frame){.atime = clock_timespec(atime_ns)});
    if (rig.stamps == STAMPS_NONE)
        memset(&((struct milk_header *)port->stream->header)->atime, 0, sizeof(struct timespec));
}

static void send(size_t camera, uint64_t moment)
{
    send_at(camera, moment, time_of(moment));
}

static void compute_set(void)
{
    struct frame_set set;
    assert_true(frame_sets_use(rig.sets, &set));
    assert_int_equal(pipeline_compute(rig.pipeline, set.missed), VERDICT_GOOD);
    pipeline_complete(rig.pipeline);
    const struct vector *means =
        generation_vector(pipeline_generation(rig.pipeline), "reconstruct");
    assert_in_range(rig.formed, 0, MOMENTS - 1);
    memcpy(rig.moments[rig.formed++], vector_values(means), rig.count * sizeof(float));
    pipeline_rest(rig.pipeline);
    rig.missed += set.missed;
    rig.origin_count = set.origin->count;
}

/* The loop looks at its cameras, at least once, until that time. */
static void run_until(int64_t deadline_ns)
{
    static struct sampled_streams none;
    do {
        if (frame_sets_gather(rig.sets, &none, deadline_ns))
            compute_set();
    } while (made_up_ns < deadline_ns);
}

static void run_for(int64_t time_ns)
{
    run_until(made_up_ns + time_ns);
}

static void send_to_all(uint64_t moment)
{
    run_until(time_of(moment));
    for (size_t i = 0; i < rig.count; i++)
        send(i, moment);
    run_for(1);
}

/* Expects each set to be of one moment, later than the last set's. Marks those moments. */
static void expect_no_mixed_set(bool has_set[MOMENTS + 1])
{
    for (size_t set = 0; set < rig.formed; set++) {
        float moment = rig.moments[set][0];
        for (size_t i = 1; i < rig.count; i++)
            if (rig.moments[set][i] != moment)
                fail_because("a set has moments %g and %g", moment, rig.moments[set][i]);
        assert_true(set == 0 || moment > rig.moments[set - 1][0]);
        has_set[(size_t)moment] = true;
    }
}

/*
 * After a whole set of the moment `last`, each camera's frames are either used or missed, and so
 * are the sets.
 */
static void expect_all_counted(uint64_t last)
{
    struct sensor_report sensors[CAMERAS_MAX];
    assert_int_equal(rig.origin_count, last);
    assert_int_equal(frame_sets_report(rig.sets, sensors), rig.missed);
    assert_int_equal(rig.missed, last - rig.formed);
    for (size_t i = 0; i < rig.count; i++) {
        assert_int_equal(sensors[i].frames, rig.formed);
        assert_int_equal(sensors[i].missed, last - rig.formed);
    }
}

static const struct way {
    const char *input;
    enum stamps stamps;
    bool by_arrival;
} ways[] = {
    {"sync = \"count\";", STAMPS_NONE, false},    {"", STAMPS_OF_TRIGGER, false},
    {"window = 4e-4;", STAMPS_OF_TRIGGER, false}, {"", STAMPS_NONE, true},
    {"window = 4e-4;", STAMPS_NONE, true},
};

/*
 * Whether a moment that every camera gave must become a set. The first few need not, while the
 * default window is not known.
 */
static bool must_form(const struct way *way, size_t moment)
{
    return moment >= 6 || (*way->input && !way->by_arrival);
}

/*
 * The cameras deliver a moment in any order, within a fifth of the period, and each drops one frame
 * in ten. With `busy`, the loop often does not look in between. True if no camera dropped it.
 */
static bool play_moment(struct random *random, uint64_t moment, bool busy)
{
    bool whole = true;
    size_t first = random_below(random, rig.count);
    int64_t arrival_ns = time_of(moment);
    for (size_t turn = 0; turn < rig.count; turn++) {
        arrival_ns += 1 + (int64_t)random_below(random, PERIOD_NS / 5 / CAMERAS_MAX);
        if (busy && random_below(random, 2))
            clock_sleep_until(arrival_ns);
        else
            run_until(arrival_ns);
        int64_t jitter_ns = (int64_t)random_below(random, PERIOD_NS / 5);
        bool dropped = random_below(random, 10) == 0;
        if (!dropped)
            send_at((first + turn) % rig.count, moment, time_of(moment) + jitter_ns);
        whole &= !dropped;
    }
    return whole;
}

static void play_night(bool busy)
{
    for (size_t run = 0; run < SEEDS * COUNT_OF(ways); run++) {
        struct random random = {run};
        const struct way *way = &ways[run % COUNT_OF(ways)];
        rig_open_alike(way->stamps, 1 + run % CAMERAS_MAX, way->input);
        bool whole[MOMENTS + 1] = {0}, has_set[MOMENTS + 1] = {0};
        for (uint64_t moment = 1; moment < MOMENTS - 1; moment++)
            whole[moment] = play_moment(&random, moment, busy);
        send_to_all(MOMENTS - 1);
        send_to_all(MOMENTS);
        expect_no_mixed_set(has_set);
        for (size_t moment = 1; !busy && moment < MOMENTS - 1; moment++)
            if (whole[moment] && !has_set[moment] && must_form(way, moment))
                fail_because("run %zu: moment %zu has no set", run, moment);
        assert_true(rig.formed > MOMENTS / 20);
        expect_all_counted(MOMENTS);
        rig_close();
    }
}

static void every_moment_that_all_cameras_give_becomes_a_set(void **state)
{
    (void)state;
    play_night(false);
}

static void a_loop_that_looks_away_never_mixes_moments(void **state)
{
    (void)state;
    play_night(true);
}

static bool is_doubted(void)
{
    struct sensor_report sensors[CAMERAS_MAX];
    frame_sets_report(rig.sets, sensors);
    return sensors[1].doubted;
}

/* The second camera's frames come `lag_ns` late, and its cnt0 falls behind by 1 at `slip`. */
static void play_lagging(uint64_t first, int64_t lag_ns, uint64_t slip)
{
    uint64_t late = first;
    for (uint64_t moment = first + 2; moment < MOMENTS; moment++) {
        for (; time_of(late) + lag_ns < time_of(moment); late++) {
            run_until(time_of(late) + lag_ns);
            send_at(1, late, made_up_ns);
            ((struct milk_header *)rig.cameras[1].stream->header)->cnt0 -= late >= slip;
            run_for(1);
        }
        run_until(time_of(moment));
        send_at(0, moment, made_up_ns);
        run_for(1);
    }
}

/* The stamps are those of a driver that gives the time of writing, or there are none. */
static void a_camera_that_is_most_of_a_frame_late_is_never_paired_with_the_next(void **state)
{
    (void)state;
    for (int64_t run = 0; run < 2 * 15; run++) {
        int64_t tenths = run / 2;
        if (tenths == 5 || tenths == 10)
            continue;
        rig_open_alike(run % 2 ? STAMPS_NONE : STAMPS_OF_TRIGGER, 2, "");
        play_lagging(1, tenths * PERIOD_NS / 10, MOMENTS / 2);
        expect_no_mixed_set((bool[MOMENTS + 1]){0});
        assert_int_equal(is_doubted(), tenths > 5);
        assert_true(tenths > 5 || rig.formed > MOMENTS - 10);
        rig_close();
    }
}

static void cameras_whose_counts_differ_by_one_are_paired_if_the_times_are_clear(void **state)
{
    (void)state;
    for (int given = 0; given < 2; given++) {
        rig_open_alike(STAMPS_OF_TRIGGER, 2, given ? "window = 4e-4;" : "");
        play_lagging(2, PERIOD_NS / (given ? 4 : 17), 0);
        expect_no_mixed_set((bool[MOMENTS + 1]){0});
        assert_true(!is_doubted() && rig.formed > MOMENTS - 10);
        rig_close();
    }
}

static void the_window_decides_whether_two_times_agree(void **state)
{
    (void)state;
    const int64_t window_ns = PERIOD_NS / 4;
    const int64_t offsets_ns[] = {0, window_ns, window_ns + 1, -window_ns, -window_ns - 1};
    for (size_t i = 0; i < 2 * COUNT_OF(offsets_ns); i++) {
        rig_open(STAMPS_OF_TRIGGER, i % 2 ? "window = 2.5e-4;" : "",
                 i % 2 ? "" : "window = 2.5e-4;");
        send(0, 1);
        send_at(1, 1, time_of(1) + offsets_ns[i / 2]);
        run_for(100 * NS_PER_MS);
        assert_int_equal(rig.formed, labs(offsets_ns[i / 2]) <= window_ns);
        rig_close();
    }
}

static void a_frame_keeps_its_place_for_a_camera_that_is_behind(void **state)
{
    (void)state;
    for (uint64_t lag = 1; lag <= 25; lag += 6) {
        rig_open_alike(STAMPS_OF_TRIGGER, 2, lag % 4 == 1 ? "sync = \"count\";" : "");
        for (uint64_t moment = 1; moment <= MOMENTS; moment++) {
            run_until(time_of(moment));
            send(0, moment);
            if (moment > lag)
                send(1, moment - lag);
        }
        expect_no_mixed_set((bool[MOMENTS + 1]){0});
        /* A frame waits for 20 ms, and its camera's newer frames are missed meanwhile. */
        if (lag < 20)
            assert_in_range(rig.formed, MOMENTS / (lag + 1) - 2, MOMENTS);
        else
            assert_int_equal(rig.formed, 0);
        rig_close();
    }
}

static void the_first_frames_are_a_set_if_silence_follows(void **state)
{
    (void)state;
    const struct {
        int64_t apart_ms, silence_ms;
        bool forms;
    } cases[] = {{2, 51, true}, {49, 51, true}, {2, 49, false}, {51, 200, false}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        rig_open_alike(i % 2 ? STAMPS_NONE : STAMPS_OF_TRIGGER, 2, "");
        send_at(0, 1, made_up_ns);
        run_for(cases[i / 2].apart_ms * NS_PER_MS);
        send_at(1, 1, made_up_ns);
        run_for(cases[i / 2].silence_ms * NS_PER_MS);
        send_at(0, 2, made_up_ns);
        run_for(100 * NS_PER_MS);
        assert_int_equal(rig.formed, cases[i / 2].forms);
        expect_no_mixed_set((bool[MOMENTS + 1]){0});
        rig_close();
    }
}

static void a_held_frame_is_the_newest_and_no_older_than_its_timeout(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct random random = {seed};
        rig_open(STAMPS_OF_TRIGGER, "sync = \"latest\"; timeout = 0.01075;", "");
        uint64_t newest = 0, expired = 0;
        for (uint64_t moment = 1; moment <= MOMENTS; moment++) {
            run_until(time_of(moment));
            if (random_below(&random, 10) == 0)
                send(0, newest = moment);
            run_for(PERIOD_NS / 2);
            size_t before = rig.formed;
            send(1, moment);
            run_for(1);
            bool fresh = newest && moment - newest <= 10;
            assert_int_equal(rig.formed, before + fresh);
            assert_true(!fresh ||
                        (rig.moments[before][0] == (float)newest &&
                         rig.moments[before][1] == (float)moment && rig.origin_count == moment));
            expired += !fresh;
        }
        assert_in_range(expired, 1, MOMENTS - 1);
        assert_int_equal(frame_sets_report(rig.sets, (struct sensor_report[2]){0}), expired);
        rig_close();
    }
}

/* Whether the loop must open now. If so, expects that event, and `sensor` to be blamed or none. */
static bool times_out(enum loop_event expected, const char *sensor)
{
    enum loop_event event;
    const char *culprit;
    if (!frame_sets_timed_out(rig.sets, made_up_ns, START_NS, &event, &culprit))
        return false;
    assert_int_equal(event, expected);
    if (sensor)
        assert_contains(culprit ? culprit : "", sensor);
    else
        assert_null(culprit);
    return true;
}

/* The others' frames are kept for longer than the timeout, and must not be taken for silence. */
static void the_silent_camera_is_named_at_its_timeout(void **state)
{
    (void)state;
    for (size_t silent = 0; silent < 3; silent++) {
        rig_open_alike(STAMPS_OF_TRIGGER, 3, "timeout = 0.0105;");
        for (uint64_t moment = 1; moment <= 60; moment++) {
            run_until(time_of(moment));
            for (size_t i = 0; i < rig.count; i++)
                if (i != silent || moment <= 20)
                    send(i, moment);
            run_for(1);
            assert_int_equal(times_out(EVENT_INPUT_LOST, textf("sensor s%zu", silent)),
                             moment > 30);
            assert_int_equal(frame_sets_flowing(rig.sets), moment <= 30);
        }
        rig_close();
    }
}

static void cameras_that_run_out_of_step_time_out_with_no_culprit(void **state)
{
    (void)state;
    rig_open_alike(STAMPS_OF_TRIGGER, 2, "timeout = 0.0505;");
    for (uint64_t moment = 1; moment <= 90; moment++) {
        run_until(time_of(moment));
        send(0, moment);
        send_at(1, moment, time_of(moment) - (moment > 20 ? NS_PER_S : 0));
        run_for(1);
        assert_int_equal(times_out(EVENT_NO_SETS, NULL), moment > 70);
    }
    assert_int_equal(rig.formed, 20);
    rig_close();
}

static void a_dropped_set_is_missed_only_if_it_had_begun(void **state)
{
    (void)state;
    rig_open_alike(STAMPS_OF_TRIGGER, 2, "");
    send_to_all(1);
    frame_sets_drop(rig.sets);
    assert_int_equal(frame_sets_begun_ns(rig.sets), 0);
    run_until(time_of(2));
    send(1, 2);
    run_for(1);
    assert_int_equal(frame_sets_begun_ns(rig.sets), time_of(2));
    assert_false(frame_sets_use(rig.sets, &(struct frame_set){0}));
    frame_sets_drop(rig.sets);
    assert_int_equal(frame_sets_begun_ns(rig.sets), 0);
    send(0, 2);
    send_to_all(3);
    assert_int_equal(rig.formed, 2);
    expect_all_counted(3);
    rig_close();
}

static void the_lead_multiplies_only_when_no_camera_has_pixels_waiting(void **state)
{
    (void)state;
    static struct sampled_streams none;
    rig_open_alike(STAMPS_OF_TRIGGER, 3, "sync = \"count\";");
    const struct multiply *multiply = pipeline_generation(rig.pipeline)->first_multiply;
    send_to_all(1);
    for (size_t i = 0; i < 3; i++)
        send(i, 2);
    assert_true(frame_sets_gather(rig.sets, &none, made_up_ns + 1));
    assert_false(multiply->pending);
    compute_set();
    send(0, 3);
    send(2, 3);
    assert_false(frame_sets_gather(rig.sets, &none, made_up_ns + 1));
    assert_true(multiply->pending);
    send(1, 3);
    run_for(1);
    assert_int_equal(rig.formed, 3);
    assert_memory_equal(rig.moments[2], ((float[]){3, 3, 3}), 3 * sizeof(float));
    rig_close();
}

/* Whichever camera has TAI, and although this host's clocks know of no offset. */
static void a_camera_on_tai_forms_sets_with_a_camera_on_utc(void **state)
{
    (void)state;
    for (size_t on_tai = 0; on_tai < 2; on_tai++) {
        rig_open_alike(STAMPS_OF_TRIGGER, 2, "");
        for (uint64_t moment = 1; moment <= 40; moment++) {
            run_until(time_of(moment));
            for (size_t i = 0; i < rig.count; i++)
                if (moment != 20 + 5 * i)
                    send_at(i, moment, time_of(moment) + (i == on_tai ? 37 * NS_PER_S : 0));
            run_for(1);
        }
        bool has_set[MOMENTS + 1] = {0};
        expect_no_mixed_set(has_set);
        assert_int_equal(rig.formed, 38);
        assert_false(has_set[20] || has_set[25]);
        rig_close();
    }
}

int main(void)
{
#define sets_test(test) cmocka_unit_test_setup_teardown(test, scratch_setup, leave_made_up_time)
    const struct CMUnitTest tests[] = {
        sets_test(every_moment_that_all_cameras_give_becomes_a_set),
        sets_test(a_loop_that_looks_away_never_mixes_moments),
        sets_test(a_camera_that_is_most_of_a_frame_late_is_never_paired_with_the_next),
        sets_test(cameras_whose_counts_differ_by_one_are_paired_if_the_times_are_clear),
        sets_test(a_camera_on_tai_forms_sets_with_a_camera_on_utc),
        sets_test(the_window_decides_whether_two_times_agree),
        sets_test(a_frame_keeps_its_place_for_a_camera_that_is_behind),
        sets_test(the_first_frames_are_a_set_if_silence_follows),
        sets_test(a_held_frame_is_the_newest_and_no_older_than_its_timeout),
        sets_test(the_silent_camera_is_named_at_its_timeout),
        sets_test(cameras_that_run_out_of_step_time_out_with_no_culprit),
        sets_test(a_dropped_set_is_missed_only_if_it_had_begun),
        sets_test(the_lead_multiplies_only_when_no_camera_has_pixels_waiting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
