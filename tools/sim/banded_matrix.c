#include "tools/sim/banded_matrix.h"

#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cpu/multiply.h"

enum { BAND_ROWS = 128 };

struct banded_matrix {
    const float *x; /* of the product under way */
    float *y;
    size_t count;
    struct cpu_matrix *bands[];
};

struct banded_matrix *banded_matrix_pack(const struct matrix_view *view)
{
    size_t count = divide_up(view->rows, BAND_ROWS);
    struct banded_matrix *matrix = calloc(1, sizeof *matrix + count * sizeof(struct cpu_matrix *));
    for (; matrix && matrix->count < count; matrix->count++) {
        size_t first = matrix->count * BAND_ROWS;
        struct matrix_view band = matrix_rows(view, first, min_size(BAND_ROWS, view->rows - first));
        matrix->bands[matrix->count] = cpu_matrix_pack(&band, PRECISION_FLOAT32);
        if (!matrix->bands[matrix->count]) {
            banded_matrix_free(matrix);
            return NULL;
        }
    }
    return matrix;
}

void banded_matrix_free(struct banded_matrix *matrix)
{
    for (size_t i = 0; matrix && i < matrix->count; i++)
        cpu_matrix_free(matrix->bands[i]);
    free(matrix);
}

static void multiply_band(void *context, size_t band, size_t member)
{
    (void)member;
    const struct banded_matrix *matrix = context;
    cpu_matrix_multiply(matrix->bands[band], matrix->x, matrix->y + band * BAND_ROWS);
}

void banded_matrix_multiply(struct banded_matrix *matrix, struct team *team, const float *x,
                            float *y)
{
    matrix->x = x;
    matrix->y = y;
    team_run(team, matrix->count, multiply_band, matrix);
}
