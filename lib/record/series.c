#include "lib/record/series.h"

#include <stdio.h>

static bool is_good(const struct entry *entry)
{
    return entry->fields[FIELD_VERDICT] == VERDICT_GOOD;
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
    series->charged = 0;
}

static int begin_file(struct series *series, const struct entry *entry, struct error *err)
{
    char name[NAME_MAX], settings[PATH_MAX], path[PATH_MAX];
    if (folder_save_generation(series->folder, entry->snapshot, name, err) < 0)
        return -1;
    const char *subfolder = series->subfolder;
    snprintf(settings, sizeof settings, "%s%s", subfolder ? "../" : "", name);
    snprintf(path, sizeof path, "%s/%s%s" TELEMETRY_PREFIX "%06zu.fits", series->folder->path,
             subfolder ? subfolder : "", subfolder ? "/" : "", series->files);
    struct columns columns = entry_columns(entry);
    struct table_header header = {
        .loop = entry->snapshot->settings->name,
        .settings = settings,
        .fault = series->fault,
        .storages = entry->snapshot->storages[0] ? entry->snapshot->storages : NULL,
        .columns = &columns,
        .every = series->every,
        .zeroed = entry->zeroed,
        .state = series->every == 1 ? entry_state(entry) : NULL,
        .state_size = entry->snapshot->state_size,
    };
    if (charge(series, table_first_bytes(&header), err) < 0)
        return -1;
    series->table = table_create(path, &header, err);
    return series->table ? 0 : -1;
}

int series_add(struct series *series, const struct entry *entry, struct error *err)
{
    if (!series->table && !entry->has_state && series->every == 1) {
        series_drop(series, entry);
        return 0;
    }
    if ((!series->table && begin_file(series, entry, err) < 0) ||
        charge(series, table_bytes(series->table, 1), err) < 0) {
        series_drop(series, entry);
        series_end_file(series, err);
        return -1;
    }
    series->unflushed += is_good(entry);
    const char *row = (const char *)entry + offsetof(struct entry, fields);
    return table_add(series->table, row) ? series_flush(series, err) : 0;
}

int series_flush(struct series *series, struct error *err)
{
    int result = series->table ? table_flush(series->table, err) : 0;
    *(result < 0 ? &series->dropped : &series->recorded) += series->unflushed;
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
