/* Whether a closed loop can take another control matrix. For control threads. */
#ifndef LIB_PIPELINE_MATRIX_CHANGE_H
#define LIB_PIPELINE_MATRIX_CHANGE_H

#include "lib/pipeline/generation.h"

/*
 * Fails if the matrix of `next` is new, and is zero or would reverse the feedback of a mode in use.
 * `culprit` is then that matrix among the arrays of `next`, and otherwise NULL.
 */
int matrix_change_vet(const struct generation *now, const struct generation *next,
                      const struct named_array **culprit, struct error *err);

#endif
