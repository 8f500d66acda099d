/*
 * The gate, which every write to a mirror passes. It knows what the mirror holds, and keeps each
 * write within the actuators' range, the step and the difference between neighbours. If the mirror
 * is outside the range or the difference, the step wins, and it comes back over several writes.
 *
 * Create and free it on a control thread. The rest is real-time safe. Vectors are padded.
 */
#ifndef LIB_MIRROR_GATE_H
#define LIB_MIRROR_GATE_H

#include <stdbool.h>

#include "base/error.h"
#include "shm/shape.h"

struct gate_limits {
    struct shape shape;
    const float *min, *max;         /* for each actuator */
    float max_step, max_difference; /* INFINITY for none */
    const bool *moved;              /* the places that count for max_difference */
    /* A mask of `shape` that is not 0 where an actuator is, or NULL if every place has one. */
    const float *places;
};

struct gate;

/* A limit as a float, rounded down so that the limit is not exceeded by its own rounding. */
float gate_rounded_limit(double limit);

/* Keeps no pointer into `limits`. `name` begins the keys in a message. The mirror holds zeros. */
struct gate *gate_create(const struct gate_limits *limits, const char *name, struct error *err);
void gate_free(struct gate *gate);
bool gate_same_range(const struct gate *a, const struct gate *b);
/* `value` brought within the actuator's range. */
double gate_clip(const struct gate *gate, size_t actuator, double value);
/* Whether the actuator's range is a single value. */
bool gate_pins(const struct gate *gate, size_t actuator);
/* The width of the widest range. */
double gate_stroke(const struct gate *gate);

const float *gate_held(const struct gate *gate);
/* `values` need no padding. Where one is not finite, the gate's last knowledge stands. */
void gate_set_held(struct gate *gate, const float *values);

/* What may be written in place of sum + offset, or NULL if that is not finite. */
const float *gate_draft(struct gate *gate, const float *sum, const float *offset);
/*
 * The same without the step. It is not to be committed. If sum + offset is too rough, repeated
 * drafts with a step may come to rest at another allowed shape, because they clip to the step
 * before they smooth. A ramp therefore aims at this shape, which the drafts do reach.
 */
const float *gate_destination(struct gate *gate, const float *sum, const float *offset);
/* What was wanted in place of the draft, or NULL if the draft is just that. */
const float *gate_cut_from(const struct gate *gate);

struct gate_cuts {
    const float *wanted;   /* NULL if the write was just what was wanted */
    size_t clipped;        /* cut by the range or the difference; the step only delays */
    size_t clipped_in_use; /* those of them that `in_use` marks */
};

/* The draft has been written, and stays where it is as what is held. `in_use` may be NULL. */
struct gate_cuts gate_commit(struct gate *gate, const bool *in_use);

#endif
