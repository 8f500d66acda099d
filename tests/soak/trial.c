#include "tests/soak/trial.h"

#include <math.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/util/interrupt.h"
#include "lib/util/progress.h"
#include "lib/util/random.h"
#include "tests/soak/swapper.h"

enum { FRAMES_PER_POISONED = 4999 };

static const int64_t TIMEOUT_NS = 30 * NS_PER_S;
/* What a sleep may overshoot by. When spinning is allowed, that last part is spun. */
static const int64_t SLEEP_SLACK_NS = 300 * NS_PER_US;

struct trial {
    const struct test_vectors *vectors;
    const struct trial_settings *settings;
    struct trial_result *result;
    struct checker *checker;
    struct stream *camera;
    struct writer *writer;
    int64_t last_stamp_ns;
    struct random random;
    _Atomic double share;
};

static void await_time(const struct trial_settings *settings, int64_t due)
{
    int64_t wake = settings->spin ? due - SLEEP_SLACK_NS : due;
    if (clock_now_ns() < wake)
        clock_sleep_until(wake);
    while (clock_now_ns() < due)
        spin_pause();
}

static void send_frame(struct trial *trial, bool poisoned)
{
    size_t count = shape_count(trial->vectors->frame),
           slices = max_size(trial->settings->slices, 1);
    const float *frame = test_vectors_frame(trial->vectors, stream_count(trial->camera) + 1);
    size_t bad = poisoned ? random_below(&trial->random, count) : count;
    int64_t start = clock_now_ns(), period = (int64_t)(1e9 / trial->settings->rate);
    struct frame origin = {0};
    for (size_t slice = 0; slice < slices; slice++) {
        size_t first = slice * count / slices, end = (slice + 1) * count / slices;
        await_time(trial->settings, start + (int64_t)slice * period * 4 / 5 / (int64_t)slices);
        float *pixels = writer_begin(trial->writer);
        memcpy(pixels + first, frame + first, (end - first) * sizeof *pixels);
        if (bad >= first && bad < end)
            pixels[bad] = NAN;
        clock_gettime(CLOCK_TAI, &origin.atime);
        if (slices > 1)
            writer_commit_slice(trial->writer, slice, slices, &origin);
        else
            writer_commit(trial->writer, &origin);
    }
    trial->last_stamp_ns = stamp_ns(origin.atime);
}

static uint64_t counted(const struct status *status)
{
    return status->frames + status->missed + status->rejected;
}

/* Waits for the answer to the last frame, and then for the counters. */
static int settle(struct trial *trial, struct status *status, struct error *err)
{
    int64_t end = clock_now_ns() + TIMEOUT_NS;
    for (; checker_answered(trial->checker) < trial->last_stamp_ns; clock_sleep(NS_PER_MS))
        if (clock_now_ns() > end)
            return fail_runtime(err, "the last frame before a pause was never answered");
    return target_status(status, err);
}

static void stop_camera(struct trial *trial)
{
    writer_close(trial->writer);
    stream_close(trial->camera);
    trial->writer = NULL;
    trial->camera = NULL;
}

static int start_camera(struct trial *trial, struct error *err)
{
    struct trial_result *result = trial->result;
    struct stream_format format = {.type = ELEMENT_F32, .shape = trial->vectors->frame};
    trial->camera = stream_create(NULL, TARGET_CAMERA, &format, err);
    trial->writer = trial->camera ? writer_open(trial->camera, err) : NULL;
    if (!trial->writer)
        return -1;
    int64_t start = clock_now_ns(), answered = checker_answered(trial->checker);
    for (; checker_answered(trial->checker) == answered; clock_sleep(2 * NS_PER_MS)) {
        if (clock_now_ns() > start + TIMEOUT_NS || interrupt_requested())
            return fail_runtime(err, "the daemon did not attach to the new camera stream");
        send_frame(trial, false);
    }
    result->slowest_attach_seconds =
        fmax(result->slowest_attach_seconds, (double)(clock_now_ns() - start) / 1e9);
    uint64_t before = counted(&result->status);
    if (settle(trial, &result->status, err) < 0)
        return -1;
    result->miscounts += counted(&result->status) - before > stream_count(trial->camera);
    return 0;
}

/* Stops the camera in one of three ways: cleanly, in mid-write, or with its stream removed. */
static void crash_camera(struct trial *trial)
{
    uint64_t manner = random_below(&trial->random, 3);
    if (manner == 1)
        memset(writer_begin(trial->writer), 0x42, writer_frame_bytes(trial->writer) / 2);
    if (manner == 1 && trial->settings->slices > 1)
        writer_commit_slice(trial->writer, 0, trial->settings->slices, NULL);
    if (manner == 2)
        stream_remove(NULL, TARGET_CAMERA, NULL);
    stop_camera(trial);
    clock_sleep((int64_t)random_below(&trial->random, 200 * NS_PER_MS));
    trial->result->restarts++;
}

/* Like a camera, it never makes up for lost time with a burst. */
static int64_t await_tick(const struct trial_settings *settings, int64_t last_ns)
{
    int64_t period = (int64_t)(1e9 / settings->rate), due = last_ns + period;
    await_time(settings, due);
    int64_t now = clock_now_ns();
    return now - due < period / 4 ? due : now;
}

static int run_camera(struct trial *trial, uint64_t frames, struct error *err)
{
    struct trial_result *result = trial->result;
    int64_t start = clock_now_ns(), tick = start;
    for (uint64_t left = frames; left > 0; left--) {
        if (interrupt_requested())
            return fail_runtime(err, "interrupted");
        bool poisoned =
            trial->settings->hostile && left > 1 && result->written % FRAMES_PER_POISONED == 99;
        tick = await_tick(trial->settings, tick);
        send_frame(trial, poisoned);
        result->poisoned += poisoned;
        trial->share = (double)++result->written / (double)trial->settings->frames;
        progress_show("frames", result->written, trial->settings->frames);
    }
    result->seconds += (double)(clock_now_ns() - start) / 1e9;
    struct status before = result->status;
    if (settle(trial, &result->status, err) < 0)
        return -1;
    result->processed += result->status.frames - before.frames;
    result->missed += result->status.missed - before.missed;
    result->rejected += result->status.rejected - before.rejected;
    result->miscounts += counted(&result->status) - counted(&before) != frames;
    return 0;
}

static int run_cameras(struct trial *trial, struct error *err)
{
    const struct trial_settings *settings = trial->settings;
    uint64_t longest = (uint64_t)(2 * settings->restart_seconds * settings->rate);
    if (target_status(&trial->result->status, err) < 0)
        return -1;
    for (;;) {
        uint64_t left = settings->frames - trial->result->written;
        uint64_t frames =
            longest ? min_size(left, 1 + random_below(&trial->random, longest)) : left;
        if (start_camera(trial, err) < 0 || run_camera(trial, frames, err) < 0)
            return -1;
        if (frames == left)
            return 0;
        crash_camera(trial);
    }
}

int trial_run(const struct target *target, const struct test_vectors *vectors,
              const struct trial_settings *settings, struct trial_result *result, struct error *err)
{
    *result = (struct trial_result){0};
    struct trial trial = {vectors, settings, result, .random = {settings->seed}};
    struct swapper swapper = {target, vectors, (int64_t)(settings->swap_seconds * 1e9),
                              settings->hostile, .share = &trial.share};
    prctl(PR_SET_TIMERSLACK, 1);
    trial.checker =
        checker_start(vectors, TARGET_OUTPUT, settings->spin ? READER_SPIN : READER_SEMAPHORE,
                      settings->frames, err);
    if (!trial.checker)
        return -1;
    int status = swapper_start(&swapper, err);
    if (status == 0) {
        status = run_cameras(&trial, err);
        status |= swapper_finish(&swapper, status == 0 ? err : NULL);
    }
    progress_clear();
    stop_camera(&trial);
    result->checked = checker_finish(trial.checker);
    result->swaps = swapper.swaps;
    result->early = swapper.early;
    result->late = swapper.late;
    return status;
}
