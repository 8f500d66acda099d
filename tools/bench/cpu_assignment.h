/* Which processors a benchmark's writer, reader and loop threads run on. */
#ifndef TOOLS_BENCH_CPU_ASSIGNMENT_H
#define TOOLS_BENCH_CPU_ASSIGNMENT_H

#include <sched.h>
#include <stdint.h>

#include "lib/settings/settings.h"

struct cpu_assignment {
    cpu_set_t allowed;
    /* Processors are too few for each to have its own, so the writer and the reader sleep. */
    bool crowded;
    int writer, reader;
    struct cpu_list loop;
    struct cpu_list copiers; /* of the threads that help the writer with large frames */
};

/*
 * The loop gets the processors in `configured` or, if that is empty, one for each of its threads.
 */
struct cpu_assignment cpu_assignment_make(size_t loop_threads, const struct cpu_list *configured);
/* The same for loops that run at once. Each assignment's `loop` starts as what is configured. */
void cpu_assignment_make_all(const size_t *loop_threads, struct cpu_assignment *assignments,
                             size_t count);

/* Gives the writer up to `wanted` of the processors that are left, for a loop that runs alone. */
void cpu_assignment_add_copiers(struct cpu_assignment *assignment, size_t wanted);

/* Moves the calling thread to `cpu`, unless processors are too few. */
void cpu_assignment_pin(const struct cpu_assignment *assignment, int cpu);
void cpu_assignment_unpin(const struct cpu_assignment *assignment);

/* Waits for `deadline_ns` as exactly as the processors allow. */
void cpu_assignment_wait_until(const struct cpu_assignment *assignment, int64_t deadline_ns);

#endif
