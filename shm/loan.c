#include "shm/loan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "shm/keyword.h"
#include "shm/writer.h"

/* The stream's cnt0 once the write that the borrower announced last is done. */
#define LAST_COUNT "LASTCNT0"

struct loan {
    const struct stream *stream;
    struct stream *copy;
};

/* The name comes from the inode, because links may give the stream several names. */
static struct stream_name copy_name(const struct stream *stream)
{
    struct stream_name name;
    snprintf(name.text, sizeof name.text, "aortc_unpoked_%" PRIu64, stream_info(stream)->inode);
    return name;
}

static int copy_values(struct stream *to, const struct stream *from, struct error *err)
{
    struct writer *writer = writer_open(to, err);
    if (!writer)
        return -1;
    writer_write(writer, stream_pixels(from), NULL);
    writer_close(writer);
    return 0;
}

struct loan *loan_begin(const struct stream *stream, struct error *err)
{
    struct loan *loan = malloc(sizeof *loan);
    if (!loan) {
        (void)fail_memory(err);
        return NULL;
    }
    const struct stream_format *lent = &stream_info(stream)->format;
    struct stream_format format = {lent->type, lent->shape, .keywords = 1};
    /* The daemon that reads the copy may run as another user. */
    struct stream_options options = {.permissions = 0644};
    *loan = (struct loan){stream, stream_create(&options, copy_name(stream).text, &format, err)};
    if (loan->copy && copy_values(loan->copy, stream, err) == 0)
        return loan;
    loan_end(loan);
    return NULL;
}

void loan_note_write(struct loan *loan)
{
    if (!loan)
        return;
    int64_t count = (int64_t)stream_count(loan->stream) + 1;
    keyword_set(loan->copy, &(struct keyword){LAST_COUNT, KEYWORD_INTEGER, .integer = count}, NULL);
}

void loan_end(struct loan *loan)
{
    if (!loan)
        return;
    stream_remove(NULL, copy_name(loan->stream).text, NULL);
    stream_close(loan->copy);
    free(loan);
}

/* The borrower may have died during the write that it announced. */
static bool holds_a_poke(const struct stream *stream, const struct stream *copy)
{
    const struct stream_info *lent = stream_info(stream), *kept = stream_info(copy);
    struct keyword last;
    return lent->format.type == kept->format.type && lent->bytes == kept->bytes &&
           keyword_find(copy, LAST_COUNT, &last) &&
           (uint64_t)last.integer - stream_count(stream) <= 1;
}

static int put_back(const char *directory, const char *name, const struct stream *copy,
                    struct error *err)
{
    struct stream *stream = stream_open(directory, name, err);
    int result = stream ? stream_lock(stream, STREAM_LOCK_DRIVER, err) : -1;
    if (result == 0 && holds_a_poke(stream, copy))
        result = copy_values(stream, copy, err) < 0 ? -1 : 1;
    if (result >= 0)
        stream_remove(directory, stream_info(copy)->name, NULL);
    stream_close(stream);
    return result;
}

int loan_reclaim(const char *directory, const char *name, struct error *err)
{
    struct stream *stream = stream_open_readonly(directory, name, NULL), *copy = NULL;
    if (stream && !stream_locked(stream, STREAM_LOCK_DRIVER))
        copy = stream_open_readonly(directory, copy_name(stream).text, NULL);
    int result = copy ? put_back(directory, name, copy, err) : 0;
    stream_close(copy);
    stream_close(stream);
    return result;
}
