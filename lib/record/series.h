/* Writes entries to the numbered files of a recording or of one fault. One thread uses it. */
#ifndef LIB_RECORD_SERIES_H
#define LIB_RECORD_SERIES_H

#include "lib/record/change_log.h"
#include "lib/record/table.h"

/* Set the first members, and zero the rest. */
struct series {
    struct folder *folder;
    const char *subfolder, *fault; /* both NULL, or an existing folder and why the loop opened */
    long every;

    /* These count good frames. Rejected frames are written too, but are not counted. */
    uint64_t recorded, dropped;
    uint64_t unflushed;
    bool needs_state; /* the last entry was dropped because it had no state */

    struct table *table;
    struct change_log *changes;
    size_t files;
    uint64_t charged; /* for the open file */
};

/*
 * A file that can be replayed begins with a state. So after a failure, entries are dropped until an
 * entry has a state. The caller ends the file before an entry with `breaks` set.
 */
int series_add(struct series *series, const struct entry *entry, struct error *err);
int series_flush(struct series *series, struct error *err);
/* Flushes, and then closes the file. */
int series_end_file(struct series *series, struct error *err);

/* Ends the file, and returns true, if someone has removed it or moved it away. */
bool series_notice_loss(struct series *series);

/* Counts an entry that is dropped before it reaches series_add. */
void series_drop(struct series *series, const struct entry *entry);

#endif
