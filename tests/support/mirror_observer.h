/*
 * Plays a mirror's driver, and judges every write that the mirror gets. Its stream has milk's
 * history buffer, so no write is lost between two looks. It shares no code with the gate.
 */
#ifndef TESTS_SUPPORT_MIRROR_OBSERVER_H
#define TESTS_SUPPORT_MIRROR_OBSERVER_H

#include "tests/support/daemon.h"

enum { OBSERVED_MAX = 32 };

struct mirror_limits {
    double min[OBSERVED_MAX], max[OBSERVED_MAX];
    double step, difference; /* INFINITY for none */
};

enum permission {
    MAY_NOT_WRITE,
    MAY_APPROACH, /* each write ends no further from `aim` than the last */
    MAY_DRIVE,    /* but not from a frame that was marked as bad */
};

struct write_counts {
    uint64_t all, from_frames;
    uint64_t at_range, at_step, at_difference; /* writes that one of the limits held back */
};

struct mirror_observer {
    /* The test sets these. Call observer_look first, or earlier writes are judged by new values. */
    const char *name;
    struct shape shape;
    bool dead[OBSERVED_MAX]; /* places that do not count for the difference */
    struct mirror_limits limits;
    const struct mirror_limits *coming; /* also accepted while a change is under way, or NULL */
    enum permission permission;
    bool zero_on_fault; /* a write from a bad frame switches to MAY_APPROACH */
    float aim[OBSERVED_MAX];

    struct port port;
    uint64_t seen; /* cnt0 */
    float held[OBSERVED_MAX];
    struct write_counts counts;
};

/*
 * The atime for a camera's frame. Its last bit marks a bad frame, and the mirror's write inherits
 * the atime, so the observer can tell which kind of frame caused a write.
 */
struct timespec observer_atime(bool bad);

/* Makes a stream of zeros under the name `stream`, and observes that from now on. */
void observer_create(struct mirror_observer *observer, const char *stream);
/* Writes the mirror as another program would. Nothing else may be writing it. */
void observer_write(struct mirror_observer *observer, const float *values);
/* Judges the writes since the last look. Returns what is wrong with the first bad one, or NULL. */
const char *observer_look(struct mirror_observer *observer);
/* The largest distance of an actuator from `aim`. */
double observer_distance(const struct mirror_observer *observer);

#endif
