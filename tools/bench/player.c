#include "tools/bench/player.h"

#include <string.h>

#include "base/clock.h"

int player_open(struct player *player, struct error *err)
{
    for (size_t c = 0; c < player->workload->camera_count; c++) {
        player->writers[c] = writer_open(player->workload->cameras[c].stream, err);
        if (!player->writers[c] || (player->sliced && player->workload->cameras[c].slicing &&
                                    writer_check_slices(player->writers[c], err) < 0))
            return -1;
    }
    return 0;
}

void player_close(struct player *player)
{
    for (size_t c = 0; c < player->workload->camera_count; c++)
        writer_close(player->writers[c]);
}

/* A whole frame is one slice. */
static size_t slices_of(const struct player *player, size_t camera)
{
    const struct slicing *slicing = player->workload->cameras[camera].slicing;
    return player->sliced && slicing ? slicing->slices : 1;
}

static int64_t send_slice(const struct player *player, size_t index, uint64_t count, size_t slice,
                          const struct frame *trigger)
{
    const struct camera *camera = &player->workload->cameras[index];
    struct writer *writer = player->writers[index];
    const void *frame = workload_frame(player->workload, index, count);
    const size_t slices = slices_of(player, index);
    if (slices > 1)
        slice_map_copy_pixels(camera->slicing->map, slice, writer_begin(writer), frame,
                              camera->frame_bytes / camera->slicing->map->pixels);
    else
        memcpy(writer_begin(writer), frame, camera->frame_bytes);
    int64_t now = clock_now_ns();
    if (slices > 1)
        writer_commit_slice(writer, slice, slices, trigger);
    else
        writer_commit(writer, trigger);
    return now;
}

/* The camera whose next slice is due first, or camera_count if all are done. */
static size_t next_camera(const struct player *player, const size_t *sent)
{
    const size_t none = player->workload->camera_count;
    /*
     * Latency is timed from the frame that is sent last, so the loop must be waiting for that
     * frame. Cameras that the loop does not wait for therefore go first.
     */
    for (size_t c = 0; c < none; c++)
        if (!sent[c] && player->workload->generation->sensors[c].input->sync == INPUT_SYNC_LATEST)
            return c;
    size_t first = none;
    for (size_t c = 0; c < none; c++)
        if (sent[c] < slices_of(player, c) &&
            (first == none ||
             (sent[c] + 1) * slices_of(player, first) < (sent[first] + 1) * slices_of(player, c)))
            first = c;
    return first;
}

int64_t player_send(const struct player *player, uint64_t count, int64_t *start_ns,
                    int64_t period_ns)
{
    size_t sent[SENSORS_MAX] = {0};
    int64_t time = 0;
    const struct frame trigger = {.atime = clock_timespec(*start_ns)};
    for (size_t c; (c = next_camera(player, sent)) < player->workload->camera_count; sent[c]++) {
        const size_t slices = slices_of(player, c);
        int64_t due = *start_ns + slice_delay_ns(period_ns, sent[c], slices);
        cpu_assignment_wait_until(player->assignment, due);
        time = send_slice(player, c, count, sent[c],
                          player->workload->camera_count > 1 ? &trigger : NULL);
        if (time - due > (slices > 3 ? slice_delay_ns(period_ns, 0, slices) : period_ns / 4))
            *start_ns += time - due;
    }
    return time;
}
