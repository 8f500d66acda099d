/* Random frames and matrices, and the float64 product of every pair, to judge outputs by. */
#ifndef TESTS_SUPPORT_TEST_VECTORS_H
#define TESTS_SUPPORT_TEST_VECTORS_H

#include "lib/io/array.h"

enum { TEST_VECTORS_FRAMES = 7, TEST_VECTORS_MATRICES = 3 };

/* The vectors never change, so any thread may use them. */
struct test_vectors {
    size_t inputs, outputs;
    struct shape frame;  /* [inputs, 1]; or [inputs, 2] for a row of windows of 2 by 2 pixels */
    struct array frames; /* [pixels, TEST_VECTORS_FRAMES] */
    struct array matrices[TEST_VECTORS_MATRICES]; /* [inputs, outputs] */
    struct array products; /* [outputs, TEST_VECTORS_FRAMES, TEST_VECTORS_MATRICES] */
};

enum finding {
    FINDING_RIGHT,
    FINDING_MIXED, /* each row is right for some frame and matrix, but not all for the same */
    FINDING_WRONG, /* such as from a torn frame or a half-written matrix */
    FINDING_NONFINITE,
    FINDINGS
};

/* With `windows`, the inputs are their slopes. Call test_vectors_free after a failure too. */
int test_vectors_create(struct test_vectors *vectors, size_t inputs, size_t outputs, bool windows,
                        struct error *err);
void test_vectors_free(struct test_vectors *vectors);

/* The frame that a camera is to publish as its update number `count`. */
const float *test_vectors_frame(const struct test_vectors *vectors, uint64_t count);

/*
 * Judges the output made from that frame. If it is right, `matrix` gets the matrix's number.
 */
enum finding test_vectors_judge(const struct test_vectors *vectors, uint64_t count,
                                const float *output, size_t *matrix);

#endif
