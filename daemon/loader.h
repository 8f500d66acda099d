/*
 * Builds a generation and hands it to the loop on a thread of its own, so that the daemon still
 * answers `open` and follows the camera while a large matrix loads. One change runs at a time, and
 * meanwhile only that thread may look at the pipeline's generation.
 */
#ifndef DAEMON_LOADER_H
#define DAEMON_LOADER_H

#include <pthread.h>
#include <stdio.h>

#include "lib/loop/loop.h"
#include "lib/steer/message.h"

enum change_cause {
    CHANGE_NONE,
    CHANGE_SET,
    CHANGE_RELOAD, /* or `load` */
    CHANGE_STREAM,
    CHANGE_PLAN /* a device is lost, or a worker is back */
};

struct change {
    /* Set by the caller. */
    enum change_cause cause;
    struct steer_request request; /* of a `set` or a `load` */
    char *request_text;           /* which that points into */
    const char *path;             /* of the settings file */
    struct loop *loop;
    struct pipeline *pipeline;
    struct shape frames[SENSORS_MAX];
    double periods[SENSORS_MAX]; /* from monitor_periods */
    uint64_t number;
    struct array_set reread;  /* to read again; the loader adds those that the request implies */
    struct array_set retried; /* more of them, which are left out if they spoil the change */
    bool if_different;        /* hand over nothing if the arrays turn out to be those in use */
    bool routine;             /* a tuner's update, which is not logged */
    int sender;               /* from steer_sender_watch */
    FILE *reply;              /* receives the change's warnings; may be NULL */
    int done_descriptor;      /* an eventfd, written when it ends */

    /* The outcome. On success `retried` holds those that were taken. */
    struct settings *settings;       /* for the caller to free; may be NULL */
    struct sampled_streams *sampled; /* those that the loop has now, if it took a generation */
    struct array_set needs_open_loop;
    struct error failure;
    bool needless;

    pthread_t thread;
};

int loader_start(struct change *change, struct error *err);
/* Waits for the end. 0 if the change is in effect; else see `failure`. */
int loader_finish(struct change *change);

#endif
