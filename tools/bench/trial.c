#include "tools/bench/trial.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/util/affinity.h"
#include "lib/util/interrupt.h"
#include "lib/util/progress.h"
#include "tools/bench/daemon_process.h"
#include "tools/bench/player.h"

enum { PROBE_FRAMES = 9, SETTLING_FRAMES = 50, MAPS_CHECKED = 8 };

#define SHORTEST_PERIOD_NS (250 * NS_PER_US)

struct watched {
    struct stream *stream; /* NULL if it is not needed */
    float *copy;
};

struct run {
    const struct workload *workload;
    const struct cpu_assignment *assignment;
    struct player player;
    struct watched *watched; /* one for each of the generation's vectors */
    struct reader *reader;
    /*
     * Pairs of a command and its map. They are kept for later, since checking them takes too long
     * between frames.
     */
    float *maps;
    size_t map_count, checked;
    double error, slope_error;
    int64_t patience_ns; /* for an output that is published after the last stage's */
    /* Shared with the writer: when each frame was published, then when its output was seen. */
    int64_t *sent_ns, *seen_ns;
    uint64_t first_count;
    size_t total;
};

static size_t length(const struct vector *vector)
{
    return vector ? shape_count(vector->shape) : 0;
}

static struct watched *watched(const struct run *run, const struct vector *vector)
{
    return &run->watched[vector - run->workload->generation->vectors];
}

static bool copy_output(const struct run *run, const struct vector *vector, uint64_t *origin)
{
    struct stream_mark mark;
    if (!stream_read_begin(watched(run, vector)->stream, &mark))
        return false;
    memcpy(watched(run, vector)->copy, stream_pixels(watched(run, vector)->stream),
           length(vector) * sizeof(float));
    *origin = mark.origin_count;
    return stream_read_end(watched(run, vector)->stream, &mark);
}

/*
 * An earlier stage's output is published just after the last stage's, so this waits for it briefly.
 */
static const float *output_of(const struct run *run, const struct vector *vector, uint64_t origin)
{
    int64_t deadline = clock_now_ns() + run->patience_ns;
    for (uint64_t found = 0; vector != run->workload->last;) {
        if (copy_output(run, vector, &found) && found == origin)
            break;
        if (found > origin || clock_now_ns() > deadline)
            return NULL;
        if (run->assignment->crowded)
            sched_yield();
    }
    return watched(run, vector)->copy;
}

static void check_slopes(struct run *run, uint64_t origin)
{
    const struct workload *workload = run->workload;
    for (size_t c = 0; c < workload->camera_count; c++) {
        const struct vector *vector = workload->cameras[c].slopes;
        const float *slopes = vector ? output_of(run, vector, origin) : NULL;
        if (slopes)
            run->slope_error =
                fmax(run->slope_error, workload_slope_error(workload, c, origin, slopes));
    }
}

static void check_outputs(struct run *run, uint64_t origin, bool keep_map)
{
    const struct workload *workload = run->workload;
    const float *output = workload->answers ? output_of(run, workload->first, origin) : NULL;
    if (output) {
        run->error = fmax(run->error, workload_error(workload, origin, output));
        run->checked++;
    }
    if (!keep_map || !run->maps || run->map_count == MAPS_CHECKED)
        return;
    const struct vector *source = workload->command;
    const float *command = output_of(run, source, origin);
    size_t modes = length(source), actuators = length(run->workload->map);
    if (command) {
        float *pair = run->maps + run->map_count++ * (modes + actuators);
        memcpy(pair, command, modes * sizeof *pair);
        memcpy(pair + modes, watched(run, run->workload->map)->copy, actuators * sizeof *pair);
    }
}

static double worst_error(const struct run *run)
{
    size_t modes = run->workload->generation->modes, actuators = length(run->workload->map);
    double error = run->error;
    for (size_t i = 0; i < run->map_count; i++) {
        const float *pair = run->maps + i * (modes + actuators);
        error = fmax(error, workload_map_error(run->workload, pair, pair + modes));
    }
    return run->checked + run->map_count > 0 ? error : NAN;
}

static uint64_t next_count(const struct run *run)
{
    return stream_count(run->workload->cameras[0].stream) + 1;
}

/*
 * Plays each frame in lock-step, to learn how long the loop takes for one. The slopes are checked
 * here, where that delays no reader. Later they are checked through the modes that they give.
 */
static int probe(struct run *run, double *typical_ns, struct error *err)
{
    double times[PROBE_FRAMES];
    run->patience_ns = NS_PER_S;
    for (size_t i = 0; i < PROBE_FRAMES; i++) {
        struct frame frame;
        uint64_t count = next_count(run), origin;
        int64_t start = clock_now_ns(), sent = player_send(&run->player, count, &start, 0);
        if (reader_wait(run->reader, sent + 30 * NS_PER_S, NULL, &frame) != READER_FRAME)
            return fail_runtime(err, "the daemon does not answer a frame");
        reader_intact(run->reader, &frame);
        times[i] = (double)(frame.seen_ns - sent);
        if (copy_output(run, run->workload->last, &origin) && origin == count) {
            check_slopes(run, origin);
            check_outputs(run, origin, false);
        }
    }
    run->patience_ns = 100 * NS_PER_US;
    *typical_ns = spread_of(times, PROBE_FRAMES).p50;
    return 0;
}

static void choose_pace(const struct run *run, double typical_ns, struct pace *pace)
{
    if (pace->period_ns == 0) {
        pace->period_ns = run->assignment->crowded ? 4 * SHORTEST_PERIOD_NS : SHORTEST_PERIOD_NS;
        while ((double)pace->period_ns < 1.5 * typical_ns)
            pace->period_ns *= 2;
    }
    if (pace->frames == 0)
        pace->frames = min_size(max_size((size_t)(5 * NS_PER_S / pace->period_ns), 100), 10000);
}

static void play(struct run *run, const struct pace *pace)
{
    const int64_t period_ns = pace->period_ns;
    cpu_assignment_pin(run->assignment, run->assignment->writer);
    prctl(PR_SET_TIMERSLACK, 1); /* for exact sleeps between slices */
    const struct cpu_list *copiers = &run->assignment->copiers;
    run->player.copiers = team_create(copiers->count, copiers->items, 2 * period_ns);
    int64_t start = clock_now_ns() + 10 * NS_PER_MS;
    for (size_t i = 0; i < run->total; i++, start += period_ns) {
        if (pace->aligned)
            start = (int64_t)round_up((size_t)start, (size_t)period_ns);
        run->sent_ns[i] = player_send(&run->player, run->first_count + i, &start, period_ns);
    }
    /*
     * Wait to be killed. Exiting now would unmap a large process while the last frames are timed.
     */
    for (;;)
        pause();
}

static void watch(struct run *run, int64_t period_ns, const char *label)
{
    int64_t timeout_ns = NS_PER_S + 20 * period_ns;
    for (size_t index = 0; index + 1 < run->total && !interrupt_requested();) {
        struct frame frame;
        uint64_t origin;
        if (reader_wait(run->reader, clock_now_ns() + timeout_ns, NULL, &frame) != READER_FRAME)
            return;
        bool whole = copy_output(run, run->workload->last, &origin);
        if (!reader_intact(run->reader, &frame) || !whole ||
            origin - run->first_count >= run->total)
            continue;
        index = origin - run->first_count;
        run->seen_ns[index] = frame.seen_ns;
        check_outputs(run, origin, index >= run->map_count * run->total / MAPS_CHECKED);
        progress_show(label, index, run->total);
    }
}

static int summarise(const struct run *run, size_t frames, struct bench_trial *trial,
                     struct error *err)
{
    double *times = calloc(frames, sizeof *times);
    if (!times)
        return fail_memory(err);
    size_t seen = 0;
    for (size_t i = run->total - frames; i < run->total; i++)
        if (run->seen_ns[i])
            times[seen++] = (double)(run->seen_ns[i] - run->sent_ns[i]) / NS_PER_US;
    trial->latency_us = spread_of(times, seen);
    trial->missed = frames - seen;
    trial->error = worst_error(run);
    trial->slope_error = run->slope_error;
    size_t first = run->total - frames, last = run->total - 1;
    while (last > first && !run->sent_ns[last])
        last--;
    trial->played_rate =
        (double)(last - first) * NS_PER_S / (double)(run->sent_ns[last] - run->sent_ns[first]);
    free(times);
    return 0;
}

static int time_frames(struct run *run, const struct pace *pace, const char *label,
                       struct bench_trial *trial, struct error *err)
{
    run->total = pace->frames + min_size(SETTLING_FRAMES, pace->frames / 10);
    run->first_count = next_count(run);
    size_t bytes = 2 * run->total * sizeof(int64_t);
    run->sent_ns =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (run->sent_ns == MAP_FAILED)
        return fail_memory(err);
    run->seen_ns = run->sent_ns + run->total;
    /* The writer must not begin on the core where the reader is about to spin. */
    cpu_assignment_pin(run->assignment, run->assignment->writer);
    pid_t writer = child_fork(err);
    if (writer == 0)
        play(run, pace);
    int result = -1;
    if (writer > 0) {
        cpu_assignment_pin(run->assignment, run->assignment->reader);
        watch(run, pace->period_ns, label);
        progress_clear();
        clock_sleep(10 * NS_PER_MS); /* for the writer to note its last frame */
        kill(writer, SIGKILL);
        waitpid(writer, NULL, 0);
        result = interrupt_requested() ? fail_runtime(err, "interrupted")
                                       : summarise(run, pace->frames, trial, err);
    }
    munmap(run->sent_ns, bytes);
    return result;
}

static int open_output(const struct run *run, const struct vector *vector, struct error *err)
{
    if (!vector || !vector->stream || vector->index > 0 || watched(run, vector)->stream)
        return 0;
    struct watched *output = watched(run, vector);
    output->stream = stream_open(run->workload->folder, vector->stream, err);
    if (!output->stream)
        return -1;
    output->copy = buffer_alloc(length(vector), sizeof(float));
    return output->copy ? 0 : fail_memory(err);
}

static int connect_run(struct run *run, struct error *err)
{
    const struct workload *workload = run->workload;
    run->watched = calloc(workload->generation->vector_count, sizeof *run->watched);
    if (!run->watched)
        return fail_memory(err);
    for (const struct vector *vector = workload->generation->measured; vector <= workload->last;
         vector++)
        if (open_output(run, vector, err) < 0)
            return -1;
    for (size_t c = 0; c < workload->camera_count; c++)
        if (open_output(run, workload->cameras[c].slopes, err) < 0)
            return -1;
    if (workload->map && workload->command) {
        size_t pair = workload->generation->modes + length(run->workload->map);
        run->maps = buffer_alloc(MAPS_CHECKED * pair, sizeof(float));
        if (!run->maps)
            return fail_memory(err);
    }
    struct reader_options options = {.wait =
                                         run->assignment->crowded ? READER_SEMAPHORE : READER_SPIN};
    run->reader = reader_open(watched(run, workload->last)->stream, &options, err);
    return run->reader ? player_open(&run->player, err) : -1;
}

static void disconnect_run(struct run *run)
{
    player_close(&run->player);
    reader_close(run->reader);
    for (size_t i = 0; run->watched && i < run->workload->generation->vector_count; i++) {
        stream_close(run->watched[i].stream);
        free(run->watched[i].copy);
    }
    free(run->watched);
    free(run->maps);
}

/* The daemon's own other threads are kept off the cores on which the writer and the reader spin. */
static pid_t start_daemon(const struct settings *settings, const struct cpu_assignment *assignment,
                          const struct bench_trial *trial, const struct pace *pace,
                          struct error *err)
{
    if (!assignment->crowded)
        affinity_avoid(0, (int[]){assignment->writer, assignment->reader}, 2);
    affinity_avoid(0, assignment->copiers.items, assignment->copiers.count);
    int64_t period_ns = pace->period_ns ? pace->period_ns : SHORTEST_PERIOD_NS;
    char slice_ns[24];
    snprintf(slice_ns, sizeof slice_ns, "%lld",
             (long long)slice_delay_ns(period_ns, 0, max_size(trial->slices, 1)));
    return daemon_process_start(&settings, 1, trial->baseline ? slice_ns : NULL, err);
}

int trial_measure(pid_t daemon, const struct workload *workload, const struct settings *settings,
                  const struct cpu_assignment *assignment, struct pace *pace, const char *label,
                  struct bench_trial *trial, struct error *err)
{
    struct run run = {.workload = workload,
                      .assignment = assignment,
                      .slope_error = NAN,
                      .player = {workload, assignment, trial->slices > 0}};
    double typical_ns = 0;
    int result = -1;
    cpu_assignment_pin(assignment, assignment->reader);
    if (connect_run(&run, err) == 0 && probe(&run, &typical_ns, err) == 0) {
        choose_pace(&run, typical_ns, pace);
        int64_t since = clock_now_ns(), spent = daemon_process_cpu_ns(daemon);
        result = time_frames(&run, pace, label, trial, err);
        trial->cores =
            (double)(daemon_process_cpu_ns(daemon) - spent) / (double)(clock_now_ns() - since);
        daemon_process_describe(daemon, settings, trial);
    }
    disconnect_run(&run);
    return result;
}

int trial_run(const struct workload *workload, const struct settings *settings,
              const struct cpu_assignment *assignment, struct pace *pace, const char *label,
              struct bench_trial *trial, struct error *err)
{
    progress_show(label, 0, 1);
    int64_t start = clock_now_ns();
    pid_t daemon = start_daemon(settings, assignment, trial, pace, err);
    trial->start_s = (double)(clock_now_ns() - start) / NS_PER_S;
    int result =
        daemon > 0 ? trial_measure(daemon, workload, settings, assignment, pace, label, trial, err)
                   : -1;
    progress_clear();
    cpu_assignment_unpin(assignment);
    if (daemon > 0) {
        daemon_process_stop(daemon);
        daemon_process_note_recording(settings, trial);
    }
    return result;
}
