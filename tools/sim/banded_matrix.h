/* A matrix in bands of rows, so that a team can multiply by it. The bands change no bit. */
#ifndef TOOLS_SIM_BANDED_MATRIX_H
#define TOOLS_SIM_BANDED_MATRIX_H

#include "kernels/matrix.h"
#include "lib/util/team.h"

struct banded_matrix;

/* Packs a copy of `view`. NULL when memory is short. */
struct banded_matrix *banded_matrix_pack(const struct matrix_view *view);
/* Takes NULL. */
void banded_matrix_free(struct banded_matrix *matrix);
void banded_matrix_multiply(struct banded_matrix *matrix, struct team *team, const float *x,
                            float *y);

#endif
