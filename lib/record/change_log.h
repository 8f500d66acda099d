/*
 * Writes the files that lie beside one file of frames: the changes of settings, arrays and state
 * within it, and the resolved form of each of its generations. docs/telemetry-format.md describes
 * them. One thread uses a log.
 */
#ifndef LIB_RECORD_CHANGE_LOG_H
#define LIB_RECORD_CHANGE_LOG_H

#include "lib/record/folder.h"

struct change_log;

/*
 * For the file `frames_path`, which begins with `first`. `stem` is the path of the pair of files of
 * changes without their endings. That pair is made only when there is a change to write.
 */
struct change_log *change_log_open(struct folder *folder, const char *frames_path, const char *stem,
                                   struct snapshot *first, struct error *err);
/* Unless the file of frames is `kept`, the log's files are removed. Takes NULL. */
void change_log_close(struct change_log *log, bool kept);

/* False if the entry needs other columns or a large new array, and so has to begin a new file. */
bool change_log_can_take(const struct change_log *log, const struct entry *entry);
/*
 * Writes what has changed since the entry before, if anything. Returns the entry's FIELD_CHANGE, or
 * -1, after which the log can only be closed. States are kept only if the file is `replayable`.
 */
int64_t change_log_add(struct change_log *log, const struct entry *entry, bool replayable,
                       struct error *err);

#endif
