#include "lib/io/decoder.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/io/image.h"

/*
 * The decoder has the arguments below, and the file as its standard input. It answers on standard
 * output with a `struct error`, followed by the values if there was no error.
 */
#define DECODER_NAME "aortc-fits-decoder"
enum { ARG_NAME, ARG_PATH, ARG_HDU, ARG_TYPE, ARG_COUNT, ARGS };

/*
 * The decoder's allowance of CPU time. The slowest method decodes some ten million pixels a second.
 */
enum { BASE_SECONDS = 10, PIXELS_PER_SECOND = 250000 };

enum { LOADER_FAILED = 127 }; /* the exit status when a shared library is missing */

/* The decoder's side. */

static bool send_all(const void *bytes, size_t size)
{
    return fwrite(bytes, 1, size, stdout) == size && fflush(stdout) == 0;
}

/* Unmaps each part once it is sent, so that the two processes together hold only one copy. */
static bool send_values(const struct array *array)
{
    size_t bytes = array->count * element_size(array->type);
    for (size_t done = 0; done < bytes; done += HUGE_PAGE) {
        size_t part = min_size(bytes - done, HUGE_PAGE);
        if (!send_all((char *)array->data + done, part))
            return false;
        munmap((char *)array->data + done, part);
    }
    return true;
}

/*
 * A damaged file may crash the decoder, so it leaves no core file. If memory runs out, the kernel
 * is to kill the decoder and not the daemon.
 */
static void limit_harm(size_t pixels)
{
    rlim_t seconds = BASE_SECONDS + pixels / PIXELS_PER_SECOND;
    setrlimit(RLIMIT_CPU, &(struct rlimit){seconds, seconds + 1});
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (score) {
        fputs("1000", score);
        fclose(score);
    }
    prctl(PR_SET_DUMPABLE, 0L);
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
}

static int decode(char **argv, struct array *array, struct error *err)
{
    struct fits fits;
    int status = 0, hdu = (int)strtol(argv[ARG_HDU], NULL, 10);
    size_t count = strtoull(argv[ARG_COUNT], NULL, 10);
    if (fits_open_path(&fits, "/proc/self/fd/0", err) < 0)
        return fail_prefix(err, "%s", argv[ARG_PATH]);
    snprintf(fits.path, sizeof fits.path, "%s", argv[ARG_PATH]);
    limit_harm(count);
    if (fits_check(&fits, fits_movabs_hdu(fits.file, hdu, NULL, &status), err) < 0 ||
        image_describe(&fits, array, err) < 0)
        return -1;
    if (array->count != count)
        return fail_input(err, "%s: the file changed while it was read", argv[ARG_PATH]);
    array->type = element_from_name(argv[ARG_TYPE]);
    array->data = mmap(NULL, count * element_size(array->type), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return array->data == MAP_FAILED ? fail_memory(err) : image_read(&fits, array, err);
}

/* glibc gives constructors the program's arguments. */
__attribute__((constructor)) static void decode_if_asked(int argc, char **argv)
{
    if (argc != ARGS || strcmp(argv[ARG_NAME], DECODER_NAME) != 0)
        return;
    struct error err = {0};
    struct array array;
    bool decoded = decode(argv, &array, &err) == 0;
    _exit(send_all(&err, sizeof err) && decoded && send_values(&array) ? 0 : 1);
}

/* The caller's side. */

/*
 * posix_spawn() does not copy the page tables, as fork() would. After a fork every real-time thread
 * would take a fault on each page that it writes.
 */
static int spawn(struct fits *fits, const struct array *array, int output, pid_t *pid)
{
    char hdu[16], count[24];
    int number;
    snprintf(hdu, sizeof hdu, "%d", fits_get_hdu_num(fits->file, &number));
    snprintf(count, sizeof count, "%zu", array->count);
    char *argv[ARGS + 1] = {DECODER_NAME, fits->path, hdu, (char *)element_name(array->type),
                            count};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int problem = posix_spawn_file_actions_adddup2(&actions, fits->descriptor, STDIN_FILENO);
    if (!problem)
        problem = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!problem)
        problem =
            posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (!problem)
        problem = posix_spawn(pid, "/proc/self/exe", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = problem;
    return problem ? -1 : 0;
}

static bool receive(int input, void *to, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(input, (char *)to + done, size - done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += got < 0 ? 0 : (size_t)got;
    }
    return true;
}

static int fail_unanswered(const char *path, int status, struct error *err)
{
    int cause = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (cause == SIGINT || cause == SIGTERM || cause == SIGHUP)
        return fail_runtime(err, "%s: its decoder was interrupted", path);
    if (cause == SIGKILL)
        return fail_runtime(err, "%s: its decoder was killed, for want of memory or time", path);
    if (!cause && WEXITSTATUS(status) == LOADER_FAILED)
        return fail_runtime(err, "%s: its decoder cannot load this program's libraries", path);
    return fail_input(err, "%s: bad FITS file: the compressed image is damaged, and its decoder %s",
                      path, cause == SIGXCPU ? "did not finish" : "crashed");
}

int decoder_read(struct fits *fits, struct array *array, struct error *err)
{
    const char *path = fits->path;
    int ends[2], status = 0;
    pid_t pid;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, ERROR_RUNTIME, "%s: cannot start its decoder", path);
    int result = spawn(fits, array, ends[1], &pid);
    if (result < 0)
        fail_errno(err, ERROR_RUNTIME, "%s: cannot start its decoder", path);
    close(ends[1]);
    struct error answer;
    bool answered =
        result == 0 && receive(ends[0], &answer, sizeof answer) &&
        (answer.kind || receive(ends[0], array->data, array->count * element_size(array->type)));
    close(ends[0]);
    if (result < 0)
        return -1;
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (!answered)
        return fail_unanswered(path, status, err);
    if (answer.kind == ERROR_NONE)
        return 0;
    error_format(err, answer.kind == ERROR_RUNTIME ? ERROR_RUNTIME : ERROR_INPUT, "%.*s",
                 (int)sizeof answer.text, answer.text);
    return -1;
}
