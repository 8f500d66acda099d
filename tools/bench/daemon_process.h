/* The daemon under measurement: the real aortcd, as a child process. */
#ifndef TOOLS_BENCH_DAEMON_PROCESS_H
#define TOOLS_BENCH_DAEMON_PROCESS_H

#include <sys/types.h>

#include "tools/bench/report.h"

/*
 * Returns the daemon's pid, or -1. The daemon is then ready, and each loop that has a controller is
 * closed. `baseline` is the value of the daemon's BASELINE_VARIABLE, or NULL.
 */
pid_t daemon_process_start(const struct settings *const *loops, size_t count, const char *baseline,
                           struct error *err);
/* The processor time that all the daemon's threads have used. */
int64_t daemon_process_cpu_ns(pid_t pid);
/* Notes which devices and how much memory the daemon uses. */
void daemon_process_describe(pid_t pid, const struct settings *settings, struct bench_trial *trial);
void daemon_process_stop(pid_t pid);
/* Notes what the daemon recorded. Call this once the daemon has stopped. */
void daemon_process_note_recording(const struct settings *settings, struct bench_trial *trial);

/* fork(), with a child that dies with this process. */
pid_t child_fork(struct error *err);

#endif
