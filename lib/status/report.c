#include "lib/status/report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/status/fields.h"

double status_age(const struct status *status)
{
    return fmax(0, (double)clock_wall_ns() / NS_PER_S - status->updated);
}

static void print_losses(const struct sensor_status *sensor, FILE *out)
{
    if (sensor->overrun || sensor->abandoned || sensor->misnumbered)
        fprintf(out, " (%" PRIu64 " overrun, %" PRIu64 " abandoned, %" PRIu64 " misnumbered)",
                sensor->overrun, sensor->abandoned, sensor->misnumbered);
}

static void print_frames(const struct status *status, FILE *out)
{
    if (status->sensor_count > 1)
        fprintf(out, "input        %" PRIu64 " sensors", status->sensor_count);
    else
        fprintf(out, "input        %s", status->input);
    fprintf(out, ", %.1f Hz\nframes       %" PRIu64 ", %" PRIu64 " missed", status->rate_hz,
            status->frames, status->missed);
    if (!status_names_sensors(status))
        print_losses(&status->sensors[0], out);
    fprintf(out, ", %" PRIu64 " rejected", status->rejected);
    if (status->held)
        fprintf(out, ", %" PRIu64 " held", status->held);
    fputc('\n', out);
}

/* Whether the field has wording for the report, and a value that is worth a mention. */
static bool is_reported(const struct status_field *field, const struct status *status, size_t entry)
{
    if (!field->report)
        return false;
    double number = field_number(field, status, entry);
    return field->type == FIELD_REAL ? isfinite(number) : number > 0;
}

static void print_field(const struct status_field *field, const struct status *status, size_t entry,
                        FILE *out)
{
    const char *gap = strstr(field->report, "{}");
    if (!gap) {
        fputs(field->report, out);
        return;
    }
    fprintf(out, "%.*s", (int)(gap - field->report), field->report);
    if (field->type == FIELD_TEXT)
        fputs(field_value(field, status, entry), out);
    else
        fprintf(out, field->type == FIELD_REAL ? "%.6g" : "%.0f",
                field_number(field, status, entry));
    fputs(gap + strlen("{}"), out);
}

/* Prints `first` before the first reported field, and `between` before each later one. */
static bool print_fields(const struct status *status, enum field_owner owner, size_t entry,
                         const char *first, const char *between, FILE *out)
{
    bool any = false;
    EACH_FIELD (field) {
        if (field->owner != owner || !is_reported(field, status, entry))
            continue;
        fputs(any ? between : first, out);
        print_field(field, status, entry, out);
        any = true;
    }
    return any;
}

/* The loop's own lines have the counts of a sensor that has no name. */
static void print_sensor(const struct status *status, size_t index, FILE *out)
{
    const struct sensor_status *sensor = &status->sensors[index];
    bool named = *sensor->name;
    if (named) {
        fprintf(out, "sensor       %s, from %s: %s%" PRIu64 " frames, %" PRIu64 " missed",
                sensor->name, sensor->stream, sensor->flowing ? "" : "silent, ", sensor->frames,
                sensor->missed);
        print_losses(sensor, out);
        fprintf(out, ", %" PRIu64 " rejected", sensor->rejected);
    }
    if (print_fields(status, OWNER_SENSOR, index, named ? ", " : "sensor       ", ", ", out) ||
        named)
        fputc('\n', out);
}

static void print_mirror(const struct status *status, size_t index, FILE *out)
{
    const struct mirror_status *mirror = &status->mirrors[index];
    bool named = *mirror->name;
    if (named)
        fprintf(out, "mirror       %s%s%s: %" PRIu64 " of %" PRIu64 " actuators clipped",
                mirror->name, *mirror->output ? ", to " : "", mirror->output, mirror->clipped,
                mirror->actuators);
    if (print_fields(status, OWNER_MIRROR, index, named ? ", " : "mirror       ", ", ", out) ||
        named)
        fputc('\n', out);
}

static void print_stages(const struct status *status, FILE *out)
{
    int width = 12;
    for (size_t stage = 0; stage < status->stage_count; stage++)
        width = (int)max_size((size_t)width, strlen(status->stages[stage].name));
    for (size_t stage = 0; stage < status->stage_count; stage++) {
        const struct stage_status *about = &status->stages[stage];
        fprintf(out, "%-*s %.1f us%s%s\n", width, about->name, about->time_us,
                *about->output ? ", to " : "", about->output);
        for (size_t i = 0; i < status->device_count; i++) {
            const struct device_status *device = &status->devices[i];
            if (device->stage == stage)
                fprintf(out, "  %-*s %.1f us, %" PRIu64 " rows, %s%s\n", width - 2, device->name,
                        device->time_us, device->rows, device->engine,
                        device->lost ? ", lost" : "");
        }
    }
}

void status_print(const char *name, const struct status *status, FILE *out)
{
    fprintf(out, "%s: %s, pid %" PRIu64 ", generation %" PRIu64 "\n", name,
            status_state_name(status->state), status->pid, status->generation);
    if (status->state != STATUS_STOPPED && status_age(status) > 2)
        fprintf(out, "stale        no update for %.0f s\n", status_age(status));
    bool explained = !status->closed && *status->open_reason;
    fprintf(out, "loop         %s%s%s%s\n", status->closed ? "closed" : "open",
            status->locked ? ", locked" : "", explained ? ": " : "",
            explained ? status->open_reason : "");
    print_frames(status, out);
    fprintf(out, "latency      p50 %.1f, p99 %.1f, p99.9 %.1f, max %.1f us\n", status->latency.p50,
            status->latency.p99, status->latency.p999, status->latency.max);
    for (size_t i = 0; i < status->sensor_count; i++)
        print_sensor(status, i, out);
    for (size_t i = 0; i < status->mirror_count; i++)
        print_mirror(status, i, out);
    print_stages(status, out);
    if (status->modes && isfinite(status->residual_rms))
        fprintf(out, "residual     %.4g rms over %" PRIu64 " modes\n", status->residual_rms,
                status->modes);
    if (status->controlled || status->projects)
        fprintf(out,
                "saturation   %" PRIu64 " modes and %" PRIu64 " actuators now, %" PRIu64
                " frames so far\n",
                status->saturated_modes, status->clipped, status->saturated_frames);
    if (status->recording || status->recorded || status->dropped)
        fprintf(out, "recording    %s, %" PRIu64 " recorded, %" PRIu64 " dropped\n",
                status->recording ? "on" : "off", status->recorded, status->dropped);
    if (print_fields(status, OWNER_LOOP, 0, "", "\n", out))
        fputc('\n', out);
}
