/* Tells the operator, in the log and in last_error, what has happened between two reports. */
#ifndef DAEMON_NEWS_H
#define DAEMON_NEWS_H

#include "daemon/rate_watch.h"
#include "lib/loop/loop.h"
#include "lib/status/status.h"

/* Starts as all zero, and is private. */
struct news {
    uint64_t lost_in_silence[SENSORS_MAX]; /* frames in slices */
    struct rate_watch rates[SENSORS_MAX];
};

/* `status` has not taken `now` yet. `output_blocked` says that an output's fault has been told. */
void news_tell(struct news *news, const struct loop_report *before, const struct loop_report *now,
               struct status *status, bool output_blocked);
/* Logs it, and makes it the status's last_error. */
void news_error(struct status *status, const char *text);
/* Why the loop is open, with the cause and the culprit that the report has for it. */
void news_write_reason(char *text, size_t size, enum open_reason reason,
                       const struct loop_report *report);

#endif
