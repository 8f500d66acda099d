#include "lib/record/resolve_recording.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/record/load_generation.h"
#include "lib/record/resolved.h"
#include "lib/util/file.h"
#include "lib/util/interrupt.h"
#include "lib/util/progress.h"

struct resolving {
    struct generation *generation; /* the last, whose matrices the next may share */
    json_t *in_force;
    FILE *out;
};

static char *read_settings(const struct telemetry_file *file, struct error *err)
{
    char *text = NULL;
    if (file->changes.settings)
        return settings_set_text(&text, file->changes.settings, err) == 0 ? text : NULL;
    FILE *in = fopen(file->settings, "re");
    if (!in || getdelim(&text, &(size_t){0}, '\0', in) < 0) {
        fail_errno(err, ERROR_INPUT, "%s", file->settings);
        free(text);
        text = NULL;
    }
    if (in)
        fclose(in);
    return text;
}

static int print_line(struct resolving *resolving, const struct telemetry_file *file,
                      int64_t number, struct error *err)
{
    struct generation *generation =
        load_generation(file, &(struct replay_options){0}, resolving->generation, err);
    if (!generation)
        return -1;
    generation_free(resolving->generation);
    resolving->generation = generation;
    struct snapshot *snapshot = snapshot_create(generation, (uint64_t)number, err);
    if (!snapshot)
        return -1;
    /* The matrix tells the size of one unknown sensor, but not how several share its columns. */
    struct shape frames[SENSORS_MAX];
    if (recorded_frames(file, generation->settings, generation->arrays, frames) > 1)
        json_object_set(snapshot->geometry, "sensors", json_null());
    char *text = read_settings(file, err);
    json_t *line = text ? resolved_line(snapshot, text, &resolving->in_force, err) : NULL;
    int result = line ? 0 : -1;
    if (line && (json_dumpf(line, resolving->out, 0) < 0 || fputc('\n', resolving->out) < 0))
        result = fail_errno(err, ERROR_RUNTIME, "cannot write the lines for %s", file->path);
    json_decref(line);
    free(text);
    snapshot_release(snapshot);
    return result;
}

/* The changes end at the first line that is missing or damaged, and so do the rows. */
static int print_file(struct resolving *resolving, const struct telemetry_record *first,
                      struct error *err)
{
    struct telemetry_file file = *first->file;
    file.changes = (struct changes){0};
    memcpy(file.changes.stem, first->file->changes.stem, sizeof file.changes.stem);
    int result = print_line(resolving, &file, first->fields[FIELD_GENERATION], err);
    while (result == 0 && !interrupt_requested() && changes_read_line(&file.changes, NULL) == 0)
        if (file.changes.new_generation)
            result = print_line(resolving, &file, file.changes.generation, err);
    changes_close(&file.changes);
    json_decref(resolving->in_force);
    resolving->in_force = NULL;
    return result == 0 && interrupt_requested() ? fail_runtime(err, "interrupted") : result;
}

static int add_file(struct resolving *resolving, const struct telemetry_record *first,
                    struct resolve_counts *counts, struct error *err)
{
    char path[PATH_MAX];
    resolved_path(first->file->path, path);
    if (access(path, F_OK) == 0) {
        counts->kept++;
        return 0;
    }
    struct pending_file lines;
    if (pending_file_open(&lines, path, err) < 0)
        return -1;
    resolving->out = lines.out;
    if (print_file(resolving, first, err) < 0) {
        pending_file_discard(&lines);
        return -1;
    }
    counts->written++;
    return pending_file_commit(&lines, err);
}

int resolve_recording(const char *path, FILE *out, struct resolve_counts *counts, struct error *err)
{
    static const char *const no_columns[] = {NULL};
    *counts = (struct resolve_counts){0};
    struct telemetry *telemetry = telemetry_open(path, no_columns, err);
    struct resolving resolving = {.out = out};
    const struct telemetry_record *first;
    int status = telemetry ? 1 : -1;
    while (status > 0 && (status = telemetry_next(telemetry, &first, err)) > 0) {
        if ((out ? print_file(&resolving, first, err) : add_file(&resolving, first, counts, err)) <
            0)
            status = -1;
        telemetry_skip_file(telemetry);
        telemetry_show_progress(telemetry, "resolving");
    }
    progress_clear();
    generation_free(resolving.generation);
    telemetry_close(telemetry);
    return status;
}
