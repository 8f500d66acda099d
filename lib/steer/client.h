/* Sends a request to a running loop. Any thread but a real-time one. */
#ifndef LIB_STEER_CLIENT_H
#define LIB_STEER_CLIENT_H

#include "lib/steer/message.h"

/*
 * Waits up to `seconds` for the request to take effect, and returns the daemon's text, which the
 * caller frees. A refusal comes back in `err`. `directory` may be NULL, for where milk looks.
 * Paths are relative to the working directory, unless the request has a directory.
 */
char *steer_send(const char *directory, const char *name, const struct steer_request *request,
                 double seconds, struct error *err);

/*
 * Changes all of these in one generation, or none of them, and logs the daemon's warnings. Paths
 * are relative to the working directory.
 */
int steer_set(const char *directory, const char *name, const struct steer_setting settings[],
              size_t count, double seconds, struct error *err);

/* The reply to a change begins with its warnings. Logs them, and returns the rest of the text. */
const char *steer_log_warnings(const char *text);

#endif
