/*
 * The log of the daemon or a command, on standard error. Any thread but a real-time one may write
 * to it.
 *
 * Between log_start and log_stop a thread of its own does the writing, so that no caller waits for
 * a stuck pipe: lines that do not fit in the queue are dropped and counted. At other times a line
 * is written at once. Under journald each line carries its priority.
 */
#ifndef LIB_UTIL_LOG_H
#define LIB_UTIL_LOG_H

#include <pthread.h>
#include <stdio.h>

#include "base/error.h"

#define LOG_WARNING_LABEL "warning: "

/* The values are syslog's. */
enum log_level { LEVEL_ERROR = 3, LEVEL_WARNING = 4, LEVEL_NOTICE = 5, LEVEL_INFO = 6 };

/*
 * Makes lines read "aortc COMMAND: warning: ...", as a command's own messages do, instead of
 * starting with the time. Call it before any thread starts; `command` must last. NULL undoes it.
 */
void log_as_command(const char *command);

/*
 * Puts "NAME: " before the lines of this thread, and of the threads that it starts. NULL undoes
 * that.
 */
void log_as_loop(const char *name);
/*
 * Also writes this thread's warnings to `out`, each as a line that begins with LOG_WARNING_LABEL.
 * No repeat is held back there. NULL undoes that.
 */
void log_copy_warnings(FILE *out);
/* Like pthread_create(), but the new thread logs under the same loop's name. */
int log_thread_create(pthread_t *thread, void *(*run)(void *), void *argument);

/* Starts the thread that writes the log, with all signals blocked in it. */
int log_start(struct error *err);
/* Writes what is queued, but gives up after a quarter of a second. */
void log_stop(void);

/*
 * One line, without its newline. Repeats are held back, and their number is logged later. Errors
 * and warnings repeat if they differ only in their digits; other lines if they are the same.
 */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_error(...) log_line(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LEVEL_WARNING, __VA_ARGS__)
#define log_notice(...) log_line(LEVEL_NOTICE, __VA_ARGS__)
#define log_info(...) log_line(LEVEL_INFO, __VA_ARGS__)

#endif
