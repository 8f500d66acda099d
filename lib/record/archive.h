/*
 * The disk's end of recording: where entries go, and what happens when they cannot be written. An
 * archive may wait for the disk, and logs. One thread uses it, except that any may call
 * archive_report.
 */
#ifndef LIB_RECORD_ARCHIVE_H
#define LIB_RECORD_ARCHIVE_H

#include "lib/record/entry.h"

struct archive;

struct archive *archive_create(struct error *err);
/* Writes the rows that are still in memory. */
void archive_close(struct archive *archive);

/* Goes on with the entries of `snapshot`, which the caller keeps alive meanwhile; NULL for none. */
void archive_begin(struct archive *archive, const struct snapshot *snapshot);
void archive_add(struct archive *archive, const struct entry *entry);
void archive_flush(struct archive *archive);
/* Whether entries are being dropped because a new file must begin with a state, and none has come.
 */
bool archive_needs_state(const struct archive *archive);

struct record_report {
    bool recording; /* recording is switched on, and neither the disk nor the budget is full */
    uint64_t recorded, dropped; /* of the processed frames that were due to be recorded */
    struct error failure;       /* the latest since the last report; else of no kind */
};

void archive_report(struct archive *archive, struct record_report *report);

#endif
