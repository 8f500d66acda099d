/* The shapes that a measurement puts on the mirrors. */
#ifndef TOOLS_MEASURE_PATTERNS_H
#define TOOLS_MEASURE_PATTERNS_H

#include "lib/io/array.h"

enum basis { BASIS_HADAMARD, BASIS_ZONAL, BASIS_MODAL };

/* How one mirror is to be poked. */
struct mirror_part {
    const char *name; /* for messages */
    struct shape shape;
    const char *mask;  /* the location of an array, or NULL */
    const char *modes; /* the same, for BASIS_MODAL alone */
    size_t first_mode; /* their place among all the modes, or MODES_FOLLOW */
    double stroke;     /* of its pokes, relative to the measurement's amplitude */
};

/* As `first_mode`: this mirror's modes come after those of the mirror before it. */
#define MODES_FOLLOW SIZE_MAX

/* A pattern has the actuators of each mirror in turn. */
struct patterns {
    enum basis basis;
    size_t count;     /* how many patterns are played */
    size_t slices;    /* in the decoded response: one per mode, or per pixel of the mirrors */
    size_t actuators; /* pixels of the mirrors */
    size_t *used;     /* the actuators that the masks let move, in order */
    size_t used_count;
    float *strokes;     /* of each actuator */
    struct array modes; /* [actuators, count] */
};

/* Free the patterns after a failure too. */
int patterns_create(struct patterns *patterns, enum basis basis, const struct mirror_part *mirrors,
                    size_t count, struct error *err);
void patterns_free(struct patterns *patterns);

void patterns_fill(const struct patterns *patterns, size_t index, float *pattern);
/* ±1 at random on the actuators in use: a shape that any sensor sees. */
void patterns_fill_rough(const struct patterns *patterns, float *pattern);

/*
 * Turns a frame for each pattern into a frame for each slice, in place. `frames` has room for
 * whichever is more, and is zero after the patterns' frames.
 */
void patterns_decode(const struct patterns *patterns, float *frames, size_t pixels);
/* The stroke with which a decoded slice was poked, by which it has yet to be divided. */
float patterns_stroke(const struct patterns *patterns, size_t slice);
/* The noise's sum of squares in all the decoded slices, over that in one pattern's frame. */
double patterns_noise_gain(const struct patterns *patterns);

#endif
