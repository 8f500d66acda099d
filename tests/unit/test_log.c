#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/util/log.h"
#include "tests/support/testing.h"

static int saved_stderr;

static void redirect(int descriptor)
{
    saved_stderr = dup(STDERR_FILENO);
    assert_true(saved_stderr >= 0 && descriptor >= 0);
    dup2(descriptor, STDERR_FILENO);
    close(descriptor);
}

static void restore(void)
{
    dup2(saved_stderr, STDERR_FILENO);
    close(saved_stderr);
}

static void repeats_are_held_back_and_counted(void **state)
{
    (void)state;
    redirect(creat("log", 0600));
    for (int i = 0; i < 1000; i++) {
        log_warning("frame %d was bad", i);
        log_info("the same");
        log_info("generation %d", i);
    }
    log_error("two\nlines");
    log_stop();
    restore();
    const char *log = read_text("log");
    assert_int_equal(occurrences(log, "was bad"), 11);
    assert_contains(log, "warning: frame 999 was bad (repeated 990 more times)\n");
    assert_contains(log, "Z the same (repeated 990 more times)\n");
    assert_int_equal(occurrences(log, "generation"), 1000);
    assert_contains(log, "error: two?lines\n");
}

static void *complain(void *unused)
{
    for (int i = 0; i < 20; i++)
        log_warning("frame %d was bad", i);
    return unused;
}

static void loops_are_named_and_held_back_apart(void **state)
{
    (void)state;
    redirect(creat("log", 0600));
    log_as_loop("lgs1");
    complain(NULL);
    log_as_loop("lgs2");
    pthread_t thread;
    assert_int_equal(log_thread_create(&thread, complain, NULL), 0);
    log_as_loop(NULL);
    pthread_join(thread, NULL);
    log_notice("stopped");
    log_stop();
    restore();
    const char *log = read_text("log");
    assert_int_equal(occurrences(log, "warning: lgs1: frame"), 11);
    assert_int_equal(occurrences(log, "warning: lgs2: frame"), 11);
    assert_contains(log, "Z stopped\n");
}

static void only_journald_gets_priorities(void **state)
{
    (void)state;
    redirect(creat("log", 0600));
    struct stat about;
    fstat(STDERR_FILENO, &about);
    setenv("JOURNAL_STREAM", textf("%ju:%ju", (uintmax_t)about.st_dev, (uintmax_t)about.st_ino), 1);
    log_warning("ours");
    setenv("JOURNAL_STREAM", "0:0", 1);
    log_warning("inherited");
    unsetenv("JOURNAL_STREAM");
    restore();
    assert_memory_equal(read_text("log"), "<4>ours\n2", 9);
}

/* A log that blocked would hang this test. */
static void a_stuck_pipe_costs_counted_lines(void **state)
{
    (void)state;
    enum { LINES = 5000 };
    static char text[LINES * 200];
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    redirect(ends[1]);
    int started = log_start(NULL);
    for (int i = 0; i < LINES; i++)
        log_info("line %0100d", i);
    log_stop();
    log_info("line after stopping");
    size_t length = 0, lines = 0;
    while (started == 0 && lines < LINES + 1) {
        ssize_t got = read(ends[0], text + length, sizeof text - 1 - length);
        if (got <= 0)
            break;
        length += (size_t)got;
        lines = occurrences(text, "Z line ");
        for (const char *at = text; (at = strstr(at, "dropped ")); at++)
            lines += strtoul(at + strlen("dropped "), NULL, 10);
    }
    log_stop();
    restore();
    close(ends[0]);
    assert_int_equal(lines, LINES + 1);
    assert_contains(text, "lines while the log was blocked");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(repeats_are_held_back_and_counted),
        scratch_test(loops_are_named_and_held_back_apart),
        scratch_test(only_journald_gets_priorities),
        scratch_test(a_stuck_pipe_costs_counted_lines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
