/* The bare round trip to each worker: a frame's bytes there and its rows back, with no product. */
#include "tools/bench/floor.h"

#include <math.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/device/remote_band.h"

enum { FEWEST = 11, MOST = 2001 };

static int time_echoes(void *band, size_t columns, const struct cpu_assignment *assignment,
                       int64_t period_ns, double *time, struct error *err)
{
    double times[MOST];
    size_t count = min_size(MOST, (size_t)(NS_PER_S / 2 / period_ns) + FEWEST);
    const char *failure = NULL;
    int64_t due = clock_now_ns();
    for (size_t i = 0; i < count && !failure; i++) {
        cpu_assignment_wait_until(assignment, due += period_ns);
        int64_t start = clock_now_ns();
        failure = remote_band_echo(band, columns);
        times[i] = (double)(clock_now_ns() - start) / NS_PER_US;
    }
    if (failure)
        return fail_runtime(err, "%s", failure);
    *time = spread_of(times, count).p50;
    return 0;
}

static int time_band(const struct split_plan *plan, const struct band_plan *part,
                     const struct cpu_assignment *assignment, int64_t period_ns, double *time,
                     struct bench_floor *floor, struct error *err)
{
    struct band_spec spec = {.owner = part->owner,
                             .engine = part->engine,
                             .own_core = !assignment->crowded,
                             .card = part->device.index,
                             .multiprocessors = part->multiprocessors,
                             .rows = part->rows,
                             .columns = plan->columns,
                             .max_columns = plan->columns,
                             .precision = plan->precision,
                             .x = buffer_alloc(plan->columns, sizeof(float))};
    if (!spec.x)
        return fail_memory(err);
    int result = -1;
    void *band = remote_backend.open(&spec, err);
    if (band) {
        snprintf(floor->transport, sizeof floor->transport, "%s", remote_band_transport(band));
        cpu_assignment_pin(assignment, assignment->loop.items[0]);
        result = time_echoes(band, plan->columns, assignment, period_ns, time, err);
        cpu_assignment_unpin(assignment);
        remote_backend.close(band);
    }
    free(spec.x);
    return result < 0 ? fail_prefix(err, "%s", part->owner->name) : 0;
}

int floor_add_round_trip(const struct split_plan *plan, const struct cpu_assignment *assignment,
                         int64_t period_ns, struct bench_floor *floor, struct error *err)
{
    double longest = 0;
    for (const struct band_plan *part = plan->bands; part < plan->bands + plan->band_count;
         part++) {
        double time = 0;
        if (part->device.host[0] && part->rows > 0 &&
            time_band(plan, part, assignment, period_ns, &time, floor, err) < 0)
            return -1;
        longest = fmax(longest, time);
    }
    floor->round_trip += longest;
    return 0;
}
