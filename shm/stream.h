/*
 * A milk image stream, mapped and pre-faulted. Frames go through shm/reader.h and shm/writer.h.
 *
 * Functions marked "real-time" make no system call and may be called from any thread. The others
 * belong on a control thread, and may run while another thread reads or writes frames.
 *
 * If the file is truncated under the mapping, the access that would have died of SIGBUS finds
 * zeroed private memory instead, and the stream is "broken" from then on.
 */
#ifndef SHM_STREAM_H
#define SHM_STREAM_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

#include "base/error.h"
#include "shm/stream_info.h"

/* cacao replaces a stream of its own that has any other number of keyword slots. */
#define STREAM_CACAO_KEYWORDS 6000

struct stream;

/* Where and how streams are made. All zero, or a NULL pointer to it, gives the defaults. */
struct stream_options {
    const char *directory;
    const char *version; /* "2.00" (default) or "2.01" */
    mode_t permissions;  /* default 0660, whatever the umask */
    const char *group;   /* a name or a number; default: what the system gives */
};

struct stream *stream_open(const char *directory, const char *name, struct error *err);
/* Needs only read permission. Such a stream cannot be written, locked or have a semaphore. */
struct stream *stream_open_readonly(const char *directory, const char *name, struct error *err);

/* Makes a new, zeroed stream, which appears whole and replaces whatever had the name. */
struct stream *stream_create(const struct stream_options *options, const char *name,
                             const struct stream_format *format, struct error *err);

/*
 * Opens the stream if it exists and creates it if not; never replaces one. An existing stream must
 * have the type and the number of elements (and of ring slices) of `format`, in any shape.
 */
struct stream *stream_attach(const struct stream_options *options, const char *name,
                             const struct stream_format *format, struct error *err);

/* The group with that name or number. */
int stream_group_find(const char *name, gid_t *group, struct error *err);

/* Close the stream's readers and writers first. The file stays. NULL is allowed. */
void stream_close(struct stream *stream);

/* Real-time. */
const struct stream_info *stream_info(const struct stream *stream);
const void *stream_pixels(const struct stream *stream);
uint64_t stream_count(const struct stream *stream);          /* cnt0 */
struct timespec stream_created(const struct stream *stream); /* as the header says now */
bool stream_broken(const struct stream *stream);

/*
 * Real-time: reading all the pixels without a reader, and without waiting.
 *
 *     if (stream_read_begin(stream, &mark)) { use stream_pixels(); ok = stream_read_end(...); }
 *
 * Begin is false while the stream is being written; end is false if it was written meanwhile.
 */
struct stream_mark {
    uint64_t count;          /* cnt0 */
    struct timespec atime;   /* when the data was acquired */
    struct timespec written; /* writetime */
    uint64_t origin_count;   /* cnt0 of the frame that this one was made from (trace record 0) */
    int64_t access_ns;       /* private */
};
bool stream_read_begin(const struct stream *stream, struct stream_mark *mark);
bool stream_read_end(const struct stream *stream, const struct stream_mark *mark);

/*
 * Copies all the pixels, converted to `type`, trying for `timeout_ns` to get them whole. `mark`
 * may be NULL.
 */
int stream_copy(const struct stream *stream, void *to, enum element_type type, int64_t timeout_ns,
                struct stream_mark *mark, struct error *err);

enum stream_health {
    STREAM_CURRENT,
    STREAM_REPLACED, /* the name leads to another file now */
    STREAM_REMOVED,  /* the name leads nowhere */
    STREAM_DAMAGED,  /* the file was truncated, or its header rewritten */
};

/*
 * Anything but STREAM_CURRENT means that the name must be opened again, as shm/named_stream.h does.
 */
enum stream_health stream_check(const struct stream *stream);
/* A phrase such as "was re-created", to put after a stream's name in a message. */
const char *stream_health_text(enum stream_health health);
/*
 * For a program that does not follow the stream: fails, with that phrase, unless the stream is
 * current.
 */
int stream_require_current(const struct stream *stream, struct error *err);

/*
 * Advisory locks on the file, which milk ignores. A lock has one holder, which is an open stream
 * and not a process. It ends with stream_close() or the death of the process.
 */
enum stream_lock {
    STREAM_LOCK_OWNER,  /* a daemon has this stream as an output */
    STREAM_LOCK_DRIVER, /* a closed loop, or a measurement, is moving the mirror through it */
};
int stream_lock(struct stream *stream, enum stream_lock lock, struct error *err);
void stream_unlock(struct stream *stream, enum stream_lock lock);
/* Whether another open stream holds the lock. The lock is not taken. */
bool stream_locked(const struct stream *stream, enum stream_lock lock);

#endif
