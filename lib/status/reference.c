/* The page docs/status-fields.md. */
#include "lib/status/fields.h"
#include "lib/status/report.h"

static const char INTRODUCTION[] =
    "# Status fields\n\n"
    "<!-- Made by `make docs/status-fields.md` from lib/status/fields.def. Do not edit. -->\n\n"
    "This page lists all that a loop says of itself, and `aortc status --fields` prints it.\n"
    "[monitoring.md](monitoring.md) says how to watch a loop. Each field has up to three forms.\n\n"
    "- **JSON** is the key in what `aortc status NAME --json` and Python's `Loop.status()` give. "
    "The\n"
    "  object also has `name`, which is the loop's name. An empty text, or a number that has no\n"
    "  value, is null. Keys are only ever added.\n"
    "- **Metric** is the name in `aortc status NAME --prometheus`. Every metric has the label "
    "`loop`,\n"
    "  and its times are in seconds. A name that ends in `_total` is a counter's. There is also\n"
    "  `aortc_up`, which is 1 unless the state is `stopped`.\n"
    "- **First element**, **Count** and **In the stream** give the field's place and name in the\n"
    "  float64 stream `NAME_status`, whose element 0 is the format, 1. Fields keep their places, "
    "and\n"
    "  new ones are appended. NaN means that there is no value. A flag is 0 or 1, and a word is "
    "its\n"
    "  place among the words listed, from 0. A text is UTF-8, with a byte in each element, and "
    "ends\n"
    "  at a 0. A field of a list holds the values of all the list's entries, one after another.\n";

static const char *const SECTIONS[OWNERS] = {
    [OWNER_LOOP] = "The loop",
    [OWNER_LATENCY] =
        "Latency\n\n"
        "Times are in µs, and cover all frames since the daemon started. In the stream, bin 8k + "
        "j\n"
        "starts at 0.256·2^k·(1 + j/8) µs. The JSON lists the bins that are not empty, each with\n"
        "`from_us`, `to_us` and `frames`.",
    [OWNER_SENSOR] =
        "Sensors\n\n"
        "Sensors are in the order of the settings. A sensor's `frames` and `missed` add "
        "up to what its\ncamera wrote. Their metrics have the labels `sensor` and "
        "`stream`.",
    [OWNER_MIRROR] = "Mirrors\n\n"
                     "Mirrors are in the order of the settings. Their metrics have the labels "
                     "`mirror` and `stream`.",
    [OWNER_STAGE] = "Stages\n\n"
                    "Stages are in the order in which they run. Their metrics have the label "
                    "`stage`.",
    [OWNER_DEVICE] = "Devices\n\n"
                     "Each band of a matrix's rows has an entry. If the list is full, healthy "
                     "bands are left out.\n"
                     "Their metrics have the labels `stage`, `band`, `device` and `engine`.",
    [OWNER_WORST] = "The worst modes\n\n"
                    "These are the modes with the largest residual, largest first.",
    [OWNER_FIXED_STAGE] = "Stages by kind\n\n"
                          "The stream also has one entry each for calibrate, centroid, "
                          "reconstruct, control and project.",
    [OWNER_FIXED_DEVICE] = "Devices in short\n\n"
                           "The stream has two more fields for each entry of `devices`.",
};

static void print_key(const struct status_field *field, FILE *out)
{
    const struct status_owner *owner = &status_owners[field->owner];
    if (!field_key(field))
        return;
    if (owner->key && field->type != FIELD_BINS)
        fprintf(out, " `%s%s.%s`", owner->key, owner->capacity > 1 ? "[]" : "", field_key(field));
    else
        fprintf(out, " `%s`", field_key(field));
}

static void print_metric(const struct status_field *field, FILE *out)
{
    if (field->label[0])
        fprintf(out, " `aortc_%s{%s=\"%s\"}`", field->metric, field->label[0], field->label[1]);
    else if (field->metric)
        fprintf(out, " `aortc_%s`", field->metric);
}

static void print_meaning(const struct status_field *field, FILE *out)
{
    size_t entries = status_owners[field->owner].capacity;
    fputs(field->help, out);
    for (const char *const *word = field->words; word && *word; word++)
        fprintf(out, "%s`%s`%s",
                word == field->words ? " The words are "
                : word[1]            ? ", "
                                     : " and ",
                *word, word[1] ? "" : ".");
    if (field->metric && field->type == FIELD_STATE)
        fprintf(out, " The metric has the word in its label `%s`.", field->member);
    if (field->metric_help && !field->label[0])
        fprintf(out, " The metric is %s", field->metric_help);
    if (field->type == FIELD_TEXT && entries > 1)
        fprintf(out, " The stream has %zu texts of %zu.", entries, field->size);
}

static void print_row(const struct status_field *field, size_t first, FILE *out)
{
    char name[FIELD_NAME_SIZE];
    fputc('|', out);
    print_key(field, out);
    fputs(" | ", out);
    print_meaning(field, out);
    fputs(" |", out);
    print_metric(field, out);
    fprintf(out, " | %zu | %zu | `%s` |\n", first, field_element_count(field),
            field_stream_name(field, name));
}

void status_print_reference(FILE *out)
{
    fputs(INTRODUCTION, out);
    for (enum field_owner owner = 0; owner < OWNERS; owner++) {
        fprintf(out,
                "\n## %s\n\n| JSON | Meaning | Metric | First element | Count | In the stream |\n"
                "|---|---|---|---:|---:|---|\n",
                SECTIONS[owner]);
        size_t first = 1;
        EACH_FIELD (field) {
            if (field->owner == owner)
                print_row(field, first, out);
            first += field_element_count(field);
        }
    }
}
