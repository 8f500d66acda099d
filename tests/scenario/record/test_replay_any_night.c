/*
 * Whatever happens to the real daemon while its cameras run, the recording replays bit for bit.
 * The steps are seeded. Where the frames fall among them is left to the scheduler.
 */
#include <math.h>
#include <pthread.h>

#include "base/memory.h"
#include "lib/steer/client.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/recording.h"

enum { SIDE = 8, PIXELS = SIDE * SIDE, MODES = 6, ACTUATORS = 12, PORTS_MAX = 4, STEPS = 120 };

enum { TICK_NS = 300000, TICKS_PER_STEP = 5 };

enum light { LIGHT_GOOD, LIGHT_DIM, LIGHT_NOT_FINITE, LIGHT_PAUSED };

/* The lists end with NULL. */
struct night {
    const char *settings;
    const char *cameras[PORTS_MAX]; /* camera i gives a frame once in every[i] */
    int every[PORTS_MAX];
    const char *streams[PORTS_MAX + 1]; /* of ACTUATORS values, which another program writes */
    const char *const (*changes)[3];    /* a key and two values */

    struct port ports[PORTS_MAX];
    _Atomic enum light light;
    atomic_int ticks;
    atomic_bool over;
};

static void *play_cameras(void *argument)
{
    struct night *night = argument;
    struct random random = {1};
    for (; !night->over; clock_sleep(TICK_NS)) {
        int tick = night->ticks++;
        enum light light = night->light;
        for (size_t camera = 0; night->cameras[camera] && light != LIGHT_PAUSED; camera++) {
            float frame[PIXELS];
            for (size_t i = 0; i < PIXELS; i++)
                frame[i] = (float)((light == LIGHT_DIM ? 0.01 : 1) * (1 + random_uniform(&random)));
            if (light == LIGHT_NOT_FINITE && random_below(&random, 2))
                frame[0] = NAN;
            if (tick % night->every[camera] == 0)
                port_write(&night->ports[camera], frame);
        }
    }
    return NULL;
}

/* The daemon may well refuse the request, and that is no failure. */
static void steer(enum steer_verb verb, const char *key, const char *value)
{
    free(steer_send(NULL, "ao", &(struct steer_request){verb, key, .value = value}, PATIENCE_S,
                    &(struct error){0}));
}

static void change_setting(const struct night *night, struct daemon daemon, struct random *random)
{
    size_t count = 0;
    while (night->changes[count][0])
        count++;
    const char *const *change = night->changes[random_below(random, count)];
    daemon_set(daemon, change[0], change[1 + random_below(random, 2)]);
}

static void write_stream(const struct night *night, struct random *random)
{
    size_t count = 1;
    while (night->streams[count])
        count++;
    float values[ACTUATORS];
    random_fill(random, values, ACTUATORS);
    for (size_t i = 0; i < ACTUATORS; i++)
        values[i] *= 0.1F;
    struct port port = port_open(night->streams[random_below(random, count)]);
    port_write(&port, values);
    port_close(&port);
}

/* Unless the cameras are paused, each step is followed by frames that it affects. */
static void let_frames_pass(const struct night *night)
{
    int first = night->ticks;
    await(night->ticks >= first + TICKS_PER_STEP);
}

static void take_step(struct night *night, struct daemon daemon, struct random *random)
{
    uint64_t choice = random_below(random, 16);
    if (choice < 4)
        change_setting(night, daemon, random);
    else if (choice < 6)
        write_stream(night, random);
    else if (choice < 10)
        steer(STEER_CLOSE, "blend", NULL);
    else if (choice < 11)
        steer(STEER_OPEN, NULL, NULL);
    else if (choice < 12)
        steer(STEER_ZERO, NULL, NULL);
    else
        night->light = choice < 14 ? LIGHT_GOOD : 1 + random_below(random, 3);
    let_frames_pass(night);
}

/* Returns the replay's report. */
static json_t *record_and_replay(struct night *night)
{
    const char *seed = getenv("AORTC_TEST_SEED");
    struct random random = {seed ? strtoull(seed, NULL, 10) : 1};
    save_small_values("w.fits", shape_2d(PIXELS, MODES), 2);
    save_small_values("w2.fits", shape_2d(PIXELS, MODES), 3);
    save_small_values("m.fits", shape_3d(4, 3, MODES), 4);
    save_small_values("p.fits", shape_2d(3 * MODES, MODES), 5);
    save_small_values("g.fits", shape_2d(MODES, MODES), 10);
    save_small_values("stream:flat", shape_2d(4, 3), 6);
    for (size_t i = 0; night->cameras[i]; i++)
        night->ports[i] = port_create(night->cameras[i], ELEMENT_F32, shape_2d(SIDE, SIDE));
    struct daemon daemon = daemon_start("ao", night->settings);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, play_cameras, night), 0);
    for (size_t step = 0; step < STEPS; step++)
        take_step(night, daemon, &random);
    night->light = LIGHT_GOOD;
    uint64_t frames = daemon_status(daemon).frames;
    await((steer(STEER_CLOSE, "blend", NULL), daemon_status(daemon).frames > frames + 50));
    night->over = true;
    pthread_join(thread, NULL);
    await_status(daemon, status.recorded == status.frames);
    daemon_stop(daemon);

    /* `resolve` makes of a recording just what the daemon wrote beside it. */
    const char *script = "cat t/*/resolved-* >stored && \"$0\" resolve --print t | cmp - stored";
    expect_status(run_program("sh", "-c", script, build_path("aortc")), 0);

    /* A trial follows the same events, and what it writes is a true recording too. */
    expect_status(run_aortc("replay", "t", "record.every=1", "--output", "trial"), 0);
    expect_status(run_aortc("replay", "trial"), 0);
    return expect_json(run_aortc("replay", "t", "--json"));
}

static void expect_compared(json_t *report, const char *stage)
{
    assert_true(json_number_at(report, textf("stages.%s.recorded_rms", stage)) > 0);
}

static void a_closed_loop_behind_its_gate(void **state)
{
    (void)state;
    static const char *const changes[][3] = {
        {"control.gain[0:2]", "0", "0.5"},
        {"control.predictor", "none", "p.fits"},
        {"control.on_fault", "zero", "hold"},
        {"control.max_step", "none", "0.3"},
        {"project.max_step", "none", "0.02"},
        {"project.max_difference", "none", "0.2"},
        {"project.max[0:6]", "0.05", "1"},
        {"reconstruct.matrix", "w.fits", "w2.fits"},
        {"input.timeout", "0.005", "100"},
        {"control.modal_response", "none", "g.fits"},
        {0},
    };
    static struct night night = {
        "input = {stream = \"wfs\";}; calibrate = {normalize = true; scale = 50;};"
        "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};"
        "control = {gain = 0.4; leak = 0.1; delay = 1.5; predictor_mix = 0.3; blend_frames = 20;"
        "           max_rejected = 10;};"
        "project = {modes = \"m.fits\"; min = -1; max = 1; max_step = 0.02; devices = [\"cpu\"];"
        "           offset = \"stream:flat\"; output = \"dm\";};"
        "record = {directory = \"t\"; frames_per_file = 200;"
        "          stages = [\"input\", \"reconstruct\", \"control\", \"open_loop\", "
        "\"project\"];};",
        {"wfs"},
        {1},
        {"flat", "flat", "dm"},
        .changes = changes};
    json_t *report = record_and_replay(&night);
    expect_compared(report, "project");
    json_decref(report);
}

static void a_mirror_without_a_controller(void **state)
{
    (void)state;
    static const char *const changes[][3] = {
        {"project.max_step", "0.001", "0.02"},
        {"project.max", "0.05", "1"},
        {0},
    };
    static struct night night = {
        "input = {stream = \"wfs\";}; reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};"
        "project = {modes = \"m.fits\"; max_step = 0.001; devices = [\"cpu\"];"
        "           offset = \"stream:flat\"; output = \"dm\";};"
        "record = {directory = \"t\"; stages = [\"input\", \"project\"];};",
        {"wfs"},
        {1},
        {"flat", "dm"},
        .changes = changes};
    json_t *report = record_and_replay(&night);
    expect_compared(report, "project");
    json_decref(report);
}

static void three_sensors_and_three_mirrors(void **state)
{
    (void)state;
    static const char *const changes[][3] = {
        {"control.gain[0:2]", "0", "0.5"},
        {"control.on_fault", "zero", "hold"},
        {"sensors.Star.calibrate.scale", "1", "2"},
        {"sensors.Star.calibrate.reference", "none", "stream:bias"},
        {"sensors.b.centroid.threshold", "0", "0.5"},
        {"mirrors.wide.max_step", "none", "0.02"},
        {"mirrors.wide.max[0:6]", "0.05", "1"},
        {"mirrors.slow.offload.gain", "0.1", "0.3"},
        {"control.modal_response", "none", "g.fits"},
        {0},
    };
    static struct night night = {
        "sensors = {"
        "  a = {input = {stream = \"a\"; sync = \"count\"; timeout = 100;};"
        "       calibrate = {normalize = true; scale = 50;};};"
        "  Star = {input = {stream = \"star\"; sync = \"latest\"; timeout = 100;};"
        "          calibrate = {reference = \"stream:bias\";};};"
        "  b = {input = {stream = \"b\"; sync = \"count\"; timeout = 100;};"
        "       centroid = {size = 2; grid = [3, 2]; reference = \"stream:slopes\";};};};"
        "reconstruct = {matrix = \"all.fits\"; devices = [\"cpu\"];};"
        "control = {gain = 0.4; leak = 0.1; delay = 1.5; blend_frames = 20; max_rejected = 10;"
        "           modal_response = \"g.fits\";};"
        "mirrors = {"
        "  wide = {modes = \"m.fits\"; min = -1; max = 1; devices = [\"cpu\"];"
        "          offset = \"stream:flat\"; output = \"dm\";};"
        "  poked = {modes = \"m.fits\"; min = -1; max = 1; max_step = 0.05; devices = [\"cpu\"];"
        "           channels = [\"poke\"]; output = \"dm2\";};"
        "  slow = {modes = \"m.fits\"; min = -1; max = 1; devices = [\"cpu\"];"
        "          offload = {frames = 5; gain = 0.2;}; output = \"mount\";};};"
        "record = {directory = \"t\"; frames_per_file = 200;"
        "          stages = [\"input\", \"centroid\", \"control\", \"project\"];};",
        {"a", "star", "b"},
        {1, 7, 1},
        {"flat", "slopes", "poke", "dm"},
        .changes = changes};
    save_small_values("all.fits", shape_2d(2 * PIXELS + ACTUATORS, MODES), 7);
    save_small_values("stream:bias", shape_2d(SIDE, SIDE), 8);
    save_small_values("stream:slopes", shape_2d(ACTUATORS, 1), 9);
    json_t *report = record_and_replay(&night);
    static const char *const stages[] = {"b_centroid", "wide_project", "poked_project",
                                         "slow_project"};
    for (size_t i = 0; i < COUNT_OF(stages); i++)
        expect_compared(report, stages[i]);
    json_decref(report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_closed_loop_behind_its_gate),
        scratch_test(a_mirror_without_a_controller),
        scratch_test(three_sensors_and_three_mirrors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
