#include "daemon/stream_updates.h"

static void poll_streams(struct stream_updates *updates, const struct generation *generation)
{
    struct array_set updated = watched_streams_poll(&updates->watched, generation);
    array_set_add(&updates->pending, &updated);
}

static void tell_of_wait(struct stream_updates *updates, const struct generation *generation,
                         const struct array_set *waiting, struct monitor *monitor)
{
    for (size_t i = 0; i < generation->arrays->count; i++) {
        bool waits = waiting->has[i] && updates->pending.has[i];
        if (waits && !updates->told.has[i]) {
            const struct named_array *array = &generation->arrays->items[i];
            struct error report;
            error_format(
                &report, ERROR_INPUT,
                "%s: %s has changed, but waits for `aortc reload`%s; see reconstruct.follow",
                array->key, array->held->location,
                watched_streams_held_back(generation, false).has[i] ? "" : " or an open loop");
            monitor_error(monitor, report.text);
        }
        updates->told.has[i] = waits;
    }
}

/* Half of a calibration is never taken in place of a half that was refused. */
static void complete_calibration(const struct stream_updates *updates,
                                 const struct generation *generation, struct array_set *due)
{
    struct array_set calibration = watched_streams_calibration(generation);
    if (!array_sets_overlap(due, &calibration))
        return;
    for (size_t i = 0; i < generation->arrays->count; i++)
        due->has[i] |= calibration.has[i] && updates->refused.has[i];
}

struct array_set stream_updates_due(struct stream_updates *updates,
                                    const struct generation *generation, bool closed,
                                    struct monitor *monitor)
{
    poll_streams(updates, generation);
    struct array_set due = updates->pending,
                     waiting = watched_streams_held_back(generation, closed);
    tell_of_wait(updates, generation, &waiting, monitor);
    if (!closed && array_sets_overlap(&updates->when_open, &updates->refused)) {
        array_set_add(&due, &updates->when_open);
        updates->when_open = (struct array_set){0};
    }
    /* A matrix that waits keeps the mirrors' modes waiting with it. */
    if (array_sets_overlap(&waiting, &updates->pending))
        waiting = watched_streams_calibration(generation);
    complete_calibration(updates, generation, &due);
    array_set_remove(&due, &waiting);
    array_set_remove(&updates->pending, &due);
    return due;
}

void stream_updates_give(const struct stream_updates *updates, struct array_set due,
                         struct change *change)
{
    /* A mask and a matrix that fit only each other come one after the other. */
    struct array_set waiting = watched_streams_held_back(pipeline_generation(change->pipeline),
                                                         loop_is_closed(change->loop));
    change->retried = updates->refused;
    array_set_remove(&change->retried, &waiting);
    change->reread = due;
    /* cacao writes its gains again on every frame. */
    change->if_different = !array_sets_overlap(&due, &updates->refused);
}

/* A reload succeeds only if the loop then has all that its streams hold. */
void stream_updates_give_all(struct stream_updates *updates, struct change *change)
{
    poll_streams(updates, pipeline_generation(change->pipeline));
    change->reread = updates->pending;
    array_set_add(&change->reread, &updates->refused);
}

void stream_updates_accept(struct stream_updates *updates, const struct change *change)
{
    array_set_remove(&updates->pending, &change->reread);
    array_set_remove(&updates->refused, &change->reread);
    array_set_remove(&updates->refused, &change->retried);
}

void stream_updates_refuse(struct stream_updates *updates, const struct change *change)
{
    array_set_add(&updates->refused, &change->reread);
    array_set_add(&updates->when_open, &change->needs_open_loop);
}

void stream_updates_close(struct stream_updates *updates)
{
    watched_streams_close(&updates->watched);
}
