/*
 * Learns when a steady camera's frames come and how late this host wakes, and says when to stop
 * sleeping and spin for the next frame. Every time is passed in, so that tests can simulate a host.
 * Safe on real-time threads.
 */
#ifndef SHM_CADENCE_H
#define SHM_CADENCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CADENCE_HISTORY = 32 };

/* Sleep until `start_ns`, then spin until `end_ns`. Both are 0 if there is to be no spinning. */
struct spin_window {
    int64_t start_ns, end_ns;
    int64_t late_ns; /* how much a sleep may overrun on this host */
};

/* The newest values of a series. */
struct recent {
    int64_t values[CADENCE_HISTORY];
    uint64_t count;
};

struct cadence {
    size_t slices; /* of a frame; 0 for whole frames */
    struct recent arrivals, lateness;
    bool planned; /* `window` is for the next frame */
    struct spin_window window;
    int64_t spun_ns;  /* when the spinning in that window began, or 0 */
    unsigned waste;   /* rises when a spin ends with no frame, and falls when a spin catches one */
    unsigned pause;   /* frames to go without spinning */
    unsigned penalty; /* the length of the last pause */
};

/* A cadence starts as all zero, but for `slices`. */

/* Notes that a whole frame, or the last slice of a frame, was seen. */
void cadence_note_frame(struct cadence *cadence, int64_t seen_ns);

/* Notes that a sleep which was to end at a window's start ended `late_ns` later. */
void cadence_note_lateness(struct cadence *cadence, int64_t late_ns);

/*
 * The window for the next frame. The caller spins if `now_ns` lies in the window. `slept_ns` is
 * when the thread last woke from a sleep. The thread is made to sleep once in every frame, so that
 * it can never hold a core for good.
 */
struct spin_window cadence_window(struct cadence *cadence, int64_t now_ns, int64_t slept_ns);

/*
 * When the next sleep should end. The time before a window is slept in short pieces, because a long
 * sleep lets the core's caches go cold. `now_ns` must be before the window's start.
 */
int64_t cadence_sleep_end(struct spin_window window, int64_t now_ns);

#endif
