#include "tools/bench/daemon_process.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "kernels/cuda/cards.h"
#include "lib/device/division.h"
#include "lib/status/status.h"
#include "lib/steer/client.h"
#include "lib/util/interrupt.h"
#include "tools/cuda/module.h"

enum { START_LIMIT_S = 600 };

pid_t child_fork(struct error *err)
{
    pid_t pid = fork();
    if (pid < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot start a process");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

/* Starts the daemon. The caller leaves argv[0] for this function to fill in. */
static pid_t spawn(char **argv, const char *log_path, const char *baseline, struct error *err)
{
    char self[PATH_MAX], program[PATH_MAX];
    if (!realpath("/proc/self/exe", self))
        return fail_errno(err, ERROR_RUNTIME, "cannot find this program");
    snprintf(program, sizeof program, "%s/aortcd", dirname(self));
    if (access(program, X_OK) < 0)
        return fail_errno(err, ERROR_RUNTIME, "%s", program);
    int log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (log < 0)
        return fail_errno(err, ERROR_RUNTIME, "%s", log_path);
    pid_t pid = child_fork(err);
    if (pid == 0) {
        dup2(log, STDERR_FILENO);
        if (baseline) {
            cuda_tools_supply_engines();
            setenv(BASELINE_VARIABLE, baseline, 1);
        }
        argv[0] = program;
        execv(program, argv);
        _exit(1);
    }
    close(log);
    return pid;
}

static int fail_with_last_line(const char *log_path, int status, struct error *err)
{
    char line[sizeof err->text] = "aortcd ended without a word";
    FILE *log = fopen(log_path, "re");
    while (log && fgets(line, sizeof line, log))
        line[strcspn(line, "\n")] = '\0';
    if (log)
        fclose(log);
    bool bad_input = WIFEXITED(status) && WEXITSTATUS(status) == ERROR_INPUT;
    return bad_input ? fail_input(err, "%s", line) : fail_runtime(err, "%s", line);
}

static int steer(const struct settings *settings, enum steer_verb verb, struct error *err)
{
    struct steer_request request = {.verb = verb};
    char *reply =
        steer_send(settings->streams.directory, settings->name, &request, START_LIMIT_S, err);
    int result = reply ? 0 : -1;
    free(reply);
    return result;
}

/* The daemon lists its devices once they are loaded and warm. */
static bool is_ready(pid_t pid, const struct settings *settings)
{
    struct status status;
    return status_read(settings->streams.directory, settings->name, &status, NULL) == 0 &&
           status.pid == (uint64_t)pid && status.device_count > 0 &&
           steer(settings, STEER_GET, NULL) == 0;
}

static void end(pid_t pid, int signal)
{
    kill(pid, signal);
    while (waitpid(pid, NULL, 0) < 0 && kill(pid, 0) == 0)
        continue;
}

/* After a failure the daemon has ended. */
static int await_loop(pid_t pid, const struct settings *settings, const char *log_path,
                      struct error *err)
{
    int64_t deadline = clock_now_ns() + START_LIMIT_S * NS_PER_S;
    for (int status; !is_ready(pid, settings); clock_sleep(5 * NS_PER_MS)) {
        if (waitpid(pid, &status, WNOHANG) == pid)
            return fail_with_last_line(log_path, status, err);
        if (interrupt_requested() || clock_now_ns() > deadline) {
            end(pid, SIGKILL);
            return fail_runtime(err, interrupt_requested() ? "interrupted"
                                                           : "aortcd does not get ready");
        }
    }
    if (settings_controlled(settings) &&
        (steer(settings, STEER_ZERO, err) < 0 || steer(settings, STEER_CLOSE, err) < 0)) {
        end(pid, SIGTERM);
        return -1;
    }
    return 0;
}

pid_t daemon_process_start(const struct settings *const *loops, size_t count, const char *baseline,
                           struct error *err)
{
    char configs[LOOPS_MAX][PATH_MAX], *argv[LOOPS_MAX + 2] = {NULL}, log_path[PATH_MAX];
    for (size_t i = 0; i < count; i++) {
        argv[i + 1] = configs[i];
        snprintf(configs[i], PATH_MAX, "%s/bench.cfg", loops[i]->streams.directory);
        if (settings_save(loops[i], configs[i], err) < 0)
            return -1;
    }
    snprintf(log_path, sizeof log_path, "%s/bench.log", loops[0]->streams.directory);
    pid_t pid = spawn(argv, log_path, baseline, err);
    for (size_t i = 0; pid > 0 && i < count; i++)
        if (await_loop(pid, loops[i], log_path, err) < 0)
            return -1;
    return pid;
}

int64_t daemon_process_cpu_ns(pid_t pid)
{
    clockid_t clock;
    struct timespec spent = {0};
    if (clock_getcpuclockid(pid, &clock) == 0)
        clock_gettime(clock, &spent);
    return spent.tv_sec * NS_PER_S + spent.tv_nsec;
}

static double peak_bytes(pid_t pid)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", (int)pid);
    FILE *file = fopen(line, "re");
    double bytes = 0;
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "VmHWM:", 6) == 0)
            bytes = strtod(line + 6, NULL) * 1024;
    if (file)
        fclose(file);
    return bytes;
}

void daemon_process_describe(pid_t pid, const struct settings *settings, struct bench_trial *trial)
{
    struct status status;
    trial->peak_bytes = peak_bytes(pid);
    if (status_read(settings->streams.directory, settings->name, &status, NULL) < 0)
        return;
    snprintf(trial->engine, sizeof trial->engine, "%s", status.devices[0].engine);
    const struct device_status *end = status.devices + status.device_count;
    for (const struct device_status *first = status.devices, *next; first < end; first = next) {
        for (next = first;
             next < end && next->stage == first->stage && !strcmp(next->name, first->name);)
            next++;
        size_t length = strlen(trial->devices);
        const char *joint = first == status.devices           ? ""
                            : first[-1].stage == first->stage ? ","
                                                              : ">";
        char times[24] = "";
        if (next - first > 1)
            snprintf(times, sizeof times, "%td*", next - first);
        snprintf(trial->devices + length, sizeof trial->devices - length, "%s%s%s%s", joint, times,
                 first->name, first->lost ? "(lost)" : "");
    }
}

void daemon_process_stop(pid_t pid)
{
    end(pid, SIGTERM);
}

void daemon_process_note_recording(const struct settings *settings, struct bench_trial *trial)
{
    struct status status;
    if (status_read(settings->streams.directory, settings->name, &status, NULL) == 0) {
        trial->recorded = status.recorded;
        trial->dropped = status.dropped;
    }
}
