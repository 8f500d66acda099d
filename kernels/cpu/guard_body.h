/* The runaway guard's kernels: a part of elementwise_body.h. */

/* A million squares of this size still have a finite sum. */
static const float LARGEST_TERM = 1e15F;

TARGET static float distance(const float *a, const float *b, const float *in_use, size_t count)
{
    enum { PARTS = GROUP / LANES };
    lanes sums[PARTS] = {0};
    for (size_t group = 0; group < count; group += GROUP) {
#pragma GCC unroll 4
        for (size_t part = 0; part < PARTS; part++) {
            size_t i = group + part * LANES;
            lanes step = within(load(a + i) - load(b + i), LARGEST_TERM) * load(in_use + i);
            sums[part] += step * step;
        }
    }
    return add_up(sums);
}

TARGET static struct loop_powers measure_loop(const struct loop_vectors *vectors, size_t count)
{
    enum { PARTS = GROUP / LANES };
    const struct loop_vectors local = *vectors;
    lanes errors[PARTS], commands[PARTS], means[PARTS], open_loop[PARTS];
    for (size_t part = 0; part < PARTS; part++) {
        lanes error_sum = splat(0), command_sum = splat(0), mean_sum = splat(0);
        lanes open_loop_sum = splat(0);
        for (size_t i = part * LANES; i < count; i += GROUP) {
            lanes in_use = load(local.in_use + i), mean = load(local.mean + i);
            lanes error = within(load(local.modes + i) - load(local.setpoint + i), LARGEST_TERM);
            lanes square = load(local.open_loop + i);
            if (local.open_loop_weight > 0) {
                square += splat(local.open_loop_weight) * (error * error - square);
                store(local.open_loop + i, square);
            }
            error *= in_use;
            mean += splat(local.mean_weight) * (error - mean);
            store(local.mean + i, mean);
            lanes command = within(load(local.command + i), LARGEST_TERM) * in_use;
            error_sum += error * error;
            command_sum += command * command;
            mean_sum += mean * mean;
            open_loop_sum += square * in_use;
        }
        errors[part] = error_sum;
        commands[part] = command_sum;
        means[part] = mean_sum;
        open_loop[part] = open_loop_sum;
    }
    return (struct loop_powers){add_up(errors), add_up(commands), add_up(means), add_up(open_loop)};
}
