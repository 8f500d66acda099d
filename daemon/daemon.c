#include "daemon/daemon.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/card_watch.h"
#include "daemon/outputs.h"
#include "daemon/service.h"
#include "daemon/supervisor.h"
#include "lib/device/card_device.h"
#include "lib/device/division.h"
#include "lib/util/affinity.h"
#include "lib/util/log.h"

struct member {
    struct daemon *daemon;
    const char *path;
    struct supervisor *supervisor; /* NULL once it is stopped */
    pthread_t thread;
    struct error failure;
};

struct daemon {
    size_t count;
    atomic_size_t serving;
    struct member members[LOOPS_MAX];
    struct loop_demand demands[LOOPS_MAX];
    struct division *division;
};

#define EACH_MEMBER(each)                                                                    \
    for (struct member * (each) = daemon->members; (each) < daemon->members + daemon->count; \
         (each)++)

static const struct settings *settings_of(const struct member *member)
{
    return supervisor_settings(member->supervisor);
}

/* A loop that is alone needs no name in the log. */
static void speak_for(const struct member *member)
{
    log_as_loop(member->daemon->count > 1 ? settings_of(member)->name : NULL);
}

static int take_step(struct daemon *daemon, int (*step)(struct supervisor *, struct error *),
                     struct error *err)
{
    EACH_MEMBER (member) {
        speak_for(member);
        int result = step(member->supervisor, err);
        log_as_loop(NULL);
        if (result < 0)
            return daemon->count > 1 ? fail_prefix(err, "%s", settings_of(member)->name) : -1;
    }
    return 0;
}

static int read_settings(struct daemon *daemon, const char *const *paths, size_t count,
                         struct error *err)
{
    if (count > LOOPS_MAX)
        return fail_input(err, "%zu settings files are more than the %d loops of one daemon", count,
                          LOOPS_MAX);
    while (daemon->count < count) {
        const char *path = paths[daemon->count];
        struct member next = {daemon, path, .supervisor = supervisor_create(path, err)};
        if (!next.supervisor)
            return -1;
        struct member *added = &daemon->members[daemon->count++];
        *added = next;
        for (const struct member *other = daemon->members; other < added; other++)
            if (strcmp(settings_of(other)->name, settings_of(added)->name) == 0)
                return fail_input(err, "%s and %s are both called %s; give one another `name`",
                                  other->path, path, settings_of(added)->name);
    }
    return 0;
}

static int check_outputs_apart(const struct generation *a, const struct generation *b,
                               struct error *err)
{
    if (strcmp(stream_directory(a->settings->streams.directory),
               stream_directory(b->settings->streams.directory)) != 0)
        return 0;
    for (size_t i = 0; i < output_count(a); i++) {
        struct output_plan mine = output_plan(a, i);
        for (size_t j = 0; mine.name[0] && j < output_count(b); j++) {
            struct output_plan other = output_plan(b, j);
            if (strcmp(mine.name, other.name) == 0)
                return fail_input(
                    err, "%s of loop %s and %s of loop %s are both stream %s; give each its own",
                    mine.key, a->settings->name, other.key, b->settings->name, mine.name);
        }
    }
    return 0;
}

static int divide(struct daemon *daemon, struct error *err)
{
    for (size_t i = 0; i < daemon->count; i++) {
        const struct generation *generation = supervisor_first(daemon->members[i].supervisor);
        for (size_t j = 0; j < i; j++)
            if (check_outputs_apart(supervisor_first(daemon->members[j].supervisor), generation,
                                    err) < 0)
                return -1;
        jobs_demand(generation, &daemon->demands[i]);
    }
    daemon->division = division_create(daemon->demands, daemon->count, err);
    if (!daemon->division)
        return -1;
    for (size_t i = 0; i < daemon->count; i++)
        supervisor_join(daemon->members[i].supervisor, daemon->division, i);
    return 0;
}

static void stop_member(struct member *member, const struct error *why)
{
    if (!member->supervisor)
        return;
    speak_for(member);
    supervisor_stop(member->supervisor, why);
    member->supervisor = NULL;
}

static void free_daemon(struct daemon *daemon, const struct error *why)
{
    EACH_MEMBER (member)
        stop_member(member, why);
    log_as_loop(NULL);
    division_release(daemon->division);
    free(daemon);
}

int daemon_check(const char *const *paths, size_t count, FILE *out, struct error *err)
{
    card_ask_for_queues();
    struct daemon *daemon = calloc(1, sizeof *daemon);
    if (!daemon)
        return fail_memory(err);
    bool good = read_settings(daemon, paths, count, err) == 0 &&
                take_step(daemon, supervisor_load, err) == 0 && divide(daemon, err) == 0 &&
                take_step(daemon, supervisor_check, err) == 0;
    for (size_t i = 0; good && i < count; i++) {
        speak_for(&daemon->members[i]);
        fputs(i > 0 ? "\n" : "", out);
        supervisor_print_plan(daemon->members[i].supervisor, out);
    }
    free_daemon(daemon, NULL);
    return good ? 0 : -1;
}

/* All devices are opened before any loop runs: much of CUDA waits for every resident kernel. */
static int start(struct daemon *daemon, const char *const *paths, size_t count, struct error *err)
{
    if (read_settings(daemon, paths, count, err) < 0 ||
        take_step(daemon, supervisor_claim, err) < 0 ||
        take_step(daemon, supervisor_load, err) < 0 || divide(daemon, err) < 0 ||
        take_step(daemon, supervisor_open, err) < 0 || take_step(daemon, supervisor_start, err) < 0)
        return -1;
    /* This comes after the division, which counts the processors that this thread may use. */
    EACH_MEMBER (member)
        affinity_avoid_all(settings_of(member)->realtime.cpus.items,
                           settings_of(member)->realtime.cpus.count);
    EACH_MEMBER (member)
        supervisor_say_ready(member->supervisor);
    service_ready();
    return 0;
}

static void *serve(void *argument)
{
    struct member *member = argument;
    pthread_setname_np(pthread_self(), "aortc-steer");
    speak_for(member);
    struct error err = {0};
    bool failed = supervisor_serve(member->supervisor, &err) < 0;
    bool last = atomic_fetch_sub(&member->daemon->serving, 1) == 1;
    if (failed && last)
        member->failure = err;
    if (failed && member->daemon->count > 1)
        log_error("this loop has stopped until the daemon restarts: %s", err.text);
    stop_member(member, failed ? &err : NULL);
    return NULL;
}

/* Fails with the error of the last loop to stop, unless a signal stopped that loop. */
static int serve_all(struct daemon *daemon, struct error *err)
{
    atomic_store(&daemon->serving, daemon->count);
    size_t started = 0;
    for (int cause; started < daemon->count; started++) {
        struct member *member = &daemon->members[started];
        if ((cause = pthread_create(&member->thread, NULL, serve, member))) {
            fail_runtime(&member->failure, "cannot start a loop's thread: %s", strerror(cause));
            service_request_stop();
            break;
        }
    }
    for (size_t i = 0; i < started; i++)
        pthread_join(daemon->members[i].thread, NULL);
    EACH_MEMBER (member) {
        if (member->failure.kind) {
            *err = member->failure;
            return -1;
        }
    }
    return 0;
}

static int run_loops(const char *const *paths, size_t count, struct error *err)
{
    if (card_watch_start(err) < 0)
        return -1;
    struct daemon *daemon = calloc(1, sizeof *daemon);
    int result = -1;
    if (!daemon)
        (void)fail_memory(err);
    else if (start(daemon, paths, count, err) == 0)
        result = serve_all(daemon, err);
    if (daemon)
        free_daemon(daemon, result < 0 ? err : NULL);
    card_watch_stop();
    return result;
}

int daemon_run(const char *const *paths, size_t count, struct error *err)
{
    card_ask_for_queues();
    service_block_signals();
    if (log_start(err) < 0)
        return -1;
    int result = service_start(err);
    if (result == 0) {
        result = run_loops(paths, count, err);
        service_stop();
    }
    if (result == 0)
        log_notice("stopped");
    log_stop();
    return result;
}
