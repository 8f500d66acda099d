#include "lib/util/log.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

enum { TEXT_SIZE = 1280, LINE_SIZE = TEXT_SIZE + 160, QUEUE_LINES = 256, KINDS = 64, BURST = 10 };
#define WINDOW_NS (10 * NS_PER_S)
#define STOP_TIMEOUT_NS (250 * NS_PER_MS)

/* Lines that count as repeats of each other, within one window. */
struct kind {
    uint64_t hash, count;
    int64_t since_ns;
    enum log_level level;
    char last[TEXT_SIZE];
};

/* The lock is never held while the thread writes, so a stuck pipe cannot block a caller. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct {
    bool running, stopping;
    uint64_t added, taken, dropped;
    char lines[QUEUE_LINES][LINE_SIZE];
    struct kind kinds[KINDS];
} queue;

static const char *command_name;

void log_as_command(const char *command)
{
    command_name = command;
}

enum { LOOP_NAME_SIZE = 80 };
static _Thread_local char loop_name[LOOP_NAME_SIZE];

void log_as_loop(const char *name)
{
    snprintf(loop_name, sizeof loop_name, "%s", name ? name : "");
}

static _Thread_local FILE *warning_copies;

void log_copy_warnings(FILE *out)
{
    warning_copies = out;
}

struct thread_start {
    void *(*run)(void *);
    void *argument;
    char loop_name[LOOP_NAME_SIZE];
};

static void *run_as_loop(void *argument)
{
    struct thread_start start = *(struct thread_start *)argument;
    free(argument);
    log_as_loop(start.loop_name);
    return start.run(start.argument);
}

int log_thread_create(pthread_t *thread, void *(*run)(void *), void *argument)
{
    struct thread_start *start = malloc(sizeof *start);
    if (!start)
        return ENOMEM;
    *start = (struct thread_start){.run = run, .argument = argument};
    memcpy(start->loop_name, loop_name, sizeof loop_name);
    int cause = pthread_create(thread, NULL, run_as_loop, start);
    if (cause)
        free(start);
    return cause;
}

static void write_line(const char *line)
{
    for (size_t left = strlen(line); left;) {
        ssize_t written = write(STDERR_FILENO, line, left);
        if (written > 0) {
            line += written;
            left -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

/*
 * JOURNAL_STREAM is inherited by child processes, so it counts only if it names our own standard
 * error.
 */
static bool under_journald(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat about;
    if (!stream || fstat(STDERR_FILENO, &about) < 0)
        return false;
    char own[48];
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)about.st_dev, (uintmax_t)about.st_ino);
    return strcmp(stream, own) == 0;
}

static void compose(char line[LINE_SIZE], enum log_level level, const char *text, const char *note)
{
    const char *label = level == LEVEL_ERROR     ? "error: "
                        : level == LEVEL_WARNING ? LOG_WARNING_LABEL
                                                 : "";
    if (command_name) {
        snprintf(line, LINE_SIZE, "aortc %.32s: %s%s%s\n", command_name, label, text, note);
        return;
    }
    if (under_journald()) {
        snprintf(line, LINE_SIZE, "<%d>%s%s\n", level, text, note);
        return;
    }
    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    char date[32];
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    snprintf(line, LINE_SIZE, "%s.%03dZ %s%s%s\n", date, (int)(now.tv_nsec / NS_PER_MS), label,
             text, note);
}

static void emit(enum log_level level, const char *text, const char *note)
{
    if (!queue.running) {
        char line[LINE_SIZE];
        compose(line, level, text, note);
        write_line(line);
    } else if (queue.dropped || queue.added - queue.taken == QUEUE_LINES) {
        queue.dropped++;
    } else {
        compose(queue.lines[queue.added++ % QUEUE_LINES], level, text, note);
        pthread_cond_broadcast(&changed);
    }
}

static void close_window(struct kind *kind)
{
    if (kind->count > BURST) {
        char note[64];
        snprintf(note, sizeof note, " (repeated %" PRIu64 " more times)", kind->count - BURST);
        emit(kind->level, kind->last, note);
    }
    kind->count = 0;
}

static void close_windows(int64_t opened_before_ns)
{
    for (struct kind *kind = queue.kinds; kind < queue.kinds + KINDS; kind++)
        if (kind->count && kind->since_ns <= opened_before_ns)
            close_window(kind);
}

/* The digits in a loop's name count, so that one loop's flood does not silence another. */
static uint64_t kind_hash(enum log_level level, const char *text, size_t name_length)
{
    uint64_t hash = level;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (level > LEVEL_WARNING || !isdigit(*c) || (const char *)c < text + name_length)
            hash = (hash ^ *c) * UINT64_C(0x100000001b3);
    return hash;
}

/*
 * Finds the entry that counts this kind of line. A new kind replaces the one with the lowest count,
 * so that one-off lines cannot evict the entry that is holding back a flood.
 */
static struct kind *find_kind(uint64_t hash, int64_t now_ns)
{
    struct kind *rarest = queue.kinds;
    for (struct kind *kind = queue.kinds; kind < queue.kinds + KINDS; kind++) {
        if (kind->count && kind->hash == hash)
            return kind;
        if (kind->count < rarest->count)
            rarest = kind;
    }
    close_window(rarest);
    rarest->hash = hash;
    rarest->since_ns = now_ns;
    return rarest;
}

void log_line(enum log_level level, const char *format, ...)
{
    int saved_errno = errno;
    char text[TEXT_SIZE];
    size_t named = loop_name[0] ? (size_t)snprintf(text, sizeof text, "%s: ", loop_name) : 0;
    va_list args;
    va_start(args, format);
    vsnprintf(text + named, sizeof text - named, format, args);
    va_end(args);
    for (char *c = text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    if (level == LEVEL_WARNING && warning_copies)
        fprintf(warning_copies, LOG_WARNING_LABEL "%s\n", text + named);
    int64_t now_ns = clock_now_ns();
    pthread_mutex_lock(&lock);
    close_windows(now_ns - WINDOW_NS);
    struct kind *kind = find_kind(kind_hash(level, text, named), now_ns);
    kind->level = level;
    memcpy(kind->last, text, strlen(text) + 1);
    if (++kind->count <= BURST)
        emit(level, text, kind->count == BURST ? " (further repeats are held back)" : "");
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

static void wait_for_change(int64_t deadline_ns)
{
    struct timespec deadline = clock_timespec(deadline_ns);
    pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline);
}

/*
 * Takes the next line to write. Once the queue has overflowed, new lines are dropped until it is
 * empty, so the line that counts them appears in the log just where they are missing.
 */
static bool take_line(char line[LINE_SIZE])
{
    if (queue.taken < queue.added) {
        memcpy(line, queue.lines[queue.taken++ % QUEUE_LINES], LINE_SIZE);
        return true;
    }
    if (!queue.dropped)
        return false;
    char text[96];
    snprintf(text, sizeof text, "dropped %" PRIu64 " lines while the log was blocked",
             queue.dropped);
    compose(line, LEVEL_WARNING, text, "");
    queue.dropped = 0;
    return true;
}

static void *write_lines(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    for (;;) {
        char line[LINE_SIZE];
        close_windows(clock_now_ns() - WINDOW_NS);
        if (take_line(line)) {
            pthread_mutex_unlock(&lock);
            write_line(line);
            pthread_mutex_lock(&lock);
        } else if (queue.stopping) {
            break;
        } else {
            wait_for_change(clock_now_ns() + NS_PER_S);
        }
    }
    queue.running = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Detached, because a thread that is stuck in write() could never be joined. */
static int start_thread(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, write_lines, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure) {
        pthread_setname_np(thread, "aortc-log");
        pthread_detach(thread);
    }
    return failure;
}

int log_start(struct error *err)
{
    pthread_mutex_lock(&lock);
    int failure = queue.running ? 0 : start_thread();
    queue.running = !failure;
    queue.stopping = false;
    pthread_mutex_unlock(&lock);
    errno = failure;
    return failure ? fail_errno(err, ERROR_RUNTIME, "the log's thread") : 0;
}

void log_stop(void)
{
    int64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
    pthread_mutex_lock(&lock);
    close_windows(INT64_MAX);
    queue.stopping = true;
    pthread_cond_broadcast(&changed);
    while (queue.running && clock_now_ns() < deadline_ns)
        wait_for_change(deadline_ns);
    pthread_mutex_unlock(&lock);
}
