#include "lib/device/cpu_device.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/multiply.h"
#include "lib/device/node.h"

/* In µs and bytes per µs, fitted to `aortc bench` on current servers. */
#define L2_SPEED 45e3
#define MEMORY_SPEED 15e3
#define HAND_OFF 1.2
#define EACH_THREAD 0.15

static int choose_engine(const struct device *device, const struct split_request *const *users,
                         size_t count, struct device_engine *engine, struct error *err)
{
    (void)device, (void)users, (void)count, (void)err;
    *engine = (struct device_engine){&cpu_backend, cpu_isa_name(cpu_isa_best()), SHARING_NONE};
    return 0;
}

static double estimate_us(const struct device *device, const struct device_engine *engine,
                          struct band_work work)
{
    (void)device, (void)engine;
    const double bytes = (double)work.bytes, cache = (double)cpu_l2_bytes();
    const double cached = fmin(bytes, 0.9 * cache), threads = (double)work.band_count;
    const double time = cached / L2_SPEED + (bytes - cached) / MEMORY_SPEED;
    if (work.band_count > 1)
        return (time + HAND_OFF + EACH_THREAD * threads) * (1 + CORE_PRICE * (threads - 1));
    /* One thread keeps up with waves from its own cache, so only the last takes time. */
    return bytes <= cache / 2 ? time * work.last_wave : time;
}

static double measure_speed(size_t bytes, enum precision precision)
{
    enum { ROWS = 64, RUNS = 5, MOST_COLUMNS = 1 << 17 };
    size_t columns = min_size(bytes / ROWS / precision_bytes(precision) + 256, MOST_COLUMNS);
    float *x = buffer_alloc(columns, sizeof *x), y[ROWS];
    for (size_t i = 0; x && i < columns; i++)
        x[i] = (float)(i % 7) - 3;
    struct matrix_view view = {.data = x, .rows = ROWS, .columns = columns, .column_stride = 1};
    struct cpu_matrix *matrix = x ? cpu_matrix_pack(&view, precision) : NULL;
    double best = 0;
    for (int run = 0; matrix && run < RUNS; run++) {
        int64_t start = clock_now_ns();
        cpu_matrix_multiply(matrix, x, y);
        double seconds = (double)(clock_now_ns() - start + 1) / NS_PER_S;
        best = fmax(best, (double)cpu_matrix_bytes(ROWS, columns, precision) / seconds);
    }
    cpu_matrix_free(matrix);
    free(x);
    return best > 0 ? best : MEMORY_SPEED * 1e6;
}

static int node(const struct device *device, int processor)
{
    (void)device;
    return node_of_processor(processor);
}

static const struct device_ops ops = {
    .choose_engine = choose_engine,
    .matrix_bytes = cpu_matrix_bytes,
    .estimate_us = estimate_us,
    .measure_speed = measure_speed,
    .node = node,
};

struct device *cpu_device_create(struct error *err)
{
    struct device *device = malloc(sizeof *device);
    if (!device) {
        fail_memory(err);
        return NULL;
    }
    *device = (struct device){.ops = &ops,
                              .noun = "CPU thread",
                              .memory_bytes = SIZE_MAX,
                              .bands_max = SIZE_MAX,
                              .row_unit = 16,
                              .bytes_per_second = 20e9,
                              .route = INTO_CACHE};
    return device;
}
