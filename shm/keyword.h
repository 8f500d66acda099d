/*
 * A stream's keywords. The format has no lock for them, and changing a keyword neither raises cnt0
 * nor wakes a reader.
 */
#ifndef SHM_KEYWORD_H
#define SHM_KEYWORD_H

#include "shm/stream.h"

enum keyword_type { KEYWORD_INTEGER = 'L', KEYWORD_REAL = 'D', KEYWORD_TEXT = 'S' };

struct keyword {
    char name[17];
    enum keyword_type type;
    union {
        int64_t integer;
        double real;
        char text[17];
    };
    char comment[81];
};

/* False for an unused slot or one past the end. Used slots are contiguous from 0. */
bool keyword_at(const struct stream *stream, size_t slot, struct keyword *keyword);
bool keyword_find(const struct stream *stream, const char *name, struct keyword *keyword);
/* Replaces the keyword of that name, or takes the first unused slot. */
int keyword_set(struct stream *stream, const struct keyword *keyword, struct error *err);

#endif
