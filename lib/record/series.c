#include "lib/record/series.h"

#include <stdio.h>

static bool is_good(const struct entry *entry)
{
    return verdict_gives_outputs((enum verdict)entry->fields[FIELD_VERDICT]);
}

void series_drop(struct series *series, const struct entry *entry)
{
    series->dropped += is_good(entry);
}

/* Makes what the budget was charged equal to `bytes`. */
static int charge(struct series *series, uint64_t bytes, struct error *err)
{
    if (bytes > series->charged && folder_charge(series->folder, bytes - series->charged, err) < 0)
        return -1;
    if (bytes < series->charged)
        series->folder->used -= series->charged - bytes;
    series->charged = bytes;
    return 0;
}

static void close_file(struct series *series)
{
    charge(series, table_close(series->table), NULL);
    series->files += series->charged > 0;
    series->table = NULL;
    change_log_close(series->changes, series->charged > 0);
    series->changes = NULL;
    series->charged = 0;
}

static int begin_file(struct series *series, const struct entry *entry, struct error *err)
{
    char name[NAME_MAX], settings[PATH_MAX], changes[NAME_MAX];
    char place[PATH_MAX], stem[PATH_MAX], path[PATH_MAX];
    if (folder_save_generation(series->folder, entry->snapshot, name, err) < 0)
        return -1;
    const char *subfolder = series->subfolder;
    snprintf(settings, sizeof settings, "%s%s", subfolder ? "../" : "", name);
    snprintf(changes, sizeof changes, CHANGES_PREFIX "%06zu", series->files);
    snprintf(place, sizeof place, "%s/%s%s", series->folder->path, subfolder ? subfolder : "",
             subfolder ? "/" : "");
    snprintf(stem, sizeof stem, "%s%s", place, changes);
    snprintf(path, sizeof path, "%s" TELEMETRY_PREFIX "%06zu.fits", place, series->files);
    series->changes = change_log_open(series->folder, path, stem, entry->snapshot, err);
    if (!series->changes)
        return -1;
    struct columns columns = entry_columns(entry);
    struct table_header header = {
        .loop = entry->snapshot->settings->name,
        .settings = settings,
        .changes = changes,
        .fault = series->fault,
        .storages = entry->snapshot->storages[0] ? entry->snapshot->storages : NULL,
        .columns = &columns,
        .modes = entry->snapshot->modes,
        .every = series->every,
        .zeroed = entry->zeroed,
        .state = series->every == 1 ? entry_state(entry) : NULL,
        .state_size = entry->snapshot->state_size,
        .state_pieces = entry->snapshot->state_pieces,
    };
    if (charge(series, table_first_bytes(&header), err) < 0)
        return -1;
    series->table = table_create(path, &header, err);
    return series->table ? 0 : -1;
}

/* Returns the entry's FIELD_CHANGE, or -1. */
static int64_t make_place(struct series *series, const struct entry *entry, struct error *err)
{
    bool replayable = series->every == 1 && entry->snapshot->columns.inputs > 0;
    if (!series->table)
        return begin_file(series, entry, err);
    return change_log_add(series->changes, entry, replayable, err);
}

int series_add(struct series *series, const struct entry *entry, struct error *err)
{
    if (series->table && !change_log_can_take(series->changes, entry) &&
        series_end_file(series, err) < 0) {
        series_drop(series, entry);
        return -1;
    }
    series->needs_state = !series->table && !entry->has_state && series->every == 1;
    if (series->needs_state) {
        series_drop(series, entry);
        return 0;
    }
    int64_t change = make_place(series, entry, err);
    if (change < 0 || charge(series, table_bytes(series->table, 1), err) < 0) {
        series_drop(series, entry);
        series_end_file(series, err);
        return -1;
    }
    series->unflushed += is_good(entry);
    const char *row = (const char *)entry + offsetof(struct entry, fields);
    return table_add(series->table, row, change) ? series_flush(series, err) : 0;
}

bool series_notice_loss(struct series *series)
{
    if (!series->table || table_is_there(series->table))
        return false;
    series_end_file(series, NULL);
    return true;
}

int series_flush(struct series *series, struct error *err)
{
    int result = series->table ? table_flush(series->table, err) : 0;
    bool lost = result < 0 || (series->unflushed > 0 && table_was_removed(series->table));
    *(lost ? &series->dropped : &series->recorded) += series->unflushed;
    series->unflushed = 0;
    if (result < 0)
        close_file(series);
    return result;
}

int series_end_file(struct series *series, struct error *err)
{
    int result = series_flush(series, err);
    close_file(series);
    return result;
}
