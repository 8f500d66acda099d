#include "tools/bench/player.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

/* One core stores about so many bytes in a tenth of a millisecond. */
enum { BYTES_FOR_A_COPIER = 1 << 20 };

size_t player_copiers_wanted(const struct workload *workload)
{
    size_t bytes = 0;
    for (size_t c = 0; c < workload->camera_count; c++)
        bytes += workload->cameras[c].frame_bytes;
    return min_size(workload->camera_count - 1, bytes / BYTES_FOR_A_COPIER);
}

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

/* The slices that are due at one moment. */
struct volley {
    const struct player *player;
    uint64_t count;
    size_t sent[SENSORS_MAX]; /* slices of each camera, before these */
    size_t cameras[SENSORS_MAX], camera_count;
};

static void store_slice(void *context, size_t index, size_t member)
{
    (void)member;
    const struct volley *volley = context;
    const size_t c = volley->cameras[index];
    const struct camera *camera = &volley->player->workload->cameras[c];
    writer_fill(volley->player->writers[c],
                slices_of(volley->player, c) > 1 ? camera->slicing->map : NULL, volley->sent[c],
                workload_frame(volley->player->workload, c, volley->count));
}

/*
 * When a camera's next slice is due, as a share of the readout. Latency is timed from the last
 * slices, so the loop must be waiting for those. Cameras that it does not wait for go first.
 */
static double next_due(const struct volley *volley, size_t c)
{
    const size_t slices = slices_of(volley->player, c);
    if (volley->sent[c] == slices)
        return INFINITY;
    if (volley->player->workload->generation->sensors[c].input->sync == INPUT_SYNC_LATEST)
        return 0;
    return (double)(volley->sent[c] + 1) / (double)slices;
}

/* Returns their share of the readout, which is infinite once all is sent. */
static double choose_cameras(struct volley *volley)
{
    double first = INFINITY;
    for (size_t c = 0; c < volley->player->workload->camera_count; c++) {
        double due = next_due(volley, c);
        if (due < first)
            volley->camera_count = 0;
        if (due <= first) {
            first = due;
            volley->cameras[volley->camera_count++] = c;
        }
    }
    return first;
}

static void publish(struct volley *volley, const struct frame *trigger)
{
    for (size_t i = 0; i < volley->camera_count; i++) {
        const size_t c = volley->cameras[i], slices = slices_of(volley->player, c);
        if (slices > 1)
            writer_commit_slice(volley->player->writers[c], volley->sent[c], slices, trigger);
        else
            writer_commit(volley->player->writers[c], trigger);
        volley->sent[c]++;
    }
}

int64_t player_send(const struct player *player, uint64_t count, int64_t *start_ns,
                    int64_t period_ns)
{
    struct volley volley = {player, count, .camera_count = 0};
    int64_t time = 0;
    const struct frame trigger = {.atime = clock_timespec(*start_ns)};
    for (double share; isfinite(share = choose_cameras(&volley));) {
        const size_t slices = slices_of(player, volley.cameras[0]);
        int64_t due = *start_ns + (int64_t)(share * (double)slice_delay_ns(period_ns, 0, 1));
        cpu_assignment_wait_until(player->assignment, due);
        int64_t late = clock_now_ns() - due;
        team_run(player->copiers, volley.camera_count, store_slice, &volley);
        time = clock_now_ns();
        publish(&volley, player->workload->camera_count > 1 ? &trigger : NULL);
        /* It may have been held up while storing, too. */
        if (time - due - period_ns / 2 > late)
            late = time - due - period_ns / 2;
        if (late > (slices > 3 ? slice_delay_ns(period_ns, 0, slices) : period_ns / 4))
            *start_ns += late;
    }
    return time;
}
