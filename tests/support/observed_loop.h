/*
 * The real daemon, "ao", in a loop that is really closed, with an observer on its mirror. The
 * camera has a bias and read noise, and is normalised. It sees the disturbance plus what the mirror
 * holds. The mirror is a 5×5 image with dead corners, and its modes are not orthogonal.
 *
 * Frames go in lock step, also while a request is under way. Any bad write fails the test.
 */
#ifndef TESTS_SUPPORT_OBSERVED_LOOP_H
#define TESTS_SUPPORT_OBSERVED_LOOP_H

#include <pthread.h>

#include "lib/util/random.h"
#include "tests/support/mirror_observer.h"

enum { OBSERVED_MODES = 20, OBSERVED_ACTUATORS = 25, OBSERVED_PIXELS = 120 };

enum frame_kind {
    FRAME_NONE, /* the camera is silent */
    FRAME_GOOD,
    FRAME_DARK,
    FRAME_NAN,
    FRAME_WILD,   /* one pixel has ten thousand times its light */
    FRAME_FROZEN, /* the last frame again */
};

struct observed_loop {
    struct daemon daemon;
    struct port camera, modes;
    struct mirror_observer mirror;
    /* More mirrors, which the camera does not see. They get the same permission as `mirror`. */
    struct mirror_observer *others;
    size_t other_count;
    struct random noise;
    float disturbance[OBSERVED_MODES];
    float slip; /* the share of each actuator's motion that the camera sees at the next one */
    float pixels[OBSERVED_PIXELS];
    const char *doing; /* for the message of a failure */
};

/* Writes the arrays, and makes the streams. The mirror's is "dm", a link to "dm_a". */
void observed_loop_create(struct observed_loop *loop, uint64_t seed);
/* Settings with these keys added. The gain is 0.4, the range is ±1, and no timeout matters. */
const char *observed_settings(const char *reconstruct, const char *project, const char *groups);
/* The same with the mirror as mirrors.dm, after the groups in `others`. */
const char *observed_settings_among(const char *others, const char *reconstruct,
                                    const char *project, const char *groups);
/* The limits that those settings give the mirror, in the observer's form. */
struct mirror_limits observed_limits(void);
void observed_loop_start(struct observed_loop *loop, const char *settings);
/* Creates, starts and closes the loop. Before closing, sets each KEY, VALUE of `changes`, up to
 * NULL. */
void observed_loop_close_with(struct observed_loop *loop, const char *const *changes);
#define observed_loop_closed(loop, ...) \
    observed_loop_close_with(loop, (const char *[]){__VA_ARGS__, NULL})
/* Points "dm" at that stream. */
void observed_loop_link(const char *stream);

/* Fails the test, with what was being done and the end of the log. */
_Noreturn void observed_loop_fail(const struct observed_loop *loop, const char *what);
/* Judges the writes so far. */
void observed_loop_look(struct observed_loop *loop);
/* Judges the writes so far by the old permission, and then gives the new permission. */
void observed_loop_permit(struct observed_loop *loop, enum permission permission);

/*
 * Sends frames, and waits for the modes of each. The daemon may reject a dark or NaN frame without
 * publishing modes, so the wait for those is brief.
 */
void observed_loop_play(struct observed_loop *loop, enum frame_kind kind, size_t frames);
/* Sends frames until there is an answer, for a camera that the daemon has yet to find. */
void observed_loop_await_camera(struct observed_loop *loop);
/* Gives every mode that disturbance. */
void observed_loop_disturb(struct observed_loop *loop, float size);
/* The rms over the modes of disturbance + mirror. */
double observed_residual(const struct observed_loop *loop);

/* Plays such frames until the loop is open, and expects that reason. Then nothing may be written.
 */
void observed_loop_await_opening(struct observed_loop *loop, enum frame_kind kind,
                                 const char *reason);

struct pending_request {
    struct steer_request request;
    double seconds;
    pthread_t thread;
    atomic_bool answered;
    struct error refusal; /* its kind is ERROR_NONE if there was none */
};

/* Sends `pending->request` from a thread of its own. */
void request_begin(struct pending_request *pending);
/* Plays frames until the request is answered. Returns the refusal, or NULL. */
const char *request_finish(struct pending_request *pending, struct observed_loop *loop,
                           enum frame_kind meanwhile);
/* Begins a request and finishes it. */
const char *observed_loop_ask(struct observed_loop *loop, enum frame_kind meanwhile,
                              enum steer_verb verb, const char *key, const char *value);

#endif
