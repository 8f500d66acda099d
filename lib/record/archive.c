#include "lib/record/archive.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "lib/record/fault_buffer.h"
#include "lib/record/series.h"
#include "lib/util/log.h"

#define RETRY_NS NS_PER_S

struct archive {
    const struct settings *settings; /* NULL while nothing is recorded */
    char directory[PATH_MAX];
    struct folder folder; /* its path is empty until something is written */
    struct series series;
    struct fault_buffer buffer;
    size_t faults;
    bool stopped, buffer_was_cut;
    bool measure_due; /* folder.used is to be taken from the disk before the next record */
    int64_t retry_ns, measured_ns;
    uint64_t recorded_at_stop;

    pthread_mutex_t lock; /* never held across a call to the disk */
    struct record_report report;
};

struct archive *archive_create(struct error *err)
{
    struct archive *archive = calloc(1, sizeof *archive);
    if (!archive) {
        (void)fail_memory(err);
        return NULL;
    }
    archive->series.folder = &archive->folder;
    pthread_mutex_init(&archive->lock, NULL);
    return archive;
}

static void publish(struct archive *archive, const struct error *failure)
{
    pthread_mutex_lock(&archive->lock);
    archive->report.recording =
        archive->settings && archive->settings->record.enabled && !archive->stopped;
    archive->report.recorded = archive->series.recorded;
    archive->report.dropped = archive->series.dropped;
    if (failure)
        archive->report.failure = *failure;
    pthread_mutex_unlock(&archive->lock);
}

void archive_report(struct archive *archive, struct record_report *report)
{
    pthread_mutex_lock(&archive->lock);
    *report = archive->report;
    archive->report.failure.kind = ERROR_NONE;
    pthread_mutex_unlock(&archive->lock);
}

/* A full disk may be cleared at any time, so writing is tried again soon. A spent budget changes
 * only with the settings, so then there is no new try. */
static void stop(struct archive *archive, struct error *err)
{
    archive->retry_ns = archive->folder.over_budget ? INT64_MAX : clock_now_ns() + RETRY_NS;
    archive->recorded_at_stop = archive->series.recorded;
    if (archive->stopped)
        return;
    archive->stopped = true;
    error_format_prefix(err, "recording stopped");
    publish(archive, err);
}

/* The lost folder no longer counts against the budget, and the next file begins a new recording. */
static void give_up_folder(struct archive *archive)
{
    struct error err;
    error_format(&err, ERROR_RUNTIME,
                 "%s was removed or moved while it was written; a new recording follows",
                 archive->folder.path);
    if (!archive->stopped)
        publish(archive, &err);
    archive->folder.path[0] = '\0';
    archive->measure_due = true;
}

static void end_file(struct archive *archive)
{
    struct error err;
    if (series_notice_loss(&archive->series))
        give_up_folder(archive);
    else if (series_end_file(&archive->series, &err) < 0)
        stop(archive, &err);
}

void archive_flush(struct archive *archive)
{
    struct error err;
    if (series_notice_loss(&archive->series)) {
        give_up_folder(archive);
    } else if (series_flush(&archive->series, &err) < 0) {
        stop(archive, &err);
    } else if (archive->stopped && archive->series.recorded > archive->recorded_at_stop) {
        archive->stopped = false;
        log_notice("recording again in %s", archive->folder.path);
    }
    folder_forget_room(&archive->folder);
    publish(archive, NULL);
}

bool archive_needs_state(const struct archive *archive)
{
    return archive->series.needs_state;
}

static void take_settings(struct archive *archive, const struct record_settings *record)
{
    bool moves = strcmp(archive->directory, record->directory) != 0;
    if (moves || !record->enabled || record->every != archive->series.every)
        end_file(archive);
    if (moves) {
        snprintf(archive->directory, PATH_MAX, "%s", record->directory);
        archive->folder.path[0] = '\0';
    }
    /* Gains may change many times a second, and each new try measures all the recordings, so a new
     * generation does not by itself bring one. */
    if (moves || archive->folder.budget != (uint64_t)record->max_bytes)
        archive->retry_ns = 0;
    else if (archive->folder.over_budget)
        archive->retry_ns = archive->measured_ns + RETRY_NS;
    archive->measure_due |= moves || archive->folder.over_budget;
    archive->folder.budget = (uint64_t)record->max_bytes;
    archive->folder.over_budget = false;
    archive->folder.min_free_share = record->min_free_share;
    if (moves)
        folder_forget_room(&archive->folder);
    archive->series.every = record->every;
}

void archive_begin(struct archive *archive, const struct snapshot *snapshot)
{
    archive->settings = snapshot ? snapshot->settings : NULL;
    if (!snapshot || snapshot->settings->record.fault_seconds == 0)
        fault_buffer_clear(&archive->buffer);
    if (snapshot)
        take_settings(archive, &snapshot->settings->record);
    else
        end_file(archive);
    publish(archive, NULL);
}

void archive_close(struct archive *archive)
{
    archive_begin(archive, NULL);
    pthread_mutex_destroy(&archive->lock);
    free(archive);
}

/* The folder is made when it is first needed, and again if someone has moved it away. */
static int need_folder(struct archive *archive, struct error *err)
{
    if (archive->series.table)
        return 0;
    if (archive->folder.path[0] && !folder_exists(&archive->folder))
        give_up_folder(archive);
    if (archive->measure_due) {
        archive->folder.used = folder_measure(archive->directory, archive->settings->name);
        archive->measured_ns = clock_now_ns();
        archive->measure_due = false;
    }
    if (archive->folder.path[0])
        return 0;
    archive->series.files = archive->faults = 0;
    if (folder_create(&archive->folder, archive->directory, archive->settings->name, err) < 0)
        return -1;
    log_info("recording in %s", archive->folder.path);
    return 0;
}

static void save_fault(struct archive *archive, enum open_reason fault)
{
    if (!archive->buffer.oldest)
        return;
    archive_flush(archive);
    struct error err;
    char name[32];
    int result = need_folder(archive, &err);
    snprintf(name, sizeof name, "fault-%03zu", ++archive->faults);
    if (result == 0 &&
        fault_buffer_save(&archive->buffer, &archive->folder, name, fault, &err) == 0) {
        log_notice("the frames before the fault are in %s/%s", archive->folder.path, name);
        return;
    }
    error_format_prefix(&err, "the frames before the fault were not all saved");
    publish(archive, &err);
}

static void remember(struct archive *archive, const struct entry *entry)
{
    double seconds = archive->settings->record.fault_seconds;
    if (seconds == 0 || fault_buffer_add(&archive->buffer, entry, seconds) ||
        archive->buffer_was_cut)
        return;
    archive->buffer_was_cut = true;
    log_warning("record.fault_seconds: %g s do not fit in memory; fewer will be saved", seconds);
}

void archive_add(struct archive *archive, const struct entry *entry)
{
    if (entry->fault != OPEN_NOT) {
        save_fault(archive, entry->fault);
        return;
    }
    remember(archive, entry);
    if (entry->breaks)
        end_file(archive);
    if (!entry->kept)
        return;
    struct error err;
    if (archive->stopped && clock_now_ns() < archive->retry_ns) {
        series_drop(&archive->series, entry);
    } else if (need_folder(archive, &err) < 0) {
        series_drop(&archive->series, entry);
        stop(archive, &err);
    } else if (series_add(&archive->series, entry, &err) < 0) {
        if (folder_exists(&archive->folder))
            stop(archive, &err);
        else
            give_up_folder(archive);
    }
}
