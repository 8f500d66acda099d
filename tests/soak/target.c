#include "tests/soak/target.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "lib/settings/settings.h"
#include "lib/util/interrupt.h"
#include "lib/util/tree.h"
#include "tools/bench/daemon_process.h"

static const int64_t TIMEOUT_NS = 60 * NS_PER_S;

static int enter_directory(struct target *target, size_t bytes, struct error *err)
{
    struct statvfs space;
    bool fits = statvfs("/dev/shm", &space) == 0 && space.f_bavail * space.f_bsize > 2 * bytes;
    char path[sizeof target->directory];
    snprintf(path, sizeof path, "%s/aortc-soak-XXXXXX", fits ? "/dev/shm" : "/tmp");
    if (!mkdtemp(path))
        return fail_errno(err, ERROR_RUNTIME, "%s", path);
    memcpy(target->directory, path, sizeof path);
    return setenv("MILK_SHM_DIR", path, 1) < 0 || chdir(path) < 0
               ? fail_errno(err, ERROR_RUNTIME, "%s", path)
               : 0;
}

static int write_settings(const struct target_settings *wanted, size_t inputs, struct error *err)
{
    char slices[24], grid[32];
    snprintf(grid, sizeof grid, "[%zu, 1]", inputs / 2);
    snprintf(slices, sizeof slices, "%ld", wanted->slices);
    const char *const values[][2] = {
        {"input.stream", TARGET_CAMERA},
        {"input.wait", wanted->spin ? "spin" : NULL},
        {"reconstruct.matrix", "stream:matrix"},
        {"reconstruct.output", TARGET_OUTPUT},
        {"reconstruct.devices", wanted->devices},
        {"reconstruct.engine", wanted->engine},
        {"remote.key_file", wanted->key_file},
        {"input.slices", slices},
        {"centroid.grid", wanted->windows ? grid : NULL},
        {"centroid.size", wanted->windows ? "2" : NULL},
        {"input.devices", wanted->windows ? wanted->devices : NULL},
    };
    struct settings *settings = settings_new(TARGET_NAME, err);
    int result = settings ? 0 : -1;
    for (size_t i = 0; result == 0 && i < sizeof values / sizeof *values; i++)
        if (values[i][1])
            result = settings_set(settings, values[i][0], values[i][1], NULL, err);
    if (result == 0)
        result = settings_save(settings, "soak.cfg", err);
    settings_free(settings);
    return result;
}

/* This program is BUILD/tests/soak/soak. */
static int launch(struct target *target, struct error *err)
{
    char self[PATH_MAX], daemon[PATH_MAX];
    if (!realpath("/proc/self/exe", self))
        return fail_errno(err, ERROR_RUNTIME, "/proc/self/exe");
    snprintf(daemon, sizeof daemon, "%s/aortcd", dirname(dirname(dirname(self))));
    target->pid = child_fork(err);
    if (target->pid == 0) {
        setpgid(0, 0);
        dup2(open("log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
        execl(daemon, daemon, "soak.cfg", (char *)NULL);
        perror(daemon);
        _exit(127);
    }
    return target->pid < 0 ? -1 : 0;
}

static int await_ready(const struct target *target, struct error *err)
{
    struct status status;
    for (int64_t end = clock_now_ns() + TIMEOUT_NS; clock_now_ns() < end;
         clock_sleep(5 * NS_PER_MS)) {
        siginfo_t ended = {0};
        waitid(P_PID, (id_t)target->pid, &ended, WEXITED | WNOHANG | WNOWAIT);
        if (ended.si_pid || interrupt_requested())
            break;
        if (status_read(NULL, TARGET_NAME, &status, NULL) == 0 && status.state == STATUS_WAITING)
            return 0;
    }
    return fail_runtime(err, "the daemon did not become ready");
}

int target_start(struct target *target, const struct target_settings *settings,
                 const struct test_vectors *vectors, struct error *err)
{
    *target = (struct target){0};
    const struct array *matrix = &vectors->matrices[0];
    if (enter_directory(target, matrix->count * sizeof(float), err) < 0)
        return -1;
    target->matrix = stream_create(
        NULL, "matrix", &(struct stream_format){.type = ELEMENT_F32, .shape = matrix->shape}, err);
    target->matrix_writer = target->matrix ? writer_open(target->matrix, err) : NULL;
    if (!target->matrix_writer)
        return -1;
    writer_write(target->matrix_writer, matrix->data, NULL);
    /* Create the output stream here, so that the checker can open it before there is a camera. */
    struct stream *output = stream_create(
        NULL, TARGET_OUTPUT,
        &(struct stream_format){.type = ELEMENT_F32, .shape = shape_2d(vectors->outputs, 1)}, err);
    if (!output)
        return -1;
    stream_close(output);
    if (write_settings(settings, vectors->inputs, err) < 0 || launch(target, err) < 0)
        return -1;
    return await_ready(target, err);
}

static void show_end_of_log(void)
{
    FILE *log = fopen("log", "r");
    if (!log)
        return;
    char text[2048];
    fseek(log, -(long)sizeof text, SEEK_END);
    fwrite(text, 1, fread(text, 1, sizeof text, log), stderr);
    fclose(log);
}

int target_stop(struct target *target, bool show_log, struct error *err)
{
    int ending = 0;
    if (target->pid > 0) {
        kill(target->pid, SIGTERM);
        int64_t end = clock_now_ns() + TIMEOUT_NS;
        for (; waitpid(target->pid, &ending, WNOHANG) == 0; clock_sleep(NS_PER_MS))
            if (clock_now_ns() > end)
                kill(target->pid, SIGKILL);
        if (show_log || ending)
            show_end_of_log();
    }
    writer_close(target->matrix_writer);
    stream_close(target->matrix);
    if (target->directory[0])
        tree_remove(target->directory);
    return ending ? fail_runtime(err, "the daemon ended with wait status %#x", ending) : 0;
}

int target_status(struct status *status, struct error *err)
{
    /* The next update may have been gathered already, so take the one after it. */
    double seen = 0;
    int64_t end = clock_now_ns() + TIMEOUT_NS;
    for (int updates = 0; updates < 3; clock_sleep(2 * NS_PER_MS)) {
        if (status_read(NULL, TARGET_NAME, status, err) < 0)
            return -1;
        if (status->state == STATUS_STOPPED || clock_now_ns() > end)
            return fail_runtime(err, "the daemon has stopped");
        updates += status->updated != seen;
        seen = status->updated;
    }
    return 0;
}

struct footprint target_footprint(const struct target *target)
{
    struct footprint footprint = {0};
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/statm", (int)target->pid);
    FILE *file = fopen(text, "r");
    if (file && fgets(text, sizeof text, file) && strchr(text, ' '))
        footprint.kilobytes = strtol(strchr(text, ' '), NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
    if (file)
        fclose(file);
    snprintf(text, sizeof text, "/proc/%d/fd", (int)target->pid);
    DIR *directory = opendir(text);
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        footprint.descriptors += entry->d_name[0] != '.';
    if (directory)
        closedir(directory);
    return footprint;
}
