/* One timed run: a writer process plays frames, the daemon computes, and this process reads. */
#ifndef TOOLS_BENCH_TRIAL_H
#define TOOLS_BENCH_TRIAL_H

#include "tools/bench/cpu_assignment.h"
#include "tools/bench/report.h"
#include "tools/bench/workload.h"

/*
 * If the number of frames or the period is 0, the trial chooses it from how fast the loop turns out
 * to be, and fills it in.
 */
struct pace {
    size_t frames;
    int64_t period_ns;
    bool aligned; /* frames start at whole periods of the clock, as other loops' do */
};

int trial_run(const struct workload *workload, const struct settings *settings,
              const struct cpu_assignment *assignment, struct pace *pace, const char *label,
              struct bench_trial *trial, struct error *err);
/* The same for a loop of a daemon that is ready. */
int trial_measure(pid_t daemon, const struct workload *workload, const struct settings *settings,
                  const struct cpu_assignment *assignment, struct pace *pace, const char *label,
                  struct bench_trial *trial, struct error *err);

#endif
