#include "daemon/news.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "lib/util/log.h"

/* Frames in slices that a silent camera must lose before its slices are blamed. */
enum { MISFIT_FRAMES = 8 };

void news_error(struct status *status, const char *text)
{
    log_error("%s", text);
    snprintf(status->last_error, sizeof status->last_error, "%s", text);
}

void news_write_reason(char *text, size_t size, enum open_reason reason,
                       const struct loop_report *report)
{
    const struct faults *faults = &report->readings.faults;
    char why[128] = "";
    if (reason == OPEN_REJECTED_FRAMES)
        snprintf(why, sizeof why, ", the last because %s", verdict_text(faults->rejection));
    else if (open_reason_blames_command(reason))
        snprintf(why, sizeof why, " (the worst is mode %zu)", faults->worst_mode);
    if (open_reason_is_fault(reason) && *faults->culprit)
        snprintf(text, size, "%s%s (%s)", open_reason_text(reason), why, faults->culprit);
    else
        snprintf(text, size, "%s%s", open_reason_text(reason), why);
}

static void tell_of_rejection(const struct loop_report *before, const struct loop_report *now,
                              const struct status *status)
{
    const char *sensor = "";
    for (size_t i = status->sensor_count; i-- > 0;)
        if (now->rejected_for[i] > before->rejected_for[i])
            sensor = status->sensors[i].name;
    log_warning("rejected a frame%s%s: %s (%" PRIu64 " so far)", *sensor ? " of sensor " : "",
                sensor, verdict_text(now->last_rejection), now->rejected);
}

/* A camera whose every frame is lost would otherwise only look silent. True only the first time. */
static bool slices_misfit(uint64_t *run, const struct sensor_report *before,
                          const struct sensor_report *now)
{
    uint64_t lost = now->losses.overrun + now->losses.misnumbered;
    uint64_t known = before->losses.overrun + before->losses.misnumbered;
    bool told = *run >= MISFIT_FRAMES;
    *run = now->flowing || lost < known ? 0 : *run + (lost - known);
    return !told && *run >= MISFIT_FRAMES;
}

static void tell_of_sensor(struct news *news, size_t sensor, const struct sensor_report *before,
                           const struct sensor_report *now, struct status *status)
{
    const char *stream = status->sensors[sensor].stream;
    char text[STATUS_TEXT_SIZE];
    if (before->flowing && !now->flowing)
        log_notice("waiting for frames on %s", stream);
    if (slices_misfit(&news->lost_in_silence[sensor], before, now)) {
        snprintf(text, sizeof text,
                 "input stream %s has frames, but none can be taken in the slices of input.slices; "
                 "give the camera's slices, or leave the key out for whole frames",
                 stream);
        news_error(status, text);
    }
    if (now->doubted && !before->doubted) {
        snprintf(
            text, sizeof text,
            "stream %s is paired differently by time and by cnt0, so no set forms; set input.sync "
            "= \"count\", or input.window to go by time",
            stream);
        news_error(status, text);
    }
    struct rate_watch *rate = &news->rates[sensor];
    if (rate_watch_update(rate, now->frames + now->missed, clock_now_ns()))
        log_warning("input stream %s has gone from %.4g to %.4g frames a second%s", stream,
                    rate->before, rate->settled,
                    status->controlled
                        ? "; control.delay, filters and predictors count frames, so check them"
                        : "");
}

static void tell_of_overwrite(const char *stream, struct status *status)
{
    char text[STATUS_TEXT_SIZE];
    snprintf(text, sizeof text,
             "another program wrote output stream %s, which the loop ignores and overwrites",
             stream);
    news_error(status, text);
}

static void tell_of_fault(const struct loop_report *now, struct status *status, bool output_blocked)
{
    const enum open_reason reason = now->readings.faults.last;
    char text[STATUS_TEXT_SIZE];
    news_write_reason(stpcpy(text, "the loop opened: "), sizeof text / 2, reason, now);
    /* An obstacle has said more than this can. */
    if (reason == OPEN_INPUT_MISFIT || output_blocked)
        log_error("%s", text);
    else
        news_error(status, text);
}

void news_tell(struct news *news, const struct loop_report *before, const struct loop_report *now,
               struct status *status, bool output_blocked)
{
    if (now->rejected > before->rejected)
        tell_of_rejection(before, now, status);
    if (now->held > before->held)
        log_warning("held the command for a frame: %s (%" PRIu64 " so far)",
                    verdict_text(now->last_hold), now->held);
    for (size_t i = 0; i < status->sensor_count; i++)
        tell_of_sensor(news, i, &before->sensors[i], &now->sensors[i], status);
    if (now->overwrites > before->overwrites)
        tell_of_overwrite(now->overwritten, status);
    if (now->readings.faults.count != before->readings.faults.count)
        tell_of_fault(now, status, output_blocked);
    if (now->fallen_back && !status->fallen_back)
        log_warning("the residual jumped, so the integrator has taken over from the predictor");
}
