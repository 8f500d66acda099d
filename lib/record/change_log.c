#include "lib/record/change_log.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "lib/record/resolved.h"
#include "lib/util/json.h"

/* A larger array gets a file of its own, which all generations that have it share. */
enum { SMALL_ARRAY_VALUES = 1 << 18 };

struct appended_file {
    char path[PATH_MAX];
    FILE *out;
    uint64_t bytes;
    bool derived; /* can be made again, so is not worth a wait for the disk */
};

struct change_log {
    struct folder *folder;
    struct appended_file lines, values, resolved;
    int64_t count;
    struct snapshot *snapshot; /* in force */
    char *settings;            /* the text of the last line that has any, or NULL */
    struct array_set logged;
    json_t *in_force; /* for resolved_line */
};

static void close_file(struct folder *folder, struct appended_file *file, bool kept)
{
    if (!file->out)
        return;
    if (kept && !file->derived)
        fdatasync(fileno(file->out));
    if (!kept && unlink(file->path) == 0)
        folder->used -= file->bytes;
    fclose(file->out);
}

void change_log_close(struct change_log *log, bool kept)
{
    if (!log)
        return;
    close_file(log->folder, &log->values, kept);
    close_file(log->folder, &log->resolved, kept);
    close_file(log->folder, &log->lines, kept);
    snapshot_release(log->snapshot);
    json_decref(log->in_force);
    free(log->settings);
    free(log);
}

/* The array that `next` has in that place, or NULL if the array has not changed. */
static const struct held_array *new_array(const struct change_log *log, const struct snapshot *next,
                                          size_t place)
{
    const struct held_array *held = next->arrays->items[place].held;
    return held_array_same(held, log->snapshot->arrays->items[place].held) ? NULL : held;
}

bool change_log_can_take(const struct change_log *log, const struct entry *entry)
{
    const struct snapshot *now = log->snapshot, *next = entry->snapshot;
    if (next == now)
        return true;
    bool can = strcmp(next->state_pieces, now->state_pieces) == 0 &&
               strcmp(next->storages, now->storages) == 0 &&
               next->columns.count == now->columns.count;
    for (size_t i = 0; can && i < now->columns.count; i++)
        can = strcmp(next->columns.items[i].name, now->columns.items[i].name) == 0 &&
              shape_equal(next->columns.items[i].shape, now->columns.items[i].shape);
    for (size_t i = 0; can && i < now->arrays->count; i++) {
        const struct held_array *held = new_array(log, next, i);
        can = !held || held->array.count <= SMALL_ARRAY_VALUES;
    }
    return can;
}

/* The data is with the kernel on return, so it survives a kill if the rows that need it do. */
static int append(struct folder *folder, struct appended_file *file, const void *data, size_t size,
                  struct error *err)
{
    if (folder_charge(folder, size, err) < 0)
        return -1;
    if (!file->out)
        file->out = fopen(file->path, "wxe");
    if (!file->out || fwrite(data, 1, size, file->out) != size || fflush(file->out) != 0) {
        folder->used -= size;
        return fail_errno(err, ERROR_RUNTIME, "cannot write %s", file->path);
    }
    file->bytes += size;
    return 0;
}

/* Writes the values, and says under `key` of `object` where they are. */
static int add_values(struct change_log *log, json_t *object, const char *key, const float *values,
                      struct shape shape, struct error *err)
{
    size_t bytes = shape_count(shape) * sizeof *values;
    json_t *sizes = json_array();
    for (size_t axis = 0; axis < shape.axes; axis++)
        json_array_append_new(sizes, json_integer((json_int_t)shape.size[axis]));
    json_t *place = json_pack("{s:I, s:o, s:I}", "offset", (json_int_t)log->values.bytes, "shape",
                              sizes, "crc32", (json_int_t)crc32_z(0, (const Bytef *)values, bytes));
    if (json_object_set_new(object, key, place) < 0)
        return fail_memory(err);
    return append(log->folder, &log->values, values, bytes, err);
}

static int add_arrays(struct change_log *log, json_t *line, const struct snapshot *next,
                      struct error *err)
{
    json_t *arrays = json_object();
    if (json_object_set_new(line, "arrays", arrays) < 0)
        return fail_memory(err);
    for (size_t i = 0; i < next->arrays->count; i++) {
        const struct held_array *held = new_array(log, next, i);
        if (held && add_values(log, arrays, next->arrays->items[i].key, held->array.f32,
                               held->array.shape, err) < 0)
            return -1;
        log->logged.has[i] |= held != NULL;
    }
    return 0;
}

static int add_settings(struct change_log *log, json_t *line, const struct snapshot *next,
                        struct error *err)
{
    char *text = folder_settings_text(next, &log->logged, err);
    if (!text)
        return -1;
    bool same = log->settings && strcmp(text, log->settings) == 0;
    free(log->settings);
    log->settings = text;
    return same || json_object_set_new(line, "settings", json_text(text)) == 0 ? 0
                                                                               : fail_memory(err);
}

static int add_line(struct change_log *log, struct appended_file *file, const json_t *line,
                    struct error *err)
{
    char *text = json_dumps(line, 0);
    if (!text)
        return fail_memory(err);
    size_t length = strlen(text);
    text[length] = '\n';
    int result = append(log->folder, file, text, length + 1, err);
    free(text);
    return result;
}

static int add_resolved(struct change_log *log, const char *settings, struct error *err)
{
    json_t *line = resolved_line(log->snapshot, settings, &log->in_force, err);
    int result = line ? add_line(log, &log->resolved, line, err) : -1;
    json_decref(line);
    return result;
}

struct change_log *change_log_open(struct folder *folder, const char *frames_path, const char *stem,
                                   struct snapshot *first, struct error *err)
{
    struct change_log *log = calloc(1, sizeof *log);
    if (!log) {
        (void)fail_memory(err);
        return NULL;
    }
    log->folder = folder;
    log->snapshot = snapshot_share(first);
    snprintf(log->lines.path, PATH_MAX, "%s" CHANGES_LINES, stem);
    snprintf(log->values.path, PATH_MAX, "%s" CHANGES_VALUES, stem);
    resolved_path(frames_path, log->resolved.path);
    log->resolved.derived = true;
    char *settings = folder_settings_text(first, NULL, err);
    int result = settings ? add_resolved(log, settings, err) : -1;
    free(settings);
    if (result == 0)
        return log;
    change_log_close(log, false);
    return NULL;
}

static int fill_line(struct change_log *log, json_t *line, const struct entry *entry,
                     bool with_state, struct error *err)
{
    struct snapshot *next = entry->snapshot;
    if (with_state &&
        add_values(log, line, "state", entry_state(entry), shape_1d(next->state_size), err) < 0)
        return -1;
    if (next == log->snapshot)
        return 0;
    if (add_arrays(log, line, next, err) < 0 || add_settings(log, line, next, err) < 0)
        return -1;
    snapshot_release(log->snapshot);
    log->snapshot = snapshot_share(next);
    return add_resolved(log, log->settings, err);
}

int64_t change_log_add(struct change_log *log, const struct entry *entry, bool replayable,
                       struct error *err)
{
    bool with_state = entry->jumps && replayable;
    if (entry->snapshot == log->snapshot && !with_state && !entry->zeroed)
        return log->count;
    json_t *line =
        json_pack("{s:I, s:I, s:b}", "frame", (json_int_t)entry->fields[FIELD_FRAME], "generation",
                  (json_int_t)entry->snapshot->number, "zeroed", entry->zeroed);
    bool added = (line ? fill_line(log, line, entry, with_state, err) : fail_memory(err)) == 0 &&
                 add_line(log, &log->lines, line, err) == 0;
    json_decref(line);
    return added ? ++log->count : -1;
}
