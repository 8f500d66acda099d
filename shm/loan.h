/*
 * A measurement borrows a stream for its pokes, and may be killed before it puts the stream back.
 * So it leaves a copy of the stream's values beside the stream, from which another process can put
 * them back. Not for real-time threads.
 */
#ifndef SHM_LOAN_H
#define SHM_LOAN_H

#include "shm/stream.h"

struct loan;

/*
 * Copies what `stream`, in the default directory, holds now. The caller has its STREAM_LOCK_DRIVER,
 * and keeps the stream open until loan_end.
 */
struct loan *loan_begin(const struct stream *stream, struct error *err);
/* Call this before each write, so that the borrower's writes can be told from others'. */
void loan_note_write(struct loan *loan);
/* Removes the copy. These two take NULL. */
void loan_end(struct loan *loan);

/*
 * Puts the stream back if its borrower has died and nobody has written the stream since. Returns 1
 * if it did, 0 if there was no need, or -1.
 */
int loan_reclaim(const char *directory, const char *name, struct error *err);

#endif
