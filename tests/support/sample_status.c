#include "tests/support/sample_status.h"

#include "lib/settings/settings.h"
#include "tests/support/testing.h"

void sample_status(struct status *status)
{
    *status = (struct status){
        .state = STATUS_DEGRADED,
        .closed = true,
        .last_error = "cuda:1 stopped answering",
        .input = "caméra",
        .generation = 7,
        .frames = 5000000000,
        .missed = 3,
        .rejected = 2,
        .rate_hz = 2000,
        .flux = 12345,
        .saturated_modes = 1,
        .saturated_frames = 40,
        .recording = true,
        .recorded = 900,
        .dropped = 4,
        .stages = {{.name = "reconstruct", .time_us = 11.5, .output = "modes"},
                   {.name = "control", .time_us = 0.5}},
        .stage_count = 2,
        .controlled = true,
        .device_count = 2,
        .devices = {{.name = "cuda:0", .engine = "resident", .rows = 700, .time_us = 9.25},
                    {.name = "cuda:1", .engine = "avx2", .rows = 500, .time_us = 11, .lost = true}},
        .sensor_count = 1,
        .sensors = {{.stream = "caméra", .flowing = true, .flux = 12345}},
    };
    static const float mean_squares[] = {1, 0, 16, 4, 9, 0, 0, 25, 0, 0.25F, 36};
    status_set_residuals(status, mean_squares, sizeof mean_squares / sizeof *mean_squares);
    struct histogram *histogram = must_alloc(1, sizeof *histogram);
    for (int64_t i = 0; i < 1000; i++)
        histogram_record(histogram, i < 999 ? 12000 + i * i / 250 : 250000);
    histogram_summarise(histogram, &status->latency);
    free(histogram);
}

struct status_writer *must_open_status(const char *name)
{
    struct error err;
    struct status_writer *writer = status_writer_open(&(struct streams_settings){0}, name, &err);
    assert_ok(writer, err);
    return writer;
}
