#include "lib/util/team.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/clock.h"

struct team {
    int64_t spin_ns;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_size_t sleepers, members;
    atomic_bool ending;
    /* A helper reads these three only while it holds a task, when the caller cannot change them. */
    team_task *task;
    void *context;
    size_t count;
    atomic_size_t unclaimed, unfinished;
    size_t helpers;
    pthread_t threads[];
};

size_t team_processors(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}

static void wake(struct team *team)
{
    if (team->sleepers == 0)
        return;
    pthread_mutex_lock(&team->lock);
    pthread_cond_broadcast(&team->changed);
    pthread_mutex_unlock(&team->lock);
}

static void await(struct team *team, bool (*ready)(const struct team *team))
{
    /* Yielding lets a member that shares this processor finish its task. */
    for (int64_t since = clock_now_ns(); clock_now_ns() - since < team->spin_ns; sched_yield())
        for (int turn = 0; turn < 100; turn++, spin_pause())
            if (ready(team))
                return;
    pthread_mutex_lock(&team->lock);
    team->sleepers++;
    while (!ready(team))
        pthread_cond_wait(&team->changed, &team->lock);
    team->sleepers--;
    pthread_mutex_unlock(&team->lock);
}

static bool has_news(const struct team *team)
{
    return team->unclaimed > 0 || team->ending;
}

static bool is_done(const struct team *team)
{
    return team->unfinished == 0;
}

static void work(struct team *team, size_t member)
{
    for (size_t left = team->unclaimed; left > 0;) {
        if (!atomic_compare_exchange_weak(&team->unclaimed, &left, left - 1))
            continue;
        team->task(team->context, team->count - left, member);
        if (--team->unfinished == 0 && member > 0)
            wake(team);
        left = team->unclaimed;
    }
}

static void *help(void *argument)
{
    struct team *team = argument;
    for (size_t member = ++team->members; !team->ending; await(team, has_news))
        work(team, member);
    return NULL;
}

struct team *team_create(size_t helpers, const int *cpus, int64_t spin_ns)
{
    struct team *team = helpers ? calloc(1, sizeof *team + helpers * sizeof(pthread_t)) : NULL;
    if (!team)
        return NULL;
    team->spin_ns = spin_ns;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->changed, NULL);
    /* Requests to stop must reach the caller, whose sleeps they interrupt. */
    sigset_t stops, before;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stops, &before);
    for (; team->helpers < helpers; team->helpers++) {
        pthread_t *thread = &team->threads[team->helpers];
        if (pthread_create(thread, NULL, help, team) != 0)
            break;
        if (!cpus)
            continue;
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpus[team->helpers], &one);
        pthread_setaffinity_np(*thread, sizeof one, &one);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return team;
}

void team_free(struct team *team)
{
    if (!team)
        return;
    team->ending = true;
    wake(team);
    for (size_t i = 0; i < team->helpers; i++)
        pthread_join(team->threads[i], NULL);
    pthread_cond_destroy(&team->changed);
    pthread_mutex_destroy(&team->lock);
    free(team);
}

size_t team_size(const struct team *team)
{
    return team ? team->helpers + 1 : 1;
}

void team_run(struct team *team, size_t count, team_task *task, void *context)
{
    if (!team || count < 2) {
        for (size_t index = 0; index < count; index++)
            task(context, index, 0);
        return;
    }
    team->task = task;
    team->context = context;
    team->count = count;
    team->unfinished = count;
    team->unclaimed = count;
    wake(team);
    work(team, 0);
    await(team, is_done);
}
