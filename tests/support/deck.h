/* Random frames and matrices, and the float64 product of every pair, to judge outputs by. */
#ifndef TESTS_SUPPORT_DECK_H
#define TESTS_SUPPORT_DECK_H

#include "lib/array/array.h"

enum { DECK_FRAMES = 7, DECK_MATRICES = 3 };

/* It never changes, so any thread may use it. */
struct deck {
    size_t inputs, outputs;
    struct array frames;                  /* [inputs, DECK_FRAMES] */
    struct array matrices[DECK_MATRICES]; /* [inputs, outputs] */
    struct array products;                /* [outputs, DECK_FRAMES, DECK_MATRICES] */
};

enum finding {
    FINDING_RIGHT,
    FINDING_MIXED, /* every row is some product's, but not the same one's */
    FINDING_WRONG, /* such as from a torn frame or a half-written matrix */
    FINDING_NONFINITE,
    FINDINGS
};

/* Free it after a failure too. */
int deck_create(struct deck *deck, size_t inputs, size_t outputs, struct error *err);
void deck_free(struct deck *deck);

/* The frame that a camera is to publish as its update number `count`. */
const float *deck_frame(const struct deck *deck, uint64_t count);

/*
 * Judges the output made from that frame. If it is right, `matrix` becomes the one that was used.
 */
enum finding deck_judge(const struct deck *deck, uint64_t count, const float *output,
                        size_t *matrix);

#endif
