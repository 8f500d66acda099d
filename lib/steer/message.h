/* What passes over the control socket: one request and one reply for each connection. */
#ifndef LIB_STEER_MESSAGE_H
#define LIB_STEER_MESSAGE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

enum { STEER_REQUEST_MAX = 1 << 20, STEER_REPLY_MAX = 64 << 20, STEER_SETTINGS_MAX = 256 };

#define STEER_BLEND "blend"

enum steer_verb {
    STEER_OPEN,
    STEER_CLOSE,
    STEER_ZERO,
    STEER_SET,
    STEER_LOAD,
    STEER_GET,
    STEER_RELOAD,
    STEER_RESOLVED,
    STEER_SNAPSHOT,
    STEER_ARRAY,
    STEER_RING /* makes the ring of frames, unless the loop has it */
};

/* The value is written as for settings_set. */
struct steer_setting {
    const char *key, *value;
};

/* Text that the verb does not take is NULL. */
struct steer_request {
    enum steer_verb verb;
    /* set, array; for get, NULL means all; for close, NULL or STEER_BLEND; for load, the file */
    const char *key;
    const char *value;     /* set; for array, "values" or NULL */
    const char *directory; /* set: what paths in the values are relative to, or NULL */
    size_t more_count;     /* set: the settings after the first */
    struct steer_setting more[STEER_SETTINGS_MAX - 1];
};

/* Makes a `set` of these, in this order. The request points to their text. */
int steer_request_set(struct steer_request *request, const struct steer_setting settings[],
                      size_t count, struct error *err);
/* Whether the verb builds a new generation. */
bool steer_verb_changes(enum steer_verb verb);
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
