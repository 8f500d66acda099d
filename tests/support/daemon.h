/*
 * The real daemon in a scratch_test, with the test as its camera:
 *
 *     struct port camera = port_create("wfs", ELEMENT_F32, shape_2d(4, 3));
 *     save_floats("w.fits", shape_2d(12, 5), matrix);
 *     struct daemon daemon = daemon_start("ao", "input = {stream = \"wfs\";}; ...");
 *     struct port modes = port_open("modes");
 *     const float *y = exchange(&camera, frame, &modes);
 *     await_status(daemon, status.frames == 1);
 *     daemon_stop(daemon);
 *
 * Every wait fails the test after PATIENCE_S, and what a failed test leaves open is closed with it.
 */
#ifndef TESTS_SUPPORT_DAEMON_H
#define TESTS_SUPPORT_DAEMON_H

#include "lib/status/status.h"
#include "lib/steer/message.h"
#include "shm/writer.h"
#include "tests/support/process.h"
#include "tests/support/wait.h"

struct daemon {
    const char *name; /* its settings are in NAME.cfg */
    struct process process;
};

/*
 * Writes NAME.cfg and returns once the daemon is ready. If the camera's stream exists already, the
 * daemon has attached to it by then.
 */
struct daemon daemon_start(const char *name, const char *settings);
/* The same with another program, which is given `option` (unless NULL) and then the file. */
struct daemon daemon_start_as(const char *program, const char *option, const char *name,
                              const char *settings);
/* Runs the daemon on that settings file, for a test program that stands in for aortcd. */
int daemon_main(const char *path);
/* Expects the daemon to refuse the settings with that exit status, and returns its message. */
const char *daemon_refuses(const char *name, const char *settings, int status);
/* Sends SIGTERM and expects status 0, so that a sanitizer's finding fails the test. */
void daemon_stop(struct daemon daemon);

struct status daemon_status(struct daemon daemon);
const char *daemon_log(struct daemon daemon);
void await_log(struct daemon daemon, const char *text);

/* The condition is on a variable `status`. */
#define await_status(daemon, condition)                                                   \
    do {                                                                                  \
        struct status status;                                                             \
        await_or_show((status = daemon_status(daemon), (condition)), daemon_log(daemon)); \
    } while (0)

/*
 * Returns once the real-time thread has looked at all that the test has written so far. The daemon
 * must have one loop, which does not wait by spinning.
 */
void daemon_await_turns(struct daemon daemon);
/* Lets that thread look before and after a pause, for a test of a timeout or a window. */
void daemon_let_time_pass(struct daemon daemon, int64_t time_ns);

/* Sends a request that must succeed, and returns the reply. `key` and `value` may be NULL. */
const char *daemon_steer(struct daemon daemon, enum steer_verb verb, const char *key,
                         const char *value);
/* Sends a request that must be refused, and returns the reason. */
const char *daemon_refusal(struct daemon daemon, enum steer_verb verb, const char *key,
                           const char *value);
#define daemon_do(daemon, verb) daemon_steer(daemon, verb, NULL, NULL)
#define daemon_set(daemon, key, value) daemon_steer(daemon, STEER_SET, key, value)

/* A stream that the test writes or reads. */
struct port {
    struct stream *stream;
    struct writer *writer;
};

/* Creates the stream, in place of any that has the name. */
struct port port_create(const char *name, enum element_type type, struct shape shape);
struct port port_open(const char *name);
/* A port may also be left open: it is then closed when the program ends. */
void port_close(struct port *port);
/* Writes one frame of the stream's own type, and returns its cnt0. */
uint64_t port_write(struct port *port, const void *pixels);
uint64_t port_count(const struct port *port);
/* Waits for a whole update with at least that cnt0. The next update overwrites the values. */
const float *port_await(const struct port *port, uint64_t count);

/* Writes a frame, and waits until `output` has what was made from it. */
const float *exchange(struct port *camera, const void *pixels, const struct port *output);
/* Writes a frame that may give no output, and waits until the status has counted it. */
void feed(struct daemon daemon, struct port *camera, const void *pixels);

/* Saves to a FITS file or "stream:NAME". */
void save_floats(const char *location, struct shape shape, const float *values);

#endif
