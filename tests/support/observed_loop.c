#include "tests/support/observed_loop.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/steer/client.h"
#include "shm/reader.h"

enum { PAIRS = OBSERVED_PIXELS / OBSERVED_MODES / 2, LOG_END = 1500 };

/* Mode k moves the k-th live actuator by 1, and the next by this. */
static const float COUPLING = 0.4F;
/* A mode of 1 brightens one pixel of each of its pairs by this share, and dims the other. */
static const float CONTRAST = 0.05F;
static const float BIAS = 100, LIGHT = 1e4F, READ_NOISE = 2;

static bool is_corner(size_t place)
{
    return place % 5 % 4 == 0 && place / 5 % 4 == 0;
}

static size_t live_place(size_t index)
{
    return index + 1 + (index >= 3) + (index >= 18);
}

static void save_arrays(void)
{
    float dark[OBSERVED_PIXELS], matrix[OBSERVED_MODES][OBSERVED_PIXELS] = {0};
    float shapes[OBSERVED_MODES][OBSERVED_ACTUATORS] = {0};
    for (size_t i = 0; i < OBSERVED_PIXELS; i++) {
        dark[i] = BIAS;
        matrix[i / (2 * PAIRS)][i] = (i % 2 ? -1.0F : 1.0F) * OBSERVED_MODES / CONTRAST;
    }
    for (size_t mode = 0; mode < OBSERVED_MODES; mode++) {
        shapes[mode][live_place(mode)] = 1;
        shapes[mode][live_place(mode + 1)] = COUPLING;
    }
    save_floats("dark.fits", shape_1d(OBSERVED_PIXELS), dark);
    save_floats("matrix.fits", shape_2d(OBSERVED_PIXELS, OBSERVED_MODES), matrix[0]);
    save_floats("shapes.fits", shape_3d(5, 5, OBSERVED_MODES), shapes[0]);
}

struct mirror_limits observed_limits(void)
{
    struct mirror_limits limits = {.step = INFINITY, .difference = INFINITY};
    for (size_t i = 0; i < OBSERVED_MAX; i++) {
        limits.min[i] = -1;
        limits.max[i] = 1;
    }
    return limits;
}

void observed_loop_link(const char *stream)
{
    assert_int_equal(symlink(textf("%s.im.shm", stream), "link"), 0);
    assert_int_equal(rename("link", "dm.im.shm"), 0);
}

void observed_loop_create(struct observed_loop *loop, uint64_t seed)
{
    *loop = (struct observed_loop){
        .camera = port_create("wfs", ELEMENT_F32, shape_1d(OBSERVED_PIXELS)),
        .mirror = {"dm", shape_2d(5, 5), .limits = observed_limits()},
        .noise = {seed},
        .doing = "",
    };
    for (size_t i = 0; i < OBSERVED_ACTUATORS; i++)
        loop->mirror.dead[i] = is_corner(i);
    observer_create(&loop->mirror, "dm_a");
    observed_loop_link("dm_a");
    save_arrays();
}

const char *observed_settings_among(const char *others, const char *reconstruct,
                                    const char *project, const char *groups)
{
    return textf("input = {stream = \"wfs\"; timeout = 600;};\n"
                 "calibrate = {dark = \"dark.fits\"; normalize = true;};\n"
                 "reconstruct = {matrix = \"matrix.fits\"; output = \"modes\"; %s};\n"
                 "control = {gain = 0.4; delay = 1; open_loop_output = \"open_loop\";};\n"
                 "%s = {modes = \"shapes.fits\"; min = -1; max = 1; output = \"dm\";\n"
                 "           devices = [\"cpu\"]; %s};%s\n%s",
                 reconstruct ? reconstruct : "devices = [\"cpu\"];",
                 others ? textf("mirrors = {%s\ndm", others) : "project", project ? project : "",
                 others ? "};" : "", groups ? groups : "");
}

const char *observed_settings(const char *reconstruct, const char *project, const char *groups)
{
    return observed_settings_among(NULL, reconstruct, project, groups);
}

void observed_loop_start(struct observed_loop *loop, const char *settings)
{
    loop->daemon = daemon_start("ao", settings);
    if (!loop->modes.stream)
        loop->modes = port_open("modes");
}

void observed_loop_close_with(struct observed_loop *loop, const char *const *changes)
{
    observed_loop_create(loop, 1);
    observed_loop_start(loop, observed_settings(NULL, NULL, NULL));
    for (; changes[0]; changes += 2)
        daemon_set(loop->daemon, changes[0], changes[1]);
    observed_loop_play(loop, FRAME_GOOD, 10);
    observed_loop_permit(loop, MAY_DRIVE);
    daemon_do(loop->daemon, STEER_CLOSE);
}

void observed_loop_fail(const struct observed_loop *loop, const char *what)
{
    const char *log = daemon_log(loop->daemon);
    size_t length = strlen(log);
    fprintf(stderr, "%s\n%s: %s\n", log + (length > LOG_END ? length - LOG_END : 0), loop->doing,
            what);
    fail_because("%s", what);
}

void observed_loop_look(struct observed_loop *loop)
{
    const char *fault = observer_look(&loop->mirror);
    for (size_t i = 0; !fault && i < loop->other_count; i++) {
        loop->others[i].zero_on_fault = loop->mirror.zero_on_fault;
        fault = observer_look(&loop->others[i]);
    }
    if (fault)
        observed_loop_fail(loop, fault);
}

void observed_loop_permit(struct observed_loop *loop, enum permission permission)
{
    observed_loop_look(loop);
    loop->mirror.permission = permission;
    for (size_t i = 0; i < loop->other_count; i++)
        loop->others[i].permission = permission;
}

static void find_residual(const struct observed_loop *loop, float *residual)
{
    float shown = 0;
    for (size_t mode = 0; mode < OBSERVED_MODES; mode++) {
        const float *held = loop->mirror.held;
        float before = held[live_place((mode + OBSERVED_MODES - 1) % OBSERVED_MODES)];
        shown = (1 - loop->slip) * held[live_place(mode)] + loop->slip * before - COUPLING * shown;
        residual[mode] = loop->disturbance[mode] + shown;
    }
}

void observed_loop_disturb(struct observed_loop *loop, float size)
{
    for (size_t mode = 0; mode < OBSERVED_MODES; mode++)
        loop->disturbance[mode] = size;
}

double observed_residual(const struct observed_loop *loop)
{
    float residual[OBSERVED_MODES];
    find_residual(loop, residual);
    double sum = 0;
    for (size_t mode = 0; mode < OBSERVED_MODES; mode++)
        sum += (double)residual[mode] * residual[mode];
    return sqrt(sum / OBSERVED_MODES);
}

static void expose(struct observed_loop *loop, enum frame_kind kind)
{
    float residual[OBSERVED_MODES], noise[2][OBSERVED_PIXELS];
    find_residual(loop, residual);
    random_fill(&loop->noise, noise[0], 2 * OBSERVED_PIXELS);
    for (size_t i = 0; i < OBSERVED_PIXELS; i++) {
        float signal = (i % 2 ? -CONTRAST : CONTRAST) * residual[i / (2 * PAIRS)];
        loop->pixels[i] = BIAS + (kind == FRAME_DARK ? 0 : LIGHT * (1 + signal)) +
                          READ_NOISE * (noise[0][i] + noise[1][i]);
    }
    if (kind == FRAME_NAN || kind == FRAME_WILD)
        loop->pixels[random_below(&loop->noise, OBSERVED_PIXELS)] =
            kind == FRAME_NAN ? NAN : 1e4F * LIGHT;
}

/* Returns whether the frame's modes came within `wait_ns`. */
static bool send_frame(struct observed_loop *loop, struct reader *answers, enum frame_kind kind,
                       int64_t wait_ns)
{
    if (kind != FRAME_FROZEN)
        expose(loop, kind);
    struct frame frame = {.atime = observer_atime(kind == FRAME_DARK || kind == FRAME_NAN)};
    uint64_t count = writer_write(loop->camera.writer, loop->pixels, &frame);
    int64_t deadline = clock_now_ns() + wait_ns;
    struct stream_mark mark;
    while (!(stream_read_begin(loop->modes.stream, &mark) && mark.origin_count == count &&
             mark.atime.tv_nsec == frame.atime.tv_nsec)) {
        if (clock_now_ns() > deadline)
            return false;
        reader_wait(answers, deadline, NULL, &(struct frame){0});
    }
    return true;
}

static struct reader *open_answers(const struct observed_loop *loop)
{
    struct error err;
    struct reader *answers = reader_open(loop->modes.stream, NULL, &err);
    assert_ok(answers, err);
    return answers;
}

void observed_loop_play(struct observed_loop *loop, enum frame_kind kind, size_t frames)
{
    bool sure = kind != FRAME_DARK && kind != FRAME_NAN;
    struct reader *answers = open_answers(loop);
    for (size_t i = 0; i < frames; i++) {
        if (kind == FRAME_NONE)
            clock_sleep(200 * NS_PER_US);
        else if (!send_frame(loop, answers, kind, sure ? PATIENCE_S * NS_PER_S : 100 * NS_PER_US) &&
                 sure)
            observed_loop_fail(loop, "a frame with light got no answer");
        observed_loop_look(loop);
    }
    reader_close(answers);
}

void observed_loop_await_camera(struct observed_loop *loop)
{
    struct reader *answers = open_answers(loop);
    await(send_frame(loop, answers, FRAME_GOOD, 20 * NS_PER_MS));
    reader_close(answers);
    observed_loop_look(loop);
}

void observed_loop_await_opening(struct observed_loop *loop, enum frame_kind kind,
                                 const char *reason)
{
    await((observed_loop_play(loop, kind, 10), !daemon_status(loop->daemon).closed));
    observed_loop_permit(loop, MAY_NOT_WRITE);
    assert_contains(daemon_status(loop->daemon).open_reason, reason);
    await_log(loop->daemon, reason);
    observed_loop_play(loop, FRAME_GOOD, 10);
}

static void *send_request(void *argument)
{
    struct pending_request *pending = argument;
    free(steer_send(NULL, "ao", &pending->request, pending->seconds, &pending->refusal));
    pending->answered = true;
    return NULL;
}

void request_begin(struct pending_request *pending)
{
    if (pending->request.verb == STEER_SET)
        pending->request.directory = scratch_directory();
    if (pending->seconds == 0)
        pending->seconds = PATIENCE_S;
    assert_int_equal(pthread_create(&pending->thread, NULL, send_request, pending), 0);
}

const char *request_finish(struct pending_request *pending, struct observed_loop *loop,
                           enum frame_kind meanwhile)
{
    while (!pending->answered)
        observed_loop_play(loop, meanwhile, 1);
    pthread_join(pending->thread, NULL);
    observed_loop_look(loop);
    return pending->refusal.kind ? textf("%s", pending->refusal.text) : NULL;
}

const char *observed_loop_ask(struct observed_loop *loop, enum frame_kind meanwhile,
                              enum steer_verb verb, const char *key, const char *value)
{
    /* The request is on the heap, because a failed test unwinds while the thread still uses it. */
    struct pending_request *pending = must_alloc(1, sizeof *pending);
    pending->request = (struct steer_request){verb, key, .value = value};
    request_begin(pending);
    const char *refusal = request_finish(pending, loop, meanwhile);
    free(pending);
    return refusal;
}
