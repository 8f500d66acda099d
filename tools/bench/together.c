#include "tools/bench/together.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "lib/pipeline/pipeline.h"
#include "lib/util/affinity.h"
#include "lib/util/interrupt.h"
#include "tools/bench/daemon_process.h"
#include "tools/bench/trial.h"

/*
 * This struct is shared with the processes that time the loops, each of which fills in its own
 * outcome.
 */
struct together {
    size_t count;
    struct pace pace;
    struct workload workloads[LOOPS_MAX];
    struct loop_demand demands[LOOPS_MAX];
    struct cpu_assignment assignments[LOOPS_MAX];
    struct settings *settings[LOOPS_MAX]; /* of the trial under way */
    struct bench_trial trials[LOOPS_MAX];
    struct error failures[LOOPS_MAX];
};

static int count_threads(struct division *division, size_t loop, const struct loop_demand *demand,
                         size_t *threads, struct error *err)
{
    struct device_pool *pool = device_pool_plan_within(division, loop, demand, err);
    *threads = pool ? device_pool_threads(pool) : 0;
    device_pool_close(pool);
    return pool ? 0 : -1;
}

static int assign_processors(struct together *all, const struct bench_request *requests,
                             struct error *err)
{
    for (size_t i = 0; i < all->count; i++) {
        jobs_demand(all->workloads[i].generation, &all->demands[i]);
        all->demands[i].name = requests[i].name;
        all->assignments[i].loop = all->workloads[i].settings->realtime.cpus;
    }
    struct division *division = division_create(all->demands, all->count, err);
    int result = division ? 0 : -1;
    size_t threads[LOOPS_MAX];
    for (size_t i = 0; result == 0 && i < all->count; i++)
        result = count_threads(division, i, &all->demands[i], &threads[i], err);
    division_release(division);
    if (result == 0)
        cpu_assignment_make_all(threads, all->assignments, all->count);
    return result;
}

static int make_settings(struct together *all, size_t index, bool sets_precision, struct error *err)
{
    struct settings *settings = all->settings[index] =
        settings_copy(all->workloads[index].settings, err);
    if (!settings)
        return -1;
    for (size_t i = 0; i < settings->sensor_count; i++)
        settings_input(settings, i)->wait = all->trials[index].wait;
    settings->realtime.present = true;
    settings->realtime.cpus = all->assignments[index].loop;
    for (const struct group *group = settings->groups;
         sets_precision && group < settings->groups + settings->group_count; group++)
        if (group->kind->multiplies)
            ((struct multiply_settings *)group->values)->precision = all->trials[index].precision;
    char name[32];
    snprintf(name, sizeof name, WORKLOAD_LOOP "%zu", index);
    return settings_set_text(&settings->name, name, err);
}

/* The daemon's own other threads are kept off the cores on which writers and readers spin. */
static pid_t start_daemon(const struct together *all, struct error *err)
{
    for (const struct cpu_assignment *each = all->assignments;
         each < all->assignments + all->count && !each->crowded; each++)
        affinity_avoid(0, (int[]){each->writer, each->reader}, 2);
    return daemon_process_start((const struct settings *const *)all->settings, all->count, NULL,
                                err);
}

static void time_loop(struct together *all, size_t index, pid_t daemon)
{
    struct pace pace = all->pace;
    struct error err = {0};
    if (trial_measure(daemon, &all->workloads[index], all->settings[index],
                      &all->assignments[index], &pace, "together", &all->trials[index], &err) == 0)
        err = (struct error){0};
    all->failures[index] = err;
}

static int time_loops(struct together *all, pid_t daemon, struct error *err)
{
    pid_t readers[LOOPS_MAX];
    for (size_t i = 0; i < all->count; i++) {
        fail_runtime(&all->failures[i], "a process that times a loop ended without a word");
        readers[i] = child_fork(&all->failures[i]);
        if (readers[i] == 0) {
            time_loop(all, i, daemon);
            _exit(0);
        }
    }
    for (size_t i = 0; i < all->count; i++)
        for (; readers[i] > 0 && waitpid(readers[i], NULL, WNOHANG) == 0;
             clock_sleep(20 * NS_PER_MS))
            if (interrupt_requested())
                kill(readers[i], SIGTERM);
    for (size_t i = 0; i < all->count; i++) {
        if (all->failures[i].kind) {
            *err = all->failures[i];
            return -1;
        }
    }
    return 0;
}

static int run_trial(struct together *all, bool sets_precision, struct error *err)
{
    int result = 0;
    for (size_t i = 0; i < all->count && result == 0; i++)
        result = make_settings(all, i, sets_precision, err);
    pid_t daemon = result == 0 ? start_daemon(all, err) : -1;
    result = daemon > 0 ? time_loops(all, daemon, err) : -1;
    cpu_assignment_unpin(all->assignments);
    if (daemon > 0)
        daemon_process_stop(daemon);
    for (size_t i = 0; i < all->count; i++) {
        if (daemon > 0)
            daemon_process_note_recording(all->settings[i], &all->trials[i]);
        settings_free(all->settings[i]);
        all->settings[i] = NULL;
    }
    return result;
}

/* The trial with the number `turn`, not counting baselines; or NULL. */
static const struct bench_trial *lone_trial(const struct bench_result *result, size_t turn)
{
    for (const struct bench_trial *trial = result->trials;
         trial < result->trials + result->trial_count; trial++)
        if (!trial->baseline && !trial->other_loops && turn-- == 0)
            return trial;
    return NULL;
}

static int run_trials(struct together *all, bool sets_precision, struct bench_result *results,
                      struct error *err)
{
    for (size_t turn = 0; lone_trial(results, turn); turn++) {
        for (size_t i = 0; i < all->count; i++) {
            const struct bench_trial *alone = lone_trial(&results[i], turn);
            all->trials[i] = (struct bench_trial){.slices = alone->slices,
                                                  .precision = alone->precision,
                                                  .wait = alone->wait,
                                                  .other_loops = all->count - 1};
        }
        if (run_trial(all, sets_precision, err) < 0)
            return -1;
        for (size_t i = 0; i < all->count; i++) {
            results[i].trials[results[i].trial_count++] = all->trials[i];
            results[i].crowded |= all->assignments[i].crowded;
        }
    }
    return 0;
}

int bench_together(const struct bench_request *requests, size_t count, struct bench_result *results,
                   struct error *err)
{
    struct together *all =
        mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED)
        return fail_memory(err);
    all->pace = (struct pace){results->frames, (int64_t)(NS_PER_S / requests->rate), true};
    int result = 0;
    for (; all->count < count && result == 0; all->count++)
        result = workload_open(&all->workloads[all->count], &requests[all->count], err);
    if (result == 0 && (result = assign_processors(all, requests, err)) == 0)
        result = run_trials(all, requests->precisions != 0, results, err);
    for (size_t i = 0; i < all->count; i++)
        workload_close(&all->workloads[i]);
    munmap(all, sizeof *all);
    return result;
}
