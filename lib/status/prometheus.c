/* A status in Prometheus's text format, in its base units. */
#include <math.h>
#include <string.h>

#include "lib/status/fields.h"
#include "lib/status/report.h"
#include "lib/util/json.h"

enum { BINS_PER_BUCKET = LATENCY_BINS_PER_OCTAVE / 2 };

/* One entry of one field, such as the second sensor's flux. */
struct series {
    FILE *out;
    const char *loop;
    const struct status *status;
    const struct status_field *field;
    size_t entry;
};

/* A label must be UTF-8, as JSON must, or the collector drops the whole file. */
static void print_label(FILE *out, char before, const char *name, const char *value)
{
    json_t *valid = json_text(value);
    fprintf(out, "%c%s=\"", before, name);
    for (const char *c = json_string_value(valid); c && *c; c++)
        fprintf(out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    fputc('"', out);
    json_decref(valid);
}

/* A stage may name a device twice, so the band's number tells the series apart. */
static void print_device_labels(FILE *out, const struct status *status, size_t index)
{
    const struct device_status *device = &status->devices[index];
    size_t band = 0;
    for (size_t i = 0; i < index; i++)
        band += status->devices[i].stage == device->stage;
    print_label(out, ',', "stage", status->stages[device->stage].name);
    fprintf(out, ",band=\"%zu\"", band);
    print_label(out, ',', "device", device->name);
    print_label(out, ',', "engine", device->engine);
}

static void print_owner_labels(const struct series *series)
{
    const struct status *status = series->status;
    FILE *out = series->out;
    size_t entry = series->entry;
    switch (series->field->owner) {
    case OWNER_SENSOR:
        print_label(out, ',', "sensor", status->sensors[entry].name);
        print_label(out, ',', "stream", status->sensors[entry].stream);
        break;
    case OWNER_MIRROR:
        print_label(out, ',', "mirror", status->mirrors[entry].name);
        print_label(out, ',', "stream", status->mirrors[entry].output);
        break;
    case OWNER_STAGE:
        print_label(out, ',', "stage", status->stages[entry].name);
        break;
    case OWNER_DEVICE:
        print_device_labels(out, status, entry);
        break;
    case OWNER_WORST:
        fprintf(out, ",rank=\"%zu\"", entry);
        break;
    default:
        break;
    }
}

/* `label` names one more label, or is NULL. */
static void print_line(const struct series *series, const char *suffix, const char *label,
                       const char *label_value, double value)
{
    fprintf(series->out, "aortc_%s%s", series->field->metric, suffix);
    print_label(series->out, '{', "loop", series->loop);
    print_owner_labels(series);
    if (label)
        print_label(series->out, ',', label, label_value);
    if (isfinite(value))
        fprintf(series->out, "} %.15g\n", value);
    else
        fputs("} NaN\n", series->out);
}

static void print_histogram(const struct series *series)
{
    const struct latency *latency = &series->status->latency;
    double frames = 0;
    for (size_t end = 1; end <= LATENCY_BINS; end++) {
        frames += (double)latency->bins[end - 1];
        char edge[32];
        snprintf(edge, sizeof edge, "%.9g", latency_bin_edge(end) / 1e6);
        if (end % BINS_PER_BUCKET == 0)
            print_line(series, "_bucket", "le", end < LATENCY_BINS ? edge : "+Inf", frames);
    }
    print_line(series, "_sum", NULL, NULL, frames * latency->mean / 1e6);
    print_line(series, "_count", NULL, NULL, frames);
}

static bool ends_with(const char *text, const char *ending)
{
    const char *last = strrchr(text, *ending);
    return last && strcmp(last, ending) == 0;
}

static void print_series(const struct series *series)
{
    const struct status_field *field = series->field;
    if (field->type == FIELD_BINS) {
        print_histogram(series);
        return;
    }
    double value = field_number(field, series->status, series->entry);
    if (field->type == FIELD_STATE) {
        for (int code = 0; field->words[code]; code++)
            print_line(series, "", field->member, field->words[code], code == (int)value);
        return;
    }
    if (field->owner == OWNER_LATENCY || ends_with(field->member, "_us"))
        value /= 1e6;
    print_line(series, "", field->label[0], field->label[1],
               field->metric_inverts ? 1 - value : value);
}

static void print_heading(const struct status_field *field, FILE *out)
{
    const char *type = ends_with(field->metric, "_total") ? "counter" : "gauge";
    fprintf(out, "# HELP aortc_%s %s\n# TYPE aortc_%s %s\n", field->metric,
            field->metric_help ? field->metric_help : field->help, field->metric,
            field->type == FIELD_BINS ? "histogram" : type);
}

void status_print_prometheus(const char *name, const struct status *status, FILE *out)
{
    static const struct status_field up = {.metric = "up", .help = "Whether the daemon is alive."};
    struct series series = {.out = out, .loop = name, .status = status, .field = &up};
    print_heading(&up, out);
    print_line(&series, "", NULL, NULL, status->state != STATUS_STOPPED);
    EACH_FIELD (field) {
        if (!field->metric)
            continue;
        if (strcmp(field->metric, series.field->metric) != 0)
            print_heading(field, out);
        series.field = field;
        for (series.entry = 0; series.entry < status_entry_count(status, field->owner);
             series.entry++)
            print_series(&series);
    }
}
