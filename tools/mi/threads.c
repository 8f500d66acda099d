#include "tools/mi/threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/memory.h"
#include "tools/mi/ksg_cpu.h"

enum { BATCH_POINTS = 1024 };

/*
 * A task is a part of a chunk. With fewer chunks than threads, several threads build the same tree
 * at once and each searches its part, which takes no longer than waiting for one to build it.
 */
struct work {
    const struct ksg_problem *problem;
    struct ksg_margins *margins;
    size_t parts, tasks;
    int64_t *task_sums;
    atomic_size_t next_task, points_done;
};

static void run_task(struct work *work, struct ksg_joint *joint, size_t task, bool reports)
{
    const struct ksg_problem *problem = work->problem;
    size_t part = task % work->parts, end = (part + 1) * problem->points / work->parts;
    ksg_joint_load(joint, task / work->parts);
    for (size_t begin = part * problem->points / work->parts; begin < end; begin += BATCH_POINTS) {
        size_t size = min_size(BATCH_POINTS, end - begin);
        work->task_sums[task] += ksg_joint_sum(joint, begin, begin + size);
        size_t done = atomic_fetch_add(&work->points_done, size);
        if (reports)
            problem->report(problem->context,
                            (double)done / (double)(problem->points * problem->chunks));
    }
}

/* A thread that gets no memory leaves the tasks to the others. */
static void run_tasks(struct work *work, bool reports)
{
    struct ksg_joint *joint = ksg_joint_create(work->margins);
    size_t task;
    while (joint && (task = atomic_fetch_add(&work->next_task, 1)) < work->tasks)
        run_task(work, joint, task, reports);
    ksg_joint_destroy(joint);
}

static void *run_thread(void *work)
{
    run_tasks(work, false);
    return NULL;
}

static void run_all(struct work *work, size_t threads)
{
    pthread_t *others = calloc(threads, sizeof *others);
    size_t started = 0;
    while (others && started + 1 < threads &&
           pthread_create(&others[started], NULL, run_thread, work) == 0)
        started++;
    run_tasks(work, true);
    while (started > 0)
        pthread_join(others[--started], NULL);
    free(others);
}

int mi_sum_on_threads(const struct ksg_problem *problem, size_t threads, int64_t *sums,
                      struct error *err)
{
    struct work work = {.problem = problem, .margins = ksg_margins_create(problem)};
    work.parts =
        min_size(max_size(threads / problem->chunks, 1), divide_up(problem->points, BATCH_POINTS));
    work.tasks = work.parts * problem->chunks;
    work.task_sums = calloc(work.tasks, sizeof *work.task_sums);
    if (work.margins && work.task_sums)
        run_all(&work, min_size(threads, work.tasks));
    bool complete = work.task_sums && work.points_done == problem->points * problem->chunks;
    for (size_t task = 0; complete && task < work.tasks; task++) {
        size_t chunk = task / work.parts;
        sums[chunk] = (task % work.parts ? sums[chunk] : 0) + work.task_sums[task];
    }
    free(work.task_sums);
    ksg_margins_destroy(work.margins);
    return complete ? 0 : fail_memory(err);
}
