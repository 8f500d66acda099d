#include "tools/bench/cpu_assignment.h"

#include "base/clock.h"

/*
 * Takes processors from the highest number down, since the first processors serve most interrupts.
 */
static int take_highest(cpu_set_t *free_cpus)
{
    for (int cpu = CPU_SETSIZE - 1; cpu >= 0; cpu--) {
        if (CPU_ISSET(cpu, free_cpus)) {
            CPU_CLR(cpu, free_cpus);
            return cpu;
        }
    }
    return -1;
}

void cpu_assignment_make_all(const size_t *loop_threads, struct cpu_assignment *assignments,
                             size_t count)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    cpu_set_t free_cpus = allowed;
    size_t needed = 0;
    for (size_t i = 0; i < count; i++) {
        const struct cpu_list *configured = &assignments[i].loop;
        for (size_t j = 0; j < configured->count; j++)
            CPU_CLR(configured->items[j], &free_cpus);
        needed += 2 + (configured->count ? 0 : loop_threads[i]);
    }
    bool crowded = (size_t)CPU_COUNT(&free_cpus) < needed;
    for (size_t i = 0; i < count; i++) {
        struct cpu_assignment *assignment = &assignments[i];
        assignment->allowed = allowed;
        assignment->crowded = crowded;
        if (crowded)
            continue;
        assignment->writer = take_highest(&free_cpus);
        assignment->reader = take_highest(&free_cpus);
        for (size_t left = assignment->loop.count ? 0 : loop_threads[i]; left > 0; left--)
            assignment->loop.items[assignment->loop.count++] = take_highest(&free_cpus);
    }
}

struct cpu_assignment cpu_assignment_make(size_t loop_threads, const struct cpu_list *configured)
{
    struct cpu_assignment assignment = {.loop = *configured};
    cpu_assignment_make_all(&loop_threads, &assignment, 1);
    return assignment;
}

/* One processor stays free for the daemon's other threads. */
void cpu_assignment_add_copiers(struct cpu_assignment *assignment, size_t wanted)
{
    if (assignment->crowded)
        return;
    cpu_set_t free_cpus = assignment->allowed;
    CPU_CLR(assignment->writer, &free_cpus);
    CPU_CLR(assignment->reader, &free_cpus);
    for (size_t i = 0; i < assignment->loop.count; i++)
        CPU_CLR(assignment->loop.items[i], &free_cpus);
    for (; wanted > 0 && CPU_COUNT(&free_cpus) > 1; wanted--)
        assignment->copiers.items[assignment->copiers.count++] = take_highest(&free_cpus);
}

void cpu_assignment_pin(const struct cpu_assignment *assignment, int cpu)
{
    if (assignment->crowded)
        return;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

void cpu_assignment_unpin(const struct cpu_assignment *assignment)
{
    sched_setaffinity(0, sizeof assignment->allowed, &assignment->allowed);
}

void cpu_assignment_wait_until(const struct cpu_assignment *assignment, int64_t deadline_ns)
{
    if (assignment->crowded)
        clock_sleep_until(deadline_ns);
    else
        clock_spin_until(deadline_ns);
}
