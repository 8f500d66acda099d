#include "cli/stream_show.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "lib/io/stream_summary.h"
#include "lib/util/interrupt.h"
#include "lib/util/json.h"
#include "shm/named_stream.h"

struct options {
    const char *directory;
    bool json;
    double interval;
    long count;
};

#define AT(field) offsetof(struct options, field)

static const struct flag report_flags[] = {
    STREAM_DIRECTORY_FLAG(AT(directory)),
    {"json", FLAG_SWITCH, AT(json), .help = "print JSON"},
    {0},
};

/*
 * Keywords and links come from other programs, so their control characters must not reach the
 * terminal.
 */
static void print_plain(const json_t *value)
{
    if (json_is_string(value)) {
        for (const char *c = json_string_value(value); *c; c++)
            putchar((unsigned char)*c < ' ' || *c == 0x7f ? '?' : *c);
    } else if (json_is_boolean(value) || json_is_null(value)) {
        fputs(json_is_null(value) ? "-" : json_is_true(value) ? "yes" : "no", stdout);
    } else {
        json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    }
}

static json_t *list_entry(const char *directory, const char *name)
{
    struct error why = {0};
    struct stream *stream = stream_open_readonly(directory, name, &why);
    json_t *entry =
        stream ? describe_briefly(stream)
               : json_pack("{so so}", "name", json_text(name), "error", json_text(why.text));
    stream_close(stream);
    return entry;
}

static void print_entry(const json_t *entry, int width)
{
    printf("%-*s  ", width, json_string_value(json_object_get(entry, "name")));
    if (json_object_get(entry, "error")) {
        print_plain(json_object_get(entry, "error"));
        putchar('\n');
        return;
    }
    char size[80] = "", age[32] = "-";
    json_dumpb(json_object_get(entry, "size"), size, sizeof size - 1, 0);
    if (json_is_real(json_object_get(entry, "age_s")))
        snprintf(age, sizeof age, "%.1f", json_real_value(json_object_get(entry, "age_s")));
    printf("%-10s %-18s %12llu %10s%s", json_string_value(json_object_get(entry, "type")), size,
           (unsigned long long)json_integer_value(json_object_get(entry, "cnt0")), age,
           json_is_true(json_object_get(entry, "ring")) ? "  ring" : "");
    if (json_is_string(json_object_get(entry, "link"))) {
        fputs("  -> ", stdout);
        print_plain(json_object_get(entry, "link"));
    }
    putchar('\n');
}

static int run_list(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    struct stream_name *names;
    size_t count;
    if (stream_list(options->directory, &names, &count, err) < 0)
        return -1;
    json_t *entries = json_array();
    int width = 4;
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(entries, list_entry(options->directory, names[i].text));
        if ((int)strlen(names[i].text) > width)
            width = (int)strlen(names[i].text);
    }
    free(names);
    if (options->json)
        return json_print(entries, err);
    if (count)
        printf("%-*s  %-10s %-18s %12s %10s\n", width, "NAME", "TYPE", "SIZE", "CNT0", "AGE (s)");
    else
        printf("No streams in %s\n", stream_directory(options->directory));
    for (size_t i = 0; i < json_array_size(entries); i++)
        print_entry(json_array_get(entries, i), width);
    json_decref(entries);
    return 0;
}

static void print_records(const char *key, const json_t *records)
{
    printf("%-15s%s\n", key, json_array_size(records) ? "" : "none");
    for (size_t i = 0; i < json_array_size(records); i++) {
        const char *field;
        json_t *value;
        json_object_foreach(json_array_get(records, i), field, value)
        {
            printf("  %s ", field);
            print_plain(value);
        }
        putchar('\n');
    }
}

static int run_info(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    struct stream *stream = stream_open_readonly(options->directory, call->operands[0], err);
    if (!stream)
        return -1;
    json_t *report = describe_fully(stream), *value;
    stream_close(stream);
    if (options->json || !report)
        return json_print(report, err);
    const char *key;
    json_object_foreach(report, key, value)
    {
        if (json_is_array(value) && !json_is_integer(json_array_get(value, 0))) {
            print_records(key, value);
            continue;
        }
        printf("%-15s", key);
        print_plain(value);
        putchar('\n');
    }
    json_decref(report);
    return 0;
}

struct watch {
    struct named_stream named;
    uint64_t count;
    int64_t time_ns;
};

static void print_line(struct watch *watch, bool json)
{
    uint64_t count = stream_count(watch->named.stream);
    int64_t now_ns = clock_now_ns();
    double rate = count < watch->count
                      ? NAN
                      : 1e9 * (double)(count - watch->count) / (double)(now_ns - watch->time_ns);
    watch->count = count;
    watch->time_ns = now_ns;
    struct value_summary values = {NAN, NAN, NAN, NAN, 0};
    summarise_frame(watch->named.stream, &values);
    if (!json) {
        printf("%12" PRIu64 " %10.1f %12.5g %12.5g %12.5g %12.5g %10zu\n", count, rate, values.min,
               values.max, values.mean, values.rms, values.nonfinite);
        return;
    }
    json_t *line = json_pack("{sI so so so so so sI}", "cnt0", (json_int_t)count, "rate_hz",
                             json_finite(rate), "min", json_finite(values.min), "max",
                             json_finite(values.max), "mean", json_finite(values.mean), "rms",
                             json_finite(values.rms), "nonfinite", (json_int_t)values.nonfinite);
    json_dumpf(line, stdout, 0);
    putchar('\n');
    json_decref(line);
}

static int start_watch(struct watch *watch, struct error *err)
{
    if (named_stream_open(&watch->named, err) < 0)
        return -1;
    watch->count = stream_count(watch->named.stream);
    watch->time_ns = clock_now_ns();
    return 0;
}

/*
 * Opens the stream again if it was replaced or removed. Returns false then, since a rate can be
 * given only after a whole interval on one stream.
 */
static bool follow(struct watch *watch)
{
    enum stream_health health = named_stream_check(&watch->named);
    if (health == STREAM_CURRENT)
        return true;
    if (watch->named.stream)
        fprintf(stderr, "stream '%s' %s\n", watch->named.name, stream_health_text(health));
    start_watch(watch, NULL);
    return false;
}

static int run_watch(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    struct watch watch = {.named =
                              named_stream(options->directory, call->operands[0], NAMED_READONLY)};
    if (start_watch(&watch, err) < 0)
        return -1;
    interrupt_catch();
    if (!options->json)
        printf("%12s %10s %12s %12s %12s %12s %10s\n", "CNT0", "RATE (Hz)", "MIN", "MAX", "MEAN",
               "RMS", "NON-FINITE");
    for (long lines = 0; (!options->count || lines < options->count) && fflush(stdout) == 0;) {
        clock_sleep((int64_t)(options->interval * 1e9));
        if (interrupt_requested())
            break;
        if (follow(&watch)) {
            print_line(&watch, options->json);
            lines++;
        }
    }
    named_stream_close(&watch.named);
    return 0;
}

const struct command stream_list_command = {
    .name = "list",
    .summary = "List the streams, with their type, size and age",
    .example = "aortc stream list",
    .flags = report_flags,
    .options_size = sizeof(struct options),
    .run = run_list,
};

const struct command stream_info_command = {
    .name = "info",
    .summary = "Show a stream's header, readers and keywords",
    .operands = "NAME",
    .example = "aortc stream info wfs --json",
    .min_operands = 1,
    .max_operands = 1,
    .flags = report_flags,
    .options_size = sizeof(struct options),
    .run = run_info,
};

const struct command stream_watch_command = {
    .name = "watch",
    .summary = "Print a stream's rate and the range of its values, until interrupted",
    .operands = "NAME",
    .details = "It takes no semaphore, and follows a stream that is re-created.",
    .example = "aortc stream watch wfs --interval 0.2",
    .min_operands = 1,
    .max_operands = 1,
    .flags =
        (const struct flag[]){
            {"interval", FLAG_REAL, AT(interval), "SECONDS", .help = "between lines [1]",
             .min = 0.001, .max = 3600},
            {"count", FLAG_INTEGER, AT(count), "N", .help = "stop after this many lines", .min = 1,
             .max = 1e15},
            STREAM_DIRECTORY_FLAG(AT(directory)),
            {"json", FLAG_SWITCH, AT(json), .help = "print one JSON object a line"},
            {0},
        },
    .defaults = &(const struct options){.interval = 1},
    .options_size = sizeof(struct options),
    .run = run_watch,
};
