#include "tools/sim/sim.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/io/array.h"
#include "lib/util/interrupt.h"
#include "lib/util/progress.h"
#include "shm/writer.h"

struct outlet {
    struct stream *stream;
    struct writer *writer;
};

struct tally {
    uint64_t frames;
    double disturbance, residual; /* sums of squares */
    double complex before[PLANT_MAX_SINES], after[PLANT_MAX_SINES];
};

struct sim {
    const struct sim_settings *settings;
    size_t camera_count, mirror_count;
    struct outlet cameras[PLANT_MAX_CAMERAS], truth;
    struct stream *mirrors[PLANT_MAX_MIRRORS];
    struct slice_map *slices; /* NULL for whole frames */
    uint64_t count;           /* the cameras' cnt0 */
    struct pacer *pacer;
    struct wire *wire;
    struct plant *plant;
    struct array frames, command; /* of each camera, and each mirror, in turn */
    struct tally tally;
    int64_t next_check_ns;
};

static int outlet_open(struct outlet *outlet, const char *name, enum element_type type,
                       struct shape shape, struct error *err)
{
    struct stream_format format = {.type = type, .shape = shape};
    outlet->stream = stream_attach(NULL, name, &format, err);
    if (!outlet->stream || stream_lock(outlet->stream, STREAM_LOCK_OWNER, err) < 0)
        return -1;
    if (stream_info(outlet->stream)->format.ring)
        return fail_input(err, "stream %s is a ring; remove it, or choose another name", name);
    outlet->writer = writer_open(outlet->stream, err);
    return outlet->writer ? 0 : -1;
}

static void outlet_close(struct outlet *outlet)
{
    writer_close(outlet->writer);
    stream_close(outlet->stream);
}

static size_t actuators_of(const struct stream *mirror)
{
    return shape_count(stream_info(mirror)->format.shape);
}

static int open_mirrors(struct sim *sim, const struct optics *optics, struct error *err)
{
    const struct sim_settings *settings = sim->settings;
    size_t actuators = 0;
    for (size_t i = 0; i < sim->mirror_count; i++) {
        struct shape shape = i ? coarse_mirror_shape(settings->plant.mirror_across[i - 1])
                               : shape_2d(optics->mirror_size[0], optics->mirror_size[1]);
        struct stream_format format = {ELEMENT_F32, shape, .keywords = STREAM_CACAO_KEYWORDS};
        sim->mirrors[i] = stream_attach(NULL, settings->mirrors[i], &format, err);
        if (!sim->mirrors[i])
            return -1;
        actuators += shape_count(shape);
    }
    sim->pacer = pacer_open(sim->mirrors, sim->mirror_count, &settings->pacing, err);
    if (!sim->pacer || array_create(&sim->command, shape_1d(actuators), ELEMENT_F32, err) < 0)
        return -1;
    float *command = sim->command.f32;
    for (size_t i = 0; i < sim->mirror_count; command += actuators_of(sim->mirrors[i++]))
        if (stream_copy(sim->mirrors[i], command, ELEMENT_F32, NS_PER_S, NULL, err) < 0)
            return -1;
    return 0;
}

/* The first camera's stream is created last, so a program that waits for it finds the others ready.
 */
static int open_cameras(struct sim *sim, struct shape frame, struct error *err)
{
    for (size_t i = sim->camera_count; i-- > 0;) {
        struct outlet *camera = &sim->cameras[i];
        if (outlet_open(camera, sim->settings->cameras[i], sim->settings->camera_type, frame, err) <
                0 ||
            (sim->slices && writer_check_slices(camera->writer, err) < 0))
            return -1;
        sim->count = max_size(sim->count, stream_count(camera->stream));
    }
    return 0;
}

static int sim_open(struct sim *sim, struct optics *optics, struct error *err)
{
    const struct sim_settings *settings = sim->settings;
    struct shape frame = shape_2d(optics->frame_size[0], optics->frame_size[1]);
    sim->camera_count = settings->plant.more_cameras + 1;
    sim->mirror_count = settings->plant.more_mirrors + 1;
    if (settings->pacing.slices) {
        sim->slices = slice_map_even(shape_count(frame), settings->pacing.slices, err);
        if (!sim->slices)
            return fail_prefix(err, "--slices");
        /* By default the kernel may end a sleep 50 µs late. */
        prctl(PR_SET_TIMERSLACK, 1L);
    }
    if (array_create(&sim->frames, shape_2d(shape_count(frame), sim->camera_count), ELEMENT_F32,
                     err) < 0 ||
        open_mirrors(sim, optics, err) < 0)
        return -1;
    sim->plant = plant_create(optics, &settings->plant, sim->command.f32, err);
    if (!sim->plant)
        return -1;
    if (settings->truth &&
        outlet_open(&sim->truth, settings->truth, ELEMENT_F32, shape_2d(2, 1), err) < 0)
        return -1;
    if (open_cameras(sim, frame, err) < 0)
        return -1;
    sim->wire = wire_open(&settings->wire, sim->cameras[0].stream, sim->mirrors[0], err);
    return sim->wire ? 0 : -1;
}

static void sim_close(struct sim *sim)
{
    wire_close(sim->wire);
    for (size_t i = 0; i < sim->camera_count; i++)
        outlet_close(&sim->cameras[i]);
    outlet_close(&sim->truth);
    plant_destroy(sim->plant);
    pacer_close(sim->pacer);
    for (size_t i = 0; i < sim->mirror_count; i++)
        stream_close(sim->mirrors[i]);
    slice_map_free(sim->slices);
    array_free(&sim->frames);
    array_free(&sim->command);
}

static int check_command(const struct sim *sim, struct error *err)
{
    size_t bad = array_first_nonfinite(&sim->command), actuator = bad;
    for (size_t i = 0; i < sim->mirror_count; actuator -= actuators_of(sim->mirrors[i++]))
        if (actuator < actuators_of(sim->mirrors[i]))
            return fail_runtime(err, "stream %s: actuator %zu was commanded to %g",
                                sim->settings->mirrors[i], actuator, sim->command.f32[bad]);
    return 0;
}

static int check(struct sim *sim, struct error *err)
{
    if (check_command(sim, err) < 0)
        return -1;
    if (clock_now_ns() < sim->next_check_ns)
        return 0;
    sim->next_check_ns = clock_now_ns() + 200 * NS_PER_MS;
    for (size_t i = 0; i < sim->mirror_count; i++)
        if (stream_require_current(sim->mirrors[i], err) < 0)
            return -1;
    for (size_t i = 0; i < sim->camera_count; i++)
        if (stream_require_current(sim->cameras[i].stream, err) < 0)
            return -1;
    return 0;
}

/* A whole frame is slice 0. */
static void publish_slice(struct sim *sim, size_t camera, size_t slice, const struct frame *origin)
{
    struct writer *writer = sim->cameras[camera].writer;
    enum element_type type = sim->settings->camera_type;
    size_t pixels = sim->frames.shape.size[0];
    struct pixel_run run = sim->slices ? sim->slices->runs[slice] : (struct pixel_run){0, pixels};
    elements_convert((char *)writer_begin(writer) + run.first * element_size(type), type,
                     sim->frames.f32 + camera * pixels + run.first, ELEMENT_F32, run.count);
    writer_set_count(writer, sim->count);
    if (sim->slices)
        writer_commit_slice(writer, slice, sim->slices->slices, origin);
    else
        writer_commit(writer, origin);
    if (camera == 0)
        wire_send(sim->wire, sim->count, origin->atime,
                  (run.first + run.count) * element_size(type));
}

/* Returns the frames' atime. */
static struct timespec publish(struct sim *sim, const struct truth *truth)
{
    struct frame origin = {0};
    clock_gettime(CLOCK_TAI, &origin.atime);
    sim->count++;
    for (size_t slice = 0; slice < (sim->slices ? sim->slices->slices : 1); slice++) {
        if (sim->slices)
            pacer_await_slice(sim->pacer, slice);
        for (size_t camera = 0; camera < sim->camera_count; camera++)
            publish_slice(sim, camera, slice, &origin);
    }
    if (sim->truth.writer)
        writer_write(sim->truth.writer, (float[]){truth->disturbance, truth->residual}, &origin);
    return origin.atime;
}

static void tally_add(struct tally *tally, const struct plant_settings *plant, uint64_t time,
                      const struct truth *truth)
{
    tally->frames++;
    tally->disturbance += truth->disturbance * truth->disturbance;
    tally->residual += truth->residual * truth->residual;
    for (size_t i = 0; i < plant->sine_count; i++) {
        double complex turn =
            cexp(2 * M_PI * I * plant->sines[i].hertz * (double)time / plant->rate);
        tally->before[i] += truth->disturbance_tilt * turn;
        tally->after[i] += truth->residual_tilt * turn;
    }
}

static void tally_report(const struct tally *tally, size_t sines, struct sim_report *report)
{
    report->disturbance = sqrt(tally->disturbance / (double)tally->frames);
    report->residual = sqrt(tally->residual / (double)tally->frames);
    for (size_t i = 0; i < sines; i++)
        report->rejection[i] = cabs(tally->after[i]) / cabs(tally->before[i]);
}

static int run_frames(struct sim *sim, struct sim_report *report, struct error *err)
{
    const struct sim_settings *settings = sim->settings;
    bool started = !settings->await_loop;
    int64_t start = clock_now_ns();
    while (!interrupt_requested() && (!settings->frames || report->frames < settings->frames)) {
        if (check(sim, err) < 0)
            return -1;
        struct truth truth =
            plant_make_frame(sim->plant, report->frames, sim->command.f32, sim->frames.f32);
        enum answer answer = pacer_wait(sim->pacer, publish(sim, &truth), sim->command.f32);
        started = started || answer == ANSWER_MARKED;
        if (!started) {
            start = clock_now_ns();
            continue;
        }
        if (report->frames >= settings->settle)
            tally_add(&sim->tally, &settings->plant, report->frames, &truth);
        report->frames++;
        report->answered += answer != ANSWER_NONE;
        if (settings->frames)
            progress_show("simulating", report->frames, settings->frames);
    }
    report->seconds = (double)(clock_now_ns() - start) / 1e9;
    tally_report(&sim->tally, settings->plant.sine_count, report);
    return check(sim, err);
}

/* A thread must have enough to do, and half of the processors are left to the loop. */
static struct team *make_team(const struct optics *optics, const struct plant_settings *plant)
{
    size_t threads = min_size(team_processors() / 2, (size_t)(plant_frame_us(optics, plant) / 75));
    return team_create(max_size(threads, 1) - 1, NULL, 300 * NS_PER_US);
}

int sim_run(struct optics *optics, const struct sim_settings *settings, struct sim_report *report,
            struct error *err)
{
    struct sim sim = {.settings = settings};
    *report = (struct sim_report){0};
    optics->team = make_team(optics, &settings->plant);
    int result = sim_open(&sim, optics, err) < 0 ? -1 : run_frames(&sim, report, err);
    progress_clear();
    sim_close(&sim);
    team_free(optics->team);
    optics->team = NULL;
    return result;
}
