/* What passes over the control socket: one request and one reply for each connection. */
#ifndef LIB_STEER_MESSAGE_H
#define LIB_STEER_MESSAGE_H

#include <stddef.h>

#include "base/error.h"

enum { STEER_REQUEST_MAX = 1 << 20, STEER_REPLY_MAX = 64 << 20 };

#define STEER_BLEND "blend"

enum steer_verb {
    STEER_OPEN,
    STEER_CLOSE,
    STEER_ZERO,
    STEER_SET,
    STEER_GET,
    STEER_RELOAD,
    STEER_ARRAY
};

/* Text that the verb does not take is NULL. */
struct steer_request {
    enum steer_verb verb;
    const char *key;       /* set, array; for get, NULL means all; for close, NULL or STEER_BLEND */
    const char *value;     /* set; for array, "values" or NULL */
    const char *directory; /* set: what a path in `value` is relative to, or NULL */
};

const char *steer_verb_name(enum steer_verb verb);

/* The request as one line, with its newline. The caller frees it. */
char *steer_request_format(const struct steer_request *request, struct error *err);
/* Reads a line, whose newline is at line[length], in place: `request` points into it. */
int steer_request_parse(char *line, size_t length, struct steer_request *request,
                        struct error *err);

/*
 * Formats a reply: ERROR_NONE with the text to print, or a failure's kind and text. The caller
 * frees the result.
 */
char *steer_reply_format(enum error_kind kind, const char *text, struct error *err);
/*
 * `reply` is all that the daemon sent, followed by a NUL. Returns the text within it, or NULL with
 * the daemon's refusal in `err`.
 */
const char *steer_reply_parse(const char *reply, size_t length, struct error *err);

#endif
