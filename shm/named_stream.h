/*
 * A stream that is followed by its name, while other programs remove it, create it again or point
 * its link elsewhere. Every call makes system calls, so a real-time thread gets only the `stream`,
 * `reader` or `writer` inside.
 *
 * A user that can let go of the old file first calls named_stream_follow() now and then. A user
 * that must keep the old file until the new one has been accepted takes the steps itself:
 *
 *     if (named_stream_check(&named) != STREAM_CURRENT) {
 *         struct named_stream next = named_stream_successor(&named);
 *         if (named_stream_open(&next, err) == 0 && fits(next.stream))
 *             named_stream_replace(&named, &next);   (once no thread uses the old file)
 *         else
 *             named_stream_close(&next);
 *     }
 */
#ifndef SHM_NAMED_STREAM_H
#define SHM_NAMED_STREAM_H

#include "shm/writer.h"

enum named_access {
    NAMED_READONLY, /* needs only read permission, and cannot wait on a semaphore */
    NAMED_READER,   /* may wait on a semaphore */
    NAMED_WRITER,   /* also has a writer */
    NAMED_OWNER,    /* also holds STREAM_LOCK_OWNER */
};

/* A handle that is all zero has no name and no file, and may be closed. */
struct named_stream {
    struct stream *stream; /* the file that is held, or NULL */
    struct writer *writer; /* on that file, for NAMED_WRITER and NAMED_OWNER */
    struct reader *reader; /* the user may open a reader here, which is closed with the file */
    enum named_access access;
    int64_t unusable_ns;            /* private: see named_stream_overdue() */
    char name[STREAM_NAME_MAX + 2]; /* with a spare byte, so that a name too long stays invalid */
    char directory[PATH_MAX];
};

/* Returns a handle that holds no file yet. Both strings are copied. */
struct named_stream named_stream(const char *directory, const char *name, enum named_access access);

/* Closes the file that is held, and opens the file that the name leads to now. */
int named_stream_open(struct named_stream *named, struct error *err);
/*
 * Like named_stream_open(), but with a `stream` that the caller has created or attached under the
 * handle's name. The stream is taken over, on failure too. NULL fails and leaves `err` unchanged.
 */
int named_stream_take(struct named_stream *named, struct stream *stream, struct error *err);
/* Closes the reader, the writer and the file. The handle keeps its name and can be opened again. */
void named_stream_close(struct named_stream *named);

/*
 * Says what has become of the file that is held, and keeps holding it. While no file is held, the
 * answer is STREAM_REPLACED if the name leads to a file, and STREAM_REMOVED if not.
 */
enum stream_health named_stream_check(struct named_stream *named);

enum named_news {
    NAMED_UNCHANGED, /* the same file is still held */
    NAMED_REPLACED,  /* a file was opened just now: it has no reader, and its cnt0 is unrelated */
    NAMED_GONE,      /* no file is held, and `err` says why */
};

/* Opens the name again unless the file that is held is current. */
enum named_news named_stream_follow(struct named_stream *named, struct error *err);

/*
 * Returns a handle with the same name and no file. An owner's locks are released, because a file
 * that was rewritten in place would otherwise be locked against the successor.
 */
struct named_stream named_stream_successor(struct named_stream *named);
/* Closes the file of `named`, and moves the successor's file into `named`. */
void named_stream_replace(struct named_stream *named, const struct named_stream *successor);

/*
 * milk makes a stream in several steps, between which the file is absent or invalid. So call this
 * whenever the stream is found unusable, and report or repair the fault only once it returns true:
 * a quarter of a second after the first call. That time starts again after named_stream_replace(),
 * and when named_stream_check() finds the file current, or finds no file while none is held.
 */
bool named_stream_overdue(struct named_stream *named);

/* Whether the handle holds the file of `other`, or its name leads there now, as by a link. */
bool named_stream_leads_to(const struct named_stream *named, const struct stream *other);
/* Whether two open streams are one file, whatever their names. */
bool stream_same_file(const struct stream *a, const struct stream *b);

#endif
