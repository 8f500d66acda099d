#include "tools/measure/rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "lib/io/array.h"
#include "lib/util/interrupt.h"
#include "lib/util/progress.h"
#include "shm/loan.h"
#include "shm/named_stream.h"

/*
 * Before a mirror is taken, it is watched for this long and for this many frames. A write meanwhile
 * means that another controller is driving the mirror.
 */
static const int64_t WATCH_NS = 100 * NS_PER_MS;
enum { WATCH_FRAMES = 10 };

/* A measurement ends after this many frames in a row with no finite pixel. */
enum { MOST_EMPTY_FRAMES = 100 };

/*
 * A loop's output may differ from its channel by this share of a poke before the poke counts as
 * cut.
 */
static const double CUT_TOLERANCE = 0.02;

/* How soon a wait notices a signal. */
static const int64_t LOOK_NS = 20 * NS_PER_MS;

struct sensor {
    struct stream *stream;
    struct reader *reader;
    size_t first;       /* where the sensor's pixels begin in the rig's frame */
    struct frame frame; /* the last one read */
    uint64_t moved_at;  /* its cnt0 when the mirrors last moved */
    bool together;      /* its frames have been seen to carry the first sensor's atime */

    struct stream *camera; /* NULL unless a loop repeats its frames */
    uint64_t camera_moved_at;
};

struct mirror {
    struct stream *stream;
    struct writer *writer;
    struct poke_limits *limits; /* or NULL */
    struct array found, command;
    uint64_t count; /* the stream's cnt0 after our last write */
    bool moved;     /* we have written to the mirror, and must put it back */

    /* If the stream is a loop's channel: the loop's output, with its values at first and now. */
    struct stream *output;
    struct array output_found, output_now;
    struct loan *loan;
};

struct pixel_sum {
    double sum;
    size_t count; /* of the finite values in it */
    bool bad, held;
};

struct rig {
    int64_t timeout_ns;
    size_t sensor_count, mirror_count;
    struct sensor sensors[RIG_MAX_SENSORS];
    struct mirror mirrors[RIG_MAX_MIRRORS];
    struct array pixels;
    struct pixel_sum *sums;
    bool moving;   /* the mirrors have been taken */
    bool answered; /* the mirrors have been written since the last frame came */
    double rate;
};

static struct stream *await_stream(const struct rig *rig, const char *name, struct error *err)
{
    if (stream_name_check(name, err) < 0)
        return NULL;
    int64_t deadline = clock_now_ns() + rig->timeout_ns;
    while (!stream_exists(NULL, name) && clock_now_ns() < deadline && !interrupt_requested())
        clock_sleep(LOOK_NS);
    return stream_open(NULL, name, err);
}

static const char *name_of(const struct stream *stream)
{
    return stream_info(stream)->name;
}

static int check_unused(const struct rig *rig, const struct stream *stream, bool is_mirror,
                        struct error *err)
{
    for (size_t i = 0; i < rig->sensor_count + rig->mirror_count; i++) {
        bool sensor = i < rig->sensor_count;
        const struct stream *other =
            sensor ? rig->sensors[i].stream : rig->mirrors[i - rig->sensor_count].stream;
        if (other == stream || !stream_same_file(other, stream))
            continue;
        return sensor && is_mirror
                   ? fail_input(err, "stream %s cannot be both the sensor and the mirror",
                                name_of(stream))
                   : fail_input(err, "stream %s is named twice", name_of(stream));
    }
    return 0;
}

static int open_sensors(struct rig *rig, const struct rig_settings *settings, struct error *err)
{
    size_t pixels = 0;
    while (rig->sensor_count < settings->sensor_count) {
        const char *name = settings->sensors[rig->sensor_count];
        struct sensor *sensor = &rig->sensors[rig->sensor_count++];
        *sensor = (struct sensor){await_stream(rig, name, err), .first = pixels};
        if (!sensor->stream || check_unused(rig, sensor->stream, false, err) < 0)
            return -1;
        if (!element_is_real(stream_info(sensor->stream)->format.type))
            return fail_input(err, "stream %s holds complex numbers", name);
        sensor->reader = reader_open(sensor->stream, NULL, err);
        if (!sensor->reader)
            return -1;
        pixels += shape_count(reader_shape(sensor->reader));
    }
    struct shape shape =
        rig->sensor_count == 1 ? reader_shape(rig->sensors[0].reader) : shape_2d(pixels, 1);
    if (array_create(&rig->pixels, shape, ELEMENT_F64, err) < 0)
        return -1;
    rig->sums = calloc(rig->pixels.count, sizeof *rig->sums);
    return rig->sums ? 0 : fail_memory(err);
}

static int open_cameras(struct rig *rig, const struct rig_settings *settings, struct error *err)
{
    bool all = true;
    for (size_t i = 0; i < rig->sensor_count; i++)
        all &= settings->cameras[i] != NULL;
    for (size_t i = 0; i < rig->sensor_count; i++) {
        struct sensor *sensor = &rig->sensors[i];
        if (!settings->cameras[i])
            continue;
        sensor->camera = await_stream(rig, settings->cameras[i], err);
        if (!sensor->camera)
            return -1;
        for (size_t k = 0; k < shape_count(reader_shape(sensor->reader)); k++)
            rig->sums[sensor->first + k].held = !all;
    }
    return 0;
}

static int check_alone(struct rig *rig, struct error *err)
{
    int result = 0;
    for (size_t i = 0; i < rig->mirror_count; i++) {
        struct mirror *mirror = &rig->mirrors[i];
        if (stream_count(mirror->stream) == mirror->count && !stream_broken(mirror->stream))
            continue;
        mirror->moved = false;
        result = fail_runtime(err,
                              "another program is writing stream %s; open its loop, or use a free "
                              "mirror channel",
                              name_of(mirror->stream));
    }
    return result;
}

/* If a mirror's stream was removed or replaced, pokes reach no mirror and would measure zeros. */
static int require_mirrors(const struct rig *rig, struct error *err)
{
    for (size_t i = 0; i < rig->mirror_count; i++)
        if (stream_require_current(rig->mirrors[i].stream, err) < 0)
            return -1;
    return 0;
}

static int watch(struct rig *rig, struct error *err)
{
    if (!rig_next(rig, NULL, err))
        return -1;
    const struct frame *last = &rig->sensors[0].frame, first = *last;
    do {
        if (!rig_next(rig, NULL, err) || check_alone(rig, err) < 0)
            return -1;
    } while (last->count < first.count + WATCH_FRAMES || last->seen_ns < first.seen_ns + WATCH_NS);
    rig->rate = (double)(last->count - first.count) * 1e9 / (double)(last->seen_ns - first.seen_ns);
    return 0;
}

static int remember_mirror(struct mirror *mirror, struct error *err)
{
    const struct stream_info *info = stream_info(mirror->stream);
    struct stream_mark mark;
    if (array_create(&mirror->found, info->format.shape, info->format.type, err) < 0 ||
        array_create(&mirror->command, info->format.shape, info->format.type, err) < 0 ||
        stream_copy(mirror->stream, mirror->found.data, info->format.type, NS_PER_S, &mark, err) <
            0)
        return -1;
    mirror->count = mark.count;
    if (array_first_nonfinite(&mirror->found) < mirror->found.count)
        return fail_input(err, "stream %s holds a value that is not finite", info->name);
    return 0;
}

static int require_undriven(const struct stream *stream, struct error *err)
{
    if (!stream_locked(stream, STREAM_LOCK_DRIVER))
        return 0;
    return fail_runtime(err,
                        "a closed loop or another measurement is writing stream %s; "
                        "'aortc open' opens a loop",
                        name_of(stream));
}

static int open_output(struct mirror *mirror, const char *name, struct error *err)
{
    mirror->output = stream_open(NULL, name, err);
    if (!mirror->output || require_undriven(mirror->output, err) < 0)
        return -1;
    struct shape shape = stream_info(mirror->output)->format.shape;
    if (shape_count(shape) != mirror->found.count)
        return fail_input(err, "stream %s is %s, but its channel %s is %s", name,
                          shape_text(shape).text, name_of(mirror->stream),
                          shape_text(mirror->found.shape).text);
    if (array_create(&mirror->output_found, shape, ELEMENT_F64, err) < 0)
        return -1;
    return array_create(&mirror->output_now, shape, ELEMENT_F64, err);
}

static int open_mirror(struct rig *rig, const struct rig_settings *settings, struct error *err)
{
    size_t index = rig->mirror_count++;
    const char *name = settings->mirrors[index], *output = settings->outputs[index];
    struct mirror *mirror = &rig->mirrors[index];
    mirror->limits = settings->limits[index];
    mirror->stream = await_stream(rig, name, err);
    if (!mirror->stream || check_unused(rig, mirror->stream, true, err) < 0)
        return -1;
    const struct stream_format *format = &stream_info(mirror->stream)->format;
    if ((format->type != ELEMENT_F32 && format->type != ELEMENT_F64) || format->ring)
        return fail_input(err, "stream %s is no mirror: it must be one float32 or float64 frame",
                          name);
    if (require_undriven(mirror->stream, err) < 0 || loan_reclaim(NULL, name, err) < 0 ||
        remember_mirror(mirror, err) < 0)
        return -1;
    return output ? open_output(mirror, output, err) : 0;
}

static int take_mirror(struct mirror *mirror, struct error *err)
{
    if (stream_lock(mirror->stream, STREAM_LOCK_DRIVER, err) < 0)
        return -1;
    mirror->writer = writer_open(mirror->stream, err);
    if (!mirror->writer)
        return -1;
    if (mirror->output) {
        mirror->loan = loan_begin(mirror->stream, err);
        if (!mirror->loan || stream_copy(mirror->output, mirror->output_found.data, ELEMENT_F64,
                                         NS_PER_S, NULL, err) < 0)
            return -1;
    }
    const struct array *rest = mirror->output ? &mirror->output_found : &mirror->found;
    return mirror->limits ? poke_limits_start(mirror->limits, rest, err) : 0;
}

const struct poke_limits *rig_fit(struct rig *rig, const float *pattern, double *scale,
                                  bool at_once)
{
    const struct poke_limits *tightest = NULL;
    for (size_t i = 0; i < rig->mirror_count; pattern += rig->mirrors[i++].found.count) {
        struct poke_limits *limits = rig->mirrors[i].limits;
        double fitting = limits ? poke_limits_fit(limits, pattern, *scale, at_once) : *scale;
        tightest = fitting < *scale ? limits : tightest;
        *scale = fitting;
    }
    return tightest;
}

int rig_take_mirrors(struct rig *rig, struct error *err)
{
    if (watch(rig, err) < 0)
        return -1;
    for (size_t i = 0; i < rig->mirror_count; i++)
        if (take_mirror(&rig->mirrors[i], err) < 0)
            return -1;
    /*
     * Once the lock is taken, a simulator in lock-step waits for a command. We cannot know which
     * frame it waits with, so we send a command that names no frame.
     */
    rig->sensors[0].frame = (struct frame){0};
    return rig_move(rig, NULL, 0, err) < 0 ? -1 : 0;
}

struct rig *rig_open(const struct rig_settings *settings, struct error *err)
{
    struct rig *rig = calloc(1, sizeof *rig);
    if (!rig) {
        fail_memory(err);
        return NULL;
    }
    rig->timeout_ns = (int64_t)(settings->timeout * 1e9);
    int result = open_sensors(rig, settings, err) < 0 ? -1 : open_cameras(rig, settings, err);
    for (size_t i = 0; result == 0 && i < settings->mirror_count; i++)
        result = open_mirror(rig, settings, err);
    if (result == 0)
        return rig;
    rig_close(rig);
    return NULL;
}

/* Returns whether the command is the whole poke, and not just a step towards it. */
static bool set_command(struct mirror *mirror, const float *pattern, double scale)
{
    bool arrived = !mirror->limits || poke_limits_step(mirror->limits, pattern, scale);
    for (size_t i = 0; i < mirror->command.count; i++) {
        double change = mirror->limits ? poke_limits_reached(mirror->limits, i)
                        : pattern      ? scale * pattern[i]
                                       : 0;
        if (mirror->command.type == ELEMENT_F32)
            mirror->command.f32[i] = (float)(mirror->found.f32[i] + change);
        else
            mirror->command.f64[i] = mirror->found.f64[i] + change;
    }
    return arrived;
}

/*
 * A channel goes back at once, since its loop ramps the mirror. Any other ramp is paced as a loop
 * paces one without frames, because the camera may be what has failed.
 */
static void put_back(const struct rig *rig, struct mirror *mirror)
{
    int64_t period_ns = (int64_t)fmin(fmax(1e9 / rig->rate, NS_PER_MS), 10 * NS_PER_MS);
    while (!mirror->output && !set_command(mirror, NULL, 0)) {
        mirror->count = writer_write(mirror->writer, mirror->command.data, NULL);
        clock_sleep(period_ns);
        if (stream_count(mirror->stream) != mirror->count)
            return;
    }
    loan_note_write(mirror->loan);
    writer_write(mirror->writer, mirror->found.data, NULL);
}

void rig_close(struct rig *rig)
{
    if (!rig)
        return;
    for (size_t i = rig->mirror_count; i-- > 0;) {
        struct mirror *mirror = &rig->mirrors[i];
        if (mirror->moved)
            put_back(rig, mirror);
        loan_end(mirror->loan);
        writer_close(mirror->writer);
        stream_close(mirror->stream);
        stream_close(mirror->output);
        array_free(&mirror->output_found);
        array_free(&mirror->output_now);
        array_free(&mirror->found);
        array_free(&mirror->command);
    }
    for (size_t i = 0; i < rig->sensor_count; i++) {
        reader_close(rig->sensors[i].reader);
        stream_close(rig->sensors[i].stream);
        stream_close(rig->sensors[i].camera);
    }
    array_free(&rig->pixels);
    free(rig->sums);
    free(rig);
}

struct shape rig_sensor_shape(const struct rig *rig)
{
    return rig->pixels.shape;
}

bool rig_sensor_is_integer(const struct rig *rig)
{
    for (size_t i = 0; i < rig->sensor_count; i++)
        if (!element_is_integer(stream_info(rig->sensors[i].stream)->format.type))
            return false;
    return true;
}

struct shape rig_mirror_shape(const struct rig *rig, size_t mirror)
{
    return rig->mirrors[mirror].found.shape;
}

double rig_rate(const struct rig *rig)
{
    return rig->rate;
}

bool rig_pixel_is_bad(const struct rig *rig, size_t pixel)
{
    return rig->sums[pixel].bad;
}

bool rig_pixel_is_held(const struct rig *rig, size_t pixel)
{
    return rig->sums[pixel].held;
}

static void note_move(struct sensor *sensor)
{
    sensor->moved_at = stream_count(sensor->stream);
    if (sensor->camera)
        sensor->camera_moved_at = stream_count(sensor->camera);
}

/*
 * The first mirror is written last, since a simulator in lock-step goes on as soon as that mirror
 * has its command.
 */
static int answer(struct rig *rig, bool moves, struct error *err)
{
    if (check_alone(rig, err) < 0)
        return -1;
    for (size_t i = rig->mirror_count; i-- > 0;) {
        struct mirror *mirror = &rig->mirrors[i];
        loan_note_write(mirror->loan);
        memcpy(writer_begin(mirror->writer), mirror->command.data,
               writer_frame_bytes(mirror->writer));
        /*
         * The sensors' counts are noted before the last commit, since a simulator in lock-step may
         * publish its next frame right after that commit.
         */
        for (size_t s = 0; moves && i == 0 && s < rig->sensor_count; s++)
            note_move(&rig->sensors[s]);
        mirror->count = writer_commit(mirror->writer, &rig->sensors[0].frame);
        mirror->moved = true;
    }
    rig->moving = rig->answered = true;
    return 0;
}

static int read_frame(struct rig *rig, struct sensor *sensor, struct error *err)
{
    int64_t deadline = clock_now_ns() + rig->timeout_ns;
    while (!interrupt_requested()) {
        if (reader_read(sensor->reader, clock_now_ns() + LOOK_NS, NULL,
                        rig->pixels.f64 + sensor->first, ELEMENT_F64,
                        &sensor->frame) == READER_FRAME)
            return 0;
        if (stream_require_current(sensor->stream, err) < 0)
            return -1;
        if (clock_now_ns() > deadline)
            return fail_runtime(err, "no frame on stream %s for %g s; is the camera running?",
                                name_of(sensor->stream), (double)rig->timeout_ns / 1e9);
    }
    return fail_runtime(err, "interrupted");
}

/* Negative if `a` was acquired before `b`, and 0 if at the same time. */
static int compare_atimes(const struct sensor *a, const struct sensor *b)
{
    struct timespec first = a->frame.atime, second = b->frame.atime;
    if (first.tv_sec != second.tv_sec)
        return first.tv_sec < second.tv_sec ? -1 : 1;
    return (first.tv_nsec > second.tv_nsec) - (first.tv_nsec < second.tv_nsec);
}

/*
 * Among the sensors whose frames share their atimes, finds a sensor whose frame is older than
 * another's. Returns NULL if there is none.
 */
static struct sensor *find_laggard(struct rig *rig)
{
    struct sensor *first = &rig->sensors[0];
    for (size_t i = 1; i < rig->sensor_count; i++) {
        struct sensor *sensor = &rig->sensors[i];
        int order = compare_atimes(sensor, first);
        sensor->together |= order == 0;
        if (sensor->together && order != 0)
            return order < 0 ? sensor : first;
    }
    return NULL;
}

static int read_frames(struct rig *rig, struct error *err)
{
    for (size_t i = 0; i < rig->sensor_count; i++)
        if (read_frame(rig, &rig->sensors[i], err) < 0)
            return -1;
    /*
     * A sensor that lags is read again, a limited number of times. Each frame has its own age, so a
     * set that stays uneven spoils no measurement, and only holds up a simulator in lock-step.
     */
    struct sensor *laggard = find_laggard(rig);
    for (size_t turn = 0; laggard && turn < 2 * rig->sensor_count;
         turn++, laggard = find_laggard(rig))
        if (read_frame(rig, laggard, err) < 0)
            return -1;
    return 0;
}

const double *rig_next(struct rig *rig, uint64_t *age, struct error *err)
{
    /*
     * Write the mirrors after every frame, as a loop does. A simulator in lock-step waits for that.
     */
    if ((rig->moving && !rig->answered && answer(rig, false, err) < 0) || read_frames(rig, err) < 0)
        return NULL;
    rig->answered = false;
    for (size_t i = 0; age && i < rig->sensor_count; i++) {
        const struct sensor *sensor = &rig->sensors[i];
        uint64_t frames =
            sensor->frame.count > sensor->moved_at ? sensor->frame.count - sensor->moved_at : 0;
        *age = i == 0 || frames < *age ? frames : *age;
    }
    return rig->pixels.f64;
}

/* Returns 1 if every mirror's command is its whole poke, or 0, or -1. */
static int set_commands(struct rig *rig, const float *pattern, double scale, struct error *err)
{
    bool arrived = true;
    for (size_t i = 0, first = 0; i < rig->mirror_count; first += rig->mirrors[i++].command.count) {
        struct mirror *mirror = &rig->mirrors[i];
        arrived &= set_command(mirror, pattern ? pattern + first : NULL, scale);
        if (array_first_nonfinite(&mirror->command) < mirror->command.count)
            return fail_input(err, "a poke is too large to be a finite number");
    }
    return arrived;
}

int rig_move(struct rig *rig, const float *pattern, double scale, struct error *err)
{
    for (int arrived = 0; !arrived;) {
        arrived = set_commands(rig, pattern, scale, err);
        if (arrived < 0 || answer(rig, true, err) < 0 || require_mirrors(rig, err) < 0 ||
            (!arrived && !rig_next(rig, NULL, err)))
            return -1;
    }
    bool prompt = true;
    for (size_t i = 0; i < rig->sensor_count; i++)
        prompt &= rig->sensors[i].moved_at == rig->sensors[i].frame.count;
    return prompt;
}

/*
 * Call this at the end of a poke. It fails if the loop has cut the poke. It also fails if the loop
 * has closed, since no lock keeps a loop from closing while its channel is poked.
 */
static int check_output(struct mirror *mirror, struct error *err)
{
    if (require_undriven(mirror->output, err) < 0 ||
        stream_copy(mirror->output, mirror->output_now.data, ELEMENT_F64, NS_PER_S, NULL, err) < 0)
        return -1;
    double largest = 0, error = 0;
    for (size_t i = 0; i < mirror->found.count; i++) {
        double poke = mirror->found.type == ELEMENT_F32
                          ? mirror->command.f32[i] - mirror->found.f32[i]
                          : mirror->command.f64[i] - mirror->found.f64[i];
        largest = fmax(largest, fabs(poke));
        error = fmax(error, fabs(mirror->output_now.f64[i] - mirror->output_found.f64[i] - poke));
    }
    if (largest == 0 || error <= CUT_TOLERANCE * largest)
        return 0;
    return fail_runtime(err,
                        "stream %s did not follow the pokes on its channel %s; run `aortc zero`, "
                        "keep the other channels still, and keep --amplitude within the limits",
                        name_of(mirror->output), name_of(mirror->stream));
}

/* Returns whether any pixel was finite. */
static bool add_frame(struct rig *rig, const double *pixels)
{
    bool any = false;
    for (size_t i = 0; i < rig->pixels.count; i++) {
        bool finite = isfinite(pixels[i]);
        rig->sums[i].sum += finite ? pixels[i] : 0;
        rig->sums[i].count += finite;
        any |= finite;
    }
    return any;
}

/*
 * Lets frames pass until each held sensor shows a frame of that age, since its camera's newest
 * frame may not have been through the loop yet. If a camera stops, the loop's outputs stop too,
 * which ends the wait.
 */
static int await_held(struct rig *rig, uint64_t age, struct error *err)
{
    for (size_t i = 0; i < rig->sensor_count; i++) {
        const struct sensor *sensor = &rig->sensors[i];
        while (sensor->camera && stream_count(sensor->camera) - sensor->camera_moved_at <= age)
            if (stream_require_current(sensor->camera, err) < 0 || !rig_next(rig, NULL, err))
                return -1;
    }
    return 0;
}

int rig_accumulate(struct rig *rig, uint64_t min_age, size_t count, double weight, double *sum,
                   const char *progress, struct error *err)
{
    for (size_t taken = 0, empty = 0; taken < count;) {
        if (progress)
            progress_show(progress, taken, count);
        uint64_t age = 0;
        const double *pixels =
            await_held(rig, min_age + taken, err) < 0 ? NULL : rig_next(rig, &age, err);
        if (!pixels)
            return -1;
        if (age < min_age)
            continue;
        bool counts = add_frame(rig, pixels);
        taken += counts;
        empty = counts ? 0 : empty + 1;
        if (empty == MOST_EMPTY_FRAMES)
            return fail_runtime(err,
                                "stream %s: no pixel was finite in %d frames; check what writes it",
                                name_of(rig->sensors[0].stream), MOST_EMPTY_FRAMES);
    }
    for (size_t i = 0; i < rig->pixels.count; i++) {
        struct pixel_sum *pixel = &rig->sums[i];
        sum[i] += pixel->count ? weight * pixel->sum / (double)pixel->count : 0;
        *pixel = (struct pixel_sum){.bad = pixel->bad || pixel->count == 0, .held = pixel->held};
    }
    for (size_t i = 0; rig->moving && i < rig->mirror_count; i++)
        if (rig->mirrors[i].output && check_output(&rig->mirrors[i], err) < 0)
            return -1;
    return rig->moving ? require_mirrors(rig, err) : 0;
}
