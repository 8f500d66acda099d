/*
 * An operator gives commands and changes settings in a random order, among faults of every kind,
 * while observers judge each write to three mirrors: the one that the camera sees, which has
 * channels, a second on some of its modes, and a slow one. The seed fixes what is done, though not
 * on which frame it takes effect.
 *
 * AORTC_RANDOM_SEED picks another order. AORTC_RANDOM_FRAMES goes on until so many frames have
 * driven the mirror.
 */
#include <glob.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/util/tree.h"
#include "tests/support/faulty_device.h"
#include "tests/support/observed_loop.h"
#include "tests/support/streams.h"

static struct observed_loop loop;
static struct mirror_observer *const mirror = &loop.mirror;
static struct mirror_observer retired; /* of the stream that the mirror had until just now */
static struct mirror_observer others[2];
static struct mirror_observer *const second = &others[0], *const slow = &others[1];
static float offset[OBSERVED_ACTUATORS], piston; /* the latter is what the channels add */
static struct random choices;
static bool closed; /* unless saturation or the guard has opened it since the last look */
static uint64_t openings;

static bool chance(double probability)
{
    return random_uniform(&choices) < probability;
}

static size_t up_to(size_t most)
{
    return 1 + random_below(&choices, most);
}

/* A multiple of 1/1024, which text and float32 hold exactly. */
static float between(double low, double high)
{
    return (float)(round(1024 * (low + (high - low) * random_uniform(&choices))) / 1024);
}

static void fill(float *values, size_t count, double low, double high)
{
    for (size_t i = 0; i < count; i++)
        values[i] = between(low, high);
}

static const char *number(double value)
{
    return isfinite(value) ? textf("%.10f", value) : "none";
}

static void require(bool condition, const char *otherwise)
{
    if (!condition)
        observed_loop_fail(&loop, otherwise);
}

static void require_text(const char *text, const char *part)
{
    require(text && strstr(text, part),
            textf("expected \"%s\", not \"%s\"", part, text ? text : ""));
}

static void play(enum frame_kind kind, size_t frames)
{
    observed_loop_play(&loop, kind, frames);
}

static void permit(enum permission permission)
{
    observed_loop_permit(&loop, permission);
}

static const char *ask(enum steer_verb verb, const char *key, const char *value)
{
    return observed_loop_ask(&loop, FRAME_GOOD, verb, key, value);
}

static void must(const char *refusal)
{
    require(!refusal, refusal);
}

static void set(const char *key, const char *value)
{
    must(ask(STEER_SET, key, value));
}

/* Opening and closing. */

static void open_loop(void)
{
    must(ask(STEER_OPEN, NULL, NULL));
    permit(MAY_NOT_WRITE);
    closed = false;
}

/* These may come at any time, since the operator here also sets gains that run away. */
static bool blames_command(const char *reason)
{
    return strstr(reason, "saturation") || strstr(reason, "runaway");
}

/* A refusal comes after a fresh status. Nothing writes the mirror from then until the next frame.
 */
static void catch_up(void)
{
    require_text(observed_loop_ask(&loop, FRAME_NONE, STEER_SET, "control.gian", "1"), "gian");
    struct status status = daemon_status(loop.daemon);
    require(!strstr(status.last_error, "gian"), "a mistyped set became the loop's error");
    require(closed || !status.closed, "the loop closed by itself");
    if (closed && !status.closed) {
        require(blames_command(status.open_reason), textf("%s", status.open_reason));
        open_loop();
    }
}

static bool at_zero(void)
{
    return observer_distance(mirror) + observer_distance(second) + observer_distance(slow) < 1e-6;
}

static void zero(void)
{
    enum frame_kind meanwhile = chance(0.3)             ? FRAME_NONE
                                : closed || chance(0.7) ? FRAME_GOOD
                                                        : FRAME_NAN;
    bool drives_on = closed && meanwhile == FRAME_GOOD;
    permit(drives_on ? MAY_DRIVE : MAY_APPROACH);
    must(observed_loop_ask(&loop, meanwhile, STEER_ZERO, NULL, NULL));
    require(drives_on || at_zero(), "zero returned before it had arrived");
    permit(closed ? MAY_DRIVE : MAY_NOT_WRITE);
}

static void close_loop(void)
{
    if (closed)
        return;
    play(FRAME_GOOD, 10);
    bool zeroed = chance(0.3);
    if (zeroed)
        zero();
    permit(MAY_DRIVE);
    uint64_t before = mirror->seen;
    const char *refusal = ask(STEER_CLOSE, NULL, NULL);
    if (refusal) {
        require(!zeroed && mirror->seen == before, refusal);
        require_text(refusal, "--blend");
        must(ask(STEER_CLOSE, STEER_BLEND, NULL));
    }
    closed = true;
}

/* For a fault, which needs a loop that is closed at this very moment. */
static void be_closed(void)
{
    for (catch_up(); !closed; catch_up())
        close_loop();
}

/* Plays such frames until the loop opens, for that reason unless a runaway comes first. */
static void expect_opening(enum frame_kind kind, const char *reason)
{
    for (int64_t since = clock_now_ns(); daemon_status(loop.daemon).closed; play(kind, 20)) {
        require(clock_now_ns() - since < PATIENCE_S * NS_PER_S, "the loop stayed closed");
        must(retired.port.stream ? observer_look(&retired) : NULL);
    }
    const char *given = textf("%s", daemon_status(loop.daemon).open_reason);
    if (!blames_command(given)) {
        require_text(given, reason);
        bool ramps = mirror->zero_on_fault && !strstr(reason, "mirror's stream");
        permit(ramps ? MAY_APPROACH : MAY_NOT_WRITE);
        play(kind, 20);
        if (ramps && chance(0.7))
            await((play(kind, 1), at_zero()));
        if (!ramps)
            play(FRAME_GOOD, 20);
    }
    openings++;
    open_loop();
}

static void zero_and_think_better_of_it(void)
{
    struct pending_request *zeroing = must_alloc(1, sizeof *zeroing);
    zeroing->request.verb = STEER_ZERO;
    permit(closed ? MAY_DRIVE : MAY_APPROACH);
    uint64_t before = mirror->seen;
    request_begin(zeroing);
    await((play(FRAME_NONE, 1), mirror->seen > before || zeroing->answered));
    open_loop();
    const char *refusal = request_finish(zeroing, &loop, FRAME_GOOD);
    free(zeroing);
    if (refusal)
        require_text(refusal, "stopped on its way");
}

/* Settings. */

static void change_limits(const struct mirror_limits *next, enum steer_verb verb, const char *key,
                          const char *value)
{
    mirror->coming = next;
    must(ask(verb, key, value));
    mirror->limits = *next;
    mirror->coming = NULL;
}

static double some_step(void)
{
    return chance(0.2) ? INFINITY : between(0.03, 0.3);
}

static double some_difference(void)
{
    return chance(0.3) ? INFINITY : between(0.4, 1);
}

static void set_step(void)
{
    struct mirror_limits next = mirror->limits;
    next.step = some_step();
    change_limits(&next, STEER_SET, "mirrors.dm.max_step", number(next.step));
}

static void set_difference(void)
{
    struct mirror_limits next = mirror->limits;
    next.difference = some_difference();
    change_limits(&next, STEER_SET, "mirrors.dm.max_difference", number(next.difference));
}

static void set_range(void)
{
    struct mirror_limits next = mirror->limits;
    bool top = chance(0.5), each = chance(0.6);
    float values[OBSERVED_ACTUATORS];
    fill(values, OBSERVED_ACTUATORS, top ? 0.25 : -1, top ? 1 : -0.25);
    for (size_t i = 0; i < OBSERVED_ACTUATORS; i++)
        (top ? next.max : next.min)[i] = values[each ? i : 0];
    const char *file = top ? "max.fits" : "min.fits";
    save_floats(file, mirror->shape, values);
    change_limits(&next, STEER_SET, top ? "mirrors.dm.max" : "mirrors.dm.min",
                  each ? file : number(values[0]));
}

static void find_aim(void)
{
    for (size_t i = 0; i < OBSERVED_ACTUATORS; i++)
        mirror->aim[i] = offset[i] + piston;
}

/* A tilt that every range and difference above allows, so that zero ends just there. */
static void set_offset(void)
{
    float first = between(-0.1, 0.1), tilt = between(-0.03, 0.03);
    for (size_t i = 0; i < OBSERVED_ACTUATORS; i++)
        offset[i] = first + tilt * (float)(i % 5);
    find_aim();
    const char *location = chance(0.6) ? "stream:flat" : "flat.fits";
    save_floats(location, mirror->shape, offset);
    set("mirrors.dm.offset", location);
}

static void set_offload(void)
{
    set("mirrors.slow.offload.frames", textf("%zu", up_to(20)));
    set("mirrors.slow.offload.gain", number(between(-1, 1)));
}

/* Each frame gives an open mirror one more step, so two without a write show that it has arrived.
 */
static void write_channel(const char *name, const float *values)
{
    save_floats(name, mirror->shape, values);
    uint64_t before;
    do {
        before = mirror->counts.all - mirror->counts.from_frames;
        play(FRAME_GOOD, 2);
    } while (mirror->counts.all - mirror->counts.from_frames > before);
}

/* Whatever was poked, a mirror that was at rest comes back to rest, and no other moves. */
static void poke(void)
{
    if (chance(0.5))
        open_loop();
    bool at_rest = !closed && observer_distance(mirror) < 1e-6;
    mirror->permission = MAY_DRIVE;
    float values[OBSERVED_ACTUATORS], size = chance(0.5) ? 0.1F : chance(0.7) ? 3 : 1e30F;
    fill(values, OBSERVED_ACTUATORS, -size, size);
    if (chance(0.2))
        values[up_to(OBSERVED_ACTUATORS) - 1] = NAN;
    write_channel("stream:pokes", values);
    fill(values, OBSERVED_ACTUATORS, 0, 0);
    write_channel("stream:pokes", values);
    piston = between(-0.02, 0.02);
    fill(values, OBSERVED_ACTUATORS, piston, piston);
    find_aim();
    write_channel("stream:static", values);
    require(!at_rest || observer_distance(mirror) < 1e-6, "a poke left something on the mirror");
    permit(closed ? MAY_DRIVE : MAY_NOT_WRITE);
}

static void set_gains(void)
{
    set("control.gain", number(between(0.1, 0.7)));
    if (chance(0.4))
        set(textf("control.%s[%zu:]", chance(0.7) ? "gain" : "limit", up_to(OBSERVED_MODES - 1)),
            "0");
    set("control.loop_gain", chance(0.1) ? "0" : chance(0.1) ? "-1" : "1");
}

static void set_control(void)
{
    set("control.leak", number(chance(0.3) ? 0 : between(0, 0.1)));
    set("control.limit", number(chance(0.5) ? INFINITY : between(0.3, 3)));
    set("control.max_step", number(some_step()));
    set("control.setpoint", number(between(-0.1, 0.1)));
    set("control.blend_frames", textf("%zu", up_to(500)));
}

static void set_predictor(void)
{
    float filter[OBSERVED_MODES][3];
    for (size_t mode = 0; mode < OBSERVED_MODES; mode++)
        memcpy(filter[mode], (float[]){1.25F, -0.125F, -0.125F}, sizeof filter[mode]);
    save_floats("predictor.fits", shape_3d(1, 3, OBSERVED_MODES), filter[0]);
    set("control.predictor_mix", number(between(0, 1)));
    set("control.predictor", chance(0.7) ? "predictor.fits" : "none");
}

static void set_on_fault(void)
{
    bool zeroes = chance(0.8);
    set("control.on_fault", zeroes ? "zero" : chance(0.5) ? "hold" : "auto");
    mirror->zero_on_fault = zeroes;
}

static void flood_with_gains(void)
{
    float gains[OBSERVED_MODES];
    for (int i = 0; i < 10; i++) {
        fill(gains, OBSERVED_MODES, 0, 0.6);
        save_floats("stream:gains", shape_1d(OBSERVED_MODES), gains);
        if (i == 0)
            set("control.gain", "stream:gains");
        play(FRAME_GOOD, 20);
    }
}

static void name_an_unwritten_stream(void)
{
    be_closed();
    stream_close(
        must_create_stream("blank", (struct stream_format){ELEMENT_F32, .shape = mirror->shape}));
    require_text(
        observed_loop_ask(&loop, FRAME_NONE, STEER_SET, "mirrors.dm.offset", "stream:blank"),
        "never been written");
}

/* The card is made up, so that its uploads can stall. */
static const char *settings_with(const struct mirror_limits *limits)
{
    return observed_settings_among(
        "second = {modes = \"second.fits\"; first_mode = 3; min = -1; max = 1; max_step = 0.125;"
        "          devices = [\"cpu\"]; output = \"second\";};"
        "slow = {modes = \"second.fits\"; min = -0.125; max = 0.125; max_step = 0.0625;"
        "        offload = {frames = 5; gain = 0.5;}; devices = [\"cpu\"]; output = \"slow\";};",
        "devices = [\"cuda:0\"];",
        textf("channels = [\"static\", \"pokes\"]; %s %s",
              isfinite(limits->step) ? textf("max_step = %s;", number(limits->step)) : "",
              isfinite(limits->difference)
                  ? textf("max_difference = %s;", number(limits->difference))
                  : ""),
        "record = {directory = \"telemetry\";"
        "          stages = [\"input\", \"reconstruct\", \"control\", \"project\"];};");
}

static struct mirror_limits some_limits(void)
{
    struct mirror_limits limits = observed_limits();
    limits.step = some_step();
    limits.difference = some_difference();
    return limits;
}

static void forget_what_was_set(void)
{
    memset(offset, 0, sizeof offset);
    find_aim();
    mirror->zero_on_fault = false;
}

static void reload_with(struct mirror_limits limits)
{
    write_text("ao.cfg", settings_with(&limits));
    change_limits(&limits, STEER_RELOAD, NULL, NULL);
    forget_what_was_set();
}

static void reload(void)
{
    reload_with(some_limits());
}

/* The sky and the camera. */

static void calm(void)
{
    fill(loop.disturbance, OBSERVED_MODES, -0.15, 0.15);
}

static void observe(size_t frames)
{
    for (size_t done = 0; done < frames; done += 10) {
        for (size_t mode = 0; mode < OBSERVED_MODES; mode++)
            loop.disturbance[mode] = 0.95F * loop.disturbance[mode] + between(-0.08, 0.08);
        play(FRAME_GOOD, 10);
    }
    require(second->counts.from_frames == mirror->counts.from_frames,
            "a frame reached one mirror and not the other");
}

static void blow(void)
{
    for (size_t mode = 0; mode < OBSERVED_MODES; mode++)
        loop.disturbance[mode] = between(3, 5) * (chance(0.5) ? -1.0F : 1.0F);
}

static void gust(void)
{
    close_loop();
    blow();
    play(FRAME_GOOD, up_to(200));
    calm();
}

static void storm(void)
{
    reload();
    be_closed();
    blow();
    expect_opening(FRAME_GOOD, "saturation");
    calm();
}

/* Whatever went before, the loop still corrects, with one write for each frame. */
static void converge(void)
{
    calm();
    reload_with(observed_limits());
    be_closed();
    uint64_t before = mirror->seen;
    play(FRAME_GOOD, 550);
    require(mirror->seen == before + 550, "a closed loop did not answer every frame");
    require(observed_residual(&loop) < 0.01, "the loop does not correct");
}

/* After a good start, the fault must open the loop soon after it clips, and free the mirrors. */
static void run_away(const char *key, const char *value, float slip)
{
    open_loop();
    calm();
    reload_with(observed_limits());
    zero();
    play(FRAME_GOOD, 50);
    be_closed();
    play(FRAME_GOOD, up_to(200));
    uint64_t unclipped = mirror->counts.at_range;
    loop.slip = slip;
    /* The daemon refuses a gain that it knows to be unstable, so it is told of a weaker sensor. */
    set("control.sensor_gain", "0.25");
    set(key, value);
    for (size_t frames = 0; mirror->counts.at_range == unclipped; frames++) {
        require(frames < 10000, "the fault did no harm");
        play(FRAME_GOOD, 1);
        if (frames % 100 == 99 && !daemon_status(loop.daemon).closed)
            break;
    }
    play(FRAME_GOOD, 300);
    catch_up();
    require(!closed, "a runaway lasted for 300 frames");
    require(at_zero(), "a runaway left a mirror where it was");
    loop.slip = 0;
    openings++;
    reload();
}

static void reverse_the_sign(void)
{
    run_away("control.loop_gain", "-1", 0);
}

static void raise_the_gain(void)
{
    float gains[OBSERVED_MODES];
    fill(gains, OBSERVED_MODES, 0.4, 0.4);
    /* These modes are nearly zonal, and one actuator that rings looks like a vibration. */
    fill(gains, 2 + up_to(OBSERVED_MODES - 2), 2.3, 3);
    save_floats("high.fits", shape_1d(OBSERVED_MODES), gains);
    run_away("control.gain", "high.fits", 0);
}

static void shift_the_mirror(void)
{
    run_away("control.gain", "0.4", between(0.8, 1));
}

static void wild_pixel(void)
{
    close_loop();
    play(FRAME_WILD, 1);
}

static void short_cloud(void)
{
    be_closed();
    uint64_t before = mirror->seen;
    play(chance(0.7) ? FRAME_DARK : FRAME_NAN, up_to(60));
    require(mirror->seen == before, "the mirror did not hold");
    play(FRAME_GOOD, 1);
    require(mirror->seen == before + 1, "the loop did not go on");
}

static void long_cloud(void)
{
    be_closed();
    expect_opening(chance(0.7) ? FRAME_DARK : FRAME_NAN, "rejected");
}

static void close_in_the_dark(void)
{
    open_loop();
    uint64_t enough = port_count(&loop.modes) + 40;
    await((play(FRAME_DARK, 1), port_count(&loop.modes) >= enough));
    require_text(observed_loop_ask(&loop, FRAME_DARK, STEER_CLOSE, STEER_BLEND, NULL), "no light");
}

static void freeze_the_camera(void)
{
    set("input.max_repeats", "5");
    be_closed();
    expect_opening(FRAME_FROZEN, "frozen");
}

static void stop_the_camera(void)
{
    be_closed();
    must(observed_loop_ask(&loop, FRAME_NONE, STEER_SET, "input.timeout", "0.01"));
    expect_opening(FRAME_NONE, "lost input");
    set("input.timeout", "600");
}

static void restart_the_camera(void)
{
    port_close(&loop.camera);
    loop.camera = port_create("wfs", ELEMENT_F32, shape_1d(OBSERVED_PIXELS));
    observed_loop_await_camera(&loop);
}

/* The mirror's stream. */

static void scribble(void)
{
    float shape[OBSERVED_ACTUATORS], size = chance(0.7) ? 0.2F : 1.5F;
    fill(shape, OBSERVED_ACTUATORS, -size, size);
    observer_write(mirror, shape);
}

static void write_from_another_program(void)
{
    permit(MAY_NOT_WRITE);
    scribble();
    if (closed)
        expect_opening(FRAME_GOOD, "another program wrote the mirror's stream");
    require_text(ask(STEER_CLOSE, NULL, NULL), "--blend");
}

static void write_the_second_mirror(void)
{
    permit(MAY_NOT_WRITE);
    float shape[3];
    fill(shape, 3, 0.25, 1.5);
    observer_write(second, shape);
    if (closed)
        expect_opening(FRAME_GOOD, "another program wrote the mirror's stream");
    require_text(ask(STEER_CLOSE, NULL, NULL), "--blend");
}

static void retire_the_stream(void)
{
    retired = *mirror;
    mirror->permission = MAY_NOT_WRITE;
}

static void take_the_new_stream(const char *name)
{
    observer_create(mirror, name);
    if (chance(0.5))
        scribble();
    observed_loop_link(name);
    if (closed)
        expect_opening(FRAME_GOOD, "mirror's stream is no longer the one");
    must(observer_look(&retired));
    mirror->counts = retired.counts;
    port_close(&retired.port);
}

static void restart_the_driver(void)
{
    retire_the_stream();
    take_the_new_stream(textf("%s", stream_info(retired.port.stream)->name));
}

static void point_the_link_elsewhere(void)
{
    retire_the_stream();
    take_the_new_stream(strcmp(stream_info(retired.port.stream)->name, "dm_a") ? "dm_a" : "dm_b");
}

/* The daemon may make one of its own meanwhile, but must not write it. */
static void remove_the_stream(void)
{
    be_closed();
    assert_int_equal(unlink("dm.im.shm"), 0);
    expect_opening(FRAME_GOOD, "mirror's stream is no longer the one");
    struct stream *own = stream_open_readonly(NULL, "dm", NULL);
    require(!own || stream_count(own) == 0, "a stream that was not closed on was written");
    stream_close(own);
    restart_the_driver();
}

/* The daemon and its disks. */

static void add_mirrors(void)
{
    save_floats("second.fits", shape_2d(3, 2), (float[]){0.25F, 0, 0.125F, 0, 0.25F, -0.125F});
    *second = (struct mirror_observer){"second", shape_1d(3), .limits = observed_limits()};
    *slow = (struct mirror_observer){"slow", shape_1d(3), .limits = observed_limits()};
    second->limits.step = 0.125;
    slow->limits.step = 0.0625;
    for (size_t i = 0; i < 3; i++)
        slow->limits.min[i] = -(slow->limits.max[i] = 0.125);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        observer_create(&others[i], others[i].name);
    loop.others = others;
    loop.other_count = COUNT_OF(others);
}

static void start(void)
{
    mirror->limits = some_limits();
    forget_what_was_set();
    closed = false;
    observed_loop_start(&loop, settings_with(&mirror->limits));
}

static void restart_the_daemon(void)
{
    permit(MAY_NOT_WRITE);
    if (chance(0.5)) {
        daemon_stop(loop.daemon);
    } else {
        kill(loop.daemon.process.pid, SIGKILL);
        process_wait(loop.daemon.process, PATIENCE_S);
    }
    unlink(loop.daemon.process.err_path);
    start();
}

static void stall_a_load(void)
{
    struct array matrix = must_load_array("matrix.fits", ELEMENT_F32);
    matrix.f32[matrix.count / 2] = matrix.f32[matrix.count / 2] == 0 ? 1e-6F : 0;
    save_floats("matrix.fits", matrix.shape, matrix.f32);
    array_free(&matrix);
    write_text("cuda:0.stalls-loads", "");
    struct pending_request *requests = must_alloc(2, sizeof *requests);
    requests[0].request =
        (struct steer_request){STEER_SET, "reconstruct.matrix", .value = "matrix.fits"};
    request_begin(&requests[0]);
    await((play(FRAME_GOOD, 1), access("stalled", F_OK) == 0));

    requests[1].request = (struct steer_request){STEER_SET, "mirrors.dm.max", .value = "77"};
    requests[1].seconds = 0.02;
    request_begin(&requests[1]);
    require(request_finish(&requests[1], &loop, FRAME_GOOD), "a set overtook a stalled one");
    open_loop();

    unlink("cuda:0.stalls-loads");
    must(request_finish(&requests[0], &loop, FRAME_GOOD));
    unlink("stalled");
    free(requests);
    catch_up();
    require(strtod(daemon_steer(loop.daemon, STEER_GET, "mirrors.dm.max", NULL), NULL) != 77,
            "a set that had timed out took effect");
}

/* All that was done since the last time must replay bit for bit. */
static void replay_and_remove_the_recordings(void)
{
    set("record.enabled", "false");
    await_status(loop.daemon, !status.recording);
    glob_t found;
    glob("telemetry/*/frames-000000.fits", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct outcome replay = run_aortc("replay", dirname(found.gl_pathv[i]), "--device", "cpu");
        require(replay.status == 0, textf("%s%s", replay.out, replay.err));
    }
    globfree(&found);
    set("record.enabled", "true");
    observe(100);
    tree_remove("telemetry");
}

#define ACTION(function, weight)    \
    {                               \
#function, function, weight \
    }
static const struct action {
    const char *name;
    void (*run)(void);
    size_t weight;
} actions[] = {
    ACTION(open_loop, 2),
    ACTION(zero, 4),
    ACTION(zero_and_think_better_of_it, 2),
    ACTION(set_step, 4),
    ACTION(set_difference, 4),
    ACTION(set_range, 6),
    ACTION(set_offset, 4),
    ACTION(set_offload, 2),
    ACTION(poke, 6),
    ACTION(set_gains, 3),
    ACTION(set_control, 3),
    ACTION(set_predictor, 3),
    ACTION(set_on_fault, 6),
    ACTION(flood_with_gains, 1),
    ACTION(name_an_unwritten_stream, 1),
    ACTION(reload, 1),
    ACTION(gust, 6),
    ACTION(storm, 1),
    ACTION(reverse_the_sign, 1),
    ACTION(raise_the_gain, 1),
    ACTION(shift_the_mirror, 1),
    ACTION(converge, 1),
    ACTION(wild_pixel, 4),
    ACTION(short_cloud, 2),
    ACTION(long_cloud, 2),
    ACTION(close_in_the_dark, 1),
    ACTION(freeze_the_camera, 1),
    ACTION(stop_the_camera, 1),
    ACTION(restart_the_camera, 1),
    ACTION(write_from_another_program, 3),
    ACTION(write_the_second_mirror, 1),
    ACTION(restart_the_driver, 1),
    ACTION(point_the_link_elsewhere, 1),
    ACTION(remove_the_stream, 1),
    ACTION(restart_the_daemon, 1),
    ACTION(stall_a_load, 1),
    ACTION(replay_and_remove_the_recordings, 1),
};

/* Every action as often as its weight, shuffled, with up to so many frames after each. */
static size_t run_round(uint64_t seed, size_t done, size_t frames)
{
    const struct action *order[8 * COUNT_OF(actions)];
    size_t count = 0;
    for (const struct action *action = actions; action < actions + COUNT_OF(actions); action++) {
        for (size_t i = 0; i < action->weight; i++) {
            size_t place = random_below(&choices, count + 1);
            order[count] = action;
            order[count++] = order[place];
            order[place] = action;
        }
    }
    for (size_t i = 0; i < count; i++) {
        /* So that a choice which hung on timing does not change those of the next action. */
        struct random before = {random_bits(&choices)}, after = choices;
        choices = before;
        loop.doing = textf("seed %" PRIu64 ", action %zu, %s", seed, done + i, order[i]->name);
        catch_up();
        order[i]->run();
        catch_up();
        if (chance(0.8))
            close_loop();
        observe(closed ? up_to(frames) : 10);
        choices = after;
    }
    return done + count;
}

static void random_operation_never_gives_a_bad_write(void **state)
{
    (void)state;
    uint64_t seed = from_environment("AORTC_RANDOM_SEED", 1);
    uint64_t frames = from_environment("AORTC_RANDOM_FRAMES", 0);
    choices = (struct random){seed};
    use_made_up_cards();
    observed_loop_create(&loop, seed);
    add_mirrors();
    start();
    const struct write_counts *counts = &mirror->counts;
    size_t done = 0;
    for (uint64_t tenths = 0; done == 0 || counts->from_frames < frames;) {
        done = run_round(seed, done, frames ? 2000 : 60);
        if (frames && 10 * counts->from_frames / frames > tenths) {
            tenths = 10 * counts->from_frames / frames;
            print_message("%" PRIu64 " frames\n", counts->from_frames);
        }
    }
    daemon_stop(loop.daemon);
    observed_loop_look(&loop);
    print_message("%zu actions, %" PRIu64 " openings by a fault, and %" PRIu64
                  " good writes: %" PRIu64 " from frames, %" PRIu64 " at the range, %" PRIu64
                  " at the step and %" PRIu64 " at the difference\n",
                  done, openings, counts->all, counts->from_frames, counts->at_range,
                  counts->at_step, counts->at_difference);
    assert_true(counts->at_range > 0 && counts->at_step > 0 && counts->at_difference > 0);
    assert_true(second->counts.at_step > 0 && slow->counts.at_range > 0);
}

static const char *verdict_on(struct port *writer, float left, float right, bool bad)
{
    observer_write(mirror, (float[OBSERVED_ACTUATORS]){[6] = 0.25F, [7] = -0.125F});
    float map[OBSERVED_ACTUATORS] = {[6] = left, [7] = right};
    writer_write(writer->writer, map, &(struct frame){.atime = observer_atime(bad)});
    const char *fault = observer_look(mirror);
    return fault ? fault : "good";
}

static void the_observer_would_notice_a_bad_write(void **state)
{
    (void)state;
    observed_loop_create(&loop, 0);
    struct port writer = port_open("dm");
    assert_contains(verdict_on(&writer, 0.25F, 0, false), "not asked for");
    mirror->permission = MAY_APPROACH;
    assert_contains(verdict_on(&writer, 0.3F, 0, false), "leads away");
    mirror->permission = MAY_DRIVE;
    mirror->limits.max[6] = 0.3F;
    mirror->limits.step = 0.2;
    mirror->limits.difference = 0.4;
    assert_string_equal(verdict_on(&writer, 0.3F, 0, false), "good");
    assert_contains(verdict_on(&writer, 0.3F, 0, true), "bad frame");
    assert_contains(verdict_on(&writer, NAN, 0, false), "not finite");
    assert_contains(verdict_on(&writer, 0.31F, 0, false), "outside the range");
    assert_contains(verdict_on(&writer, 0.04F, 0, false), "too large a step");
    assert_contains(verdict_on(&writer, 0.25F, -0.16F, false), "too far apart");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_observer_would_notice_a_bad_write),
        scratch_test(random_operation_never_gives_a_bad_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
