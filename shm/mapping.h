/* The inside of a stream handle, for shm/ and its tests. */
#ifndef SHM_MAPPING_H
#define SHM_MAPPING_H

#include <time.h>

#include "shm/file_format.h"
#include "shm/sigbus.h"

struct stream {
    struct milk_header *header; /* the start of the mapping */
    struct sigbus_range *sigbus;
    int descriptor;
    bool writable;
    struct stream_file file;
    struct stream_info info;
};

static inline void *stream_section(const struct stream *stream, enum section section)
{
    return (char *)stream->header + stream->file.offset[section];
}

/* ThreadSanitizer refuses fences, and could not follow them into another process. */
#ifdef __SANITIZE_THREAD__
#define shared_fence atomic_signal_fence
#else
#define shared_fence atomic_thread_fence
#endif

#define load_acquire(place) atomic_load_explicit(place, memory_order_acquire)
#define load_relaxed(place) atomic_load_explicit(place, memory_order_relaxed)
#define store_release(place, value) atomic_store_explicit(place, value, memory_order_release)
#define store_relaxed(place, value) atomic_store_explicit(place, value, memory_order_relaxed)

static inline struct timespec time_from_milk(const volatile struct milk_time *time)
{
    return (struct timespec){time->seconds, time->nanoseconds};
}

static inline struct milk_time milk_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_TAI, &now);
    return (struct milk_time){now.tv_sec, now.tv_nsec};
}

/*
 * The header's last access time, which serves to detect a write. pyMilk clears the write flag
 * before it raises cnt0, so for a moment new pixels lie under the old count. By then pyMilk has
 * already changed this stamp.
 */
static inline int64_t access_stamp(const struct milk_header *header)
{
    return time_from_milk(&header->lastaccesstime).tv_nsec;
}

/*
 * Call this after reading the pixels: whether nothing was written since `count` and `stamp` were
 * read.
 */
static inline bool stream_unchanged(const struct stream *stream, uint64_t count, int64_t stamp)
{
    const struct milk_header *header = stream->header;
    shared_fence(memory_order_acquire);
    return !load_acquire(&header->write) && load_acquire(&header->cnt0) == count &&
           access_stamp(header) == stamp && !load_relaxed(&stream->sigbus->faulted);
}

/*
 * A sem_t has a flag that says whether it is private or shared. Any process can overwrite it, and
 * glibc aborts on a value that means neither.
 */
static inline bool semaphore_is_sane(const sem_t *semaphore)
{
    return (((const volatile int32_t *)semaphore)[2] & ~128) == 0;
}

#endif
