#include "lib/loop/pinned_camera.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "kernels/sensor_order.h"
#include "lib/device/cuda.h"

struct pinned_camera {
    const struct sensor_backend *backend;
    const char *pages;
    char *on_card;
    struct timespec created;
    uint64_t count; /* of the last frame */
    atomic_bool stale;
};

struct pinned_camera *pinned_camera_create(int card, const struct stream *stream)
{
    struct pinned_camera *pinned = buffer_alloc(1, sizeof *pinned);
    if (!pinned)
        return NULL;
    const char *pixels = stream_pixels(stream);
    size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = (uintptr_t)pixels % page;
    pinned->pages = pixels - lead;
    pinned->created = stream_created(stream);
    pinned->backend = cuda_table("aortc_cuda_sensors", NULL);
    if (pinned->backend)
        pinned->on_card = pinned->backend->pin(card, pinned->pages,
                                               round_up(lead + stream_info(stream)->bytes, page));
    if (pinned->on_card)
        return pinned;
    free(pinned);
    return NULL;
}

void pinned_camera_free(struct pinned_camera *pinned)
{
    if (pinned)
        pinned->backend->unpin(pinned->on_card);
    free(pinned);
}

bool pinned_camera_is_stale(const struct pinned_camera *pinned)
{
    return pinned && atomic_load_explicit(&pinned->stale, memory_order_relaxed);
}

const void *pinned_camera_find(struct pinned_camera *pinned, const struct frame *frame)
{
    if (!pinned)
        return NULL;
    /* A copy of the same stream, put back over it, has the same time but an earlier count. */
    struct timespec created = stream_created(frame->stream);
    if (created.tv_sec != pinned->created.tv_sec || created.tv_nsec != pinned->created.tv_nsec ||
        frame->count < pinned->count)
        atomic_store(&pinned->stale, true);
    pinned->count = frame->count;
    return pinned_camera_is_stale(pinned)
               ? NULL
               : pinned->on_card + ((const char *)frame->pixels - pinned->pages);
}
