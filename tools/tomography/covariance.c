#include "tools/tomography/covariance.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/util/team.h"
#include "tools/basis/structure.h"

/* µm of wavefront for a radian of phase at 500 nm. */
static const double MICRONS_PER_RADIAN = 0.5 / (2 * M_PI);

static double exact(double squared, double outer_scale)
{
    return -MICRONS_PER_RADIAN * MICRONS_PER_RADIAN *
           structure_function(sqrt(squared), outer_scale) / 2;
}

double *covariance_table(double outer_scale)
{
    double *table = buffer_alloc((size_t)PIECES * PIECE_TERMS, sizeof *table);
    double at_start = exact(ldexp(1, LEAST_OCTAVE), outer_scale);
    for (int piece = 0; table && piece < PIECES; piece++) {
        double width = ldexp(1, LEAST_OCTAVE + (piece >> PIECE_BITS) - PIECE_BITS), h = width / 3;
        double start = width * ((1 << PIECE_BITS) + piece % (1 << PIECE_BITS)), f[4] = {at_start};
        for (int i = 1; i < 4; i++)
            f[i] = exact(start + i * h, outer_scale);
        /* Newton's forward differences, multiplied out. */
        double first = f[1] - f[0], second = f[2] - 2 * f[1] + f[0];
        double third = f[3] - 3 * f[2] + 3 * f[1] - f[0], *terms = table + piece * PIECE_TERMS;
        terms[0] = f[0];
        terms[1] = (first - second / 2 + third / 3) / h;
        terms[2] = (second - third) / (2 * h * h);
        terms[3] = third / (6 * h * h * h);
        at_start = f[3];
    }
    return table;
}

/* A task is one column of the result. */

struct filling {
    struct block to;
    const struct layer_model *layers;
    struct crossings rows, columns;
};

static void fill_column(void *context, size_t j, size_t member)
{
    (void)member;
    const struct filling *job = context;
    double *restrict column = (double *)job->to.data + j * job->to.stride;
    size_t count = job->rows.count;
    memset(column, 0, count * sizeof *column);
    for (size_t layer = 0; layer < job->layers->count; layer++) {
        const double *xs = job->rows.xy + 2 * layer * count, *ys = xs + count;
        const double *own = job->columns.xy + 2 * layer * job->columns.count + j;
        const double *table = job->layers->table;
        double x = own[0], y = own[job->columns.count], strength = job->layers->strengths[layer];
        for (size_t i = 0; strength > 0 && i < count; i++)
            column[i] += strength * covariance_at(table, xs[i] - x, ys[i] - y);
    }
}

static int fill(void *context, struct block to, const struct layer_model *layers,
                struct crossings rows, struct crossings columns, struct error *err)
{
    (void)err;
    team_run(*(struct team **)context, to.columns, fill_column,
             &(struct filling){to, layers, rows, columns});
    return 0;
}

struct combination {
    struct block to, from;
    const struct stencil *stencil;
    bool across, add;
};

static void combine_column(void *context, size_t j, size_t member)
{
    (void)member;
    const struct combination *job = context;
    const struct stencil *stencil = job->stencil;
    const double *from = job->from.data;
    double *restrict column = (double *)job->to.data + j * job->to.stride;
    size_t rows = job->to.rows;
    if (!job->add)
        memset(column, 0, rows * sizeof *column);
    for (size_t k = 0; !job->across && k < rows; k++)
        column[k] += stencil_sum(stencil, k, from + j * job->from.stride, 1);
    if (!job->across)
        return;
    /* Term by term, so that memory is read in order. */
    for (uint32_t t = stencil->starts[j]; t < stencil->starts[j + 1]; t++) {
        const double *source = from + stencil->places[t] * job->from.stride;
        double weight = stencil->weights[t];
        for (size_t i = 0; i < rows; i++)
            column[i] += weight * source[i];
    }
}

static int combine(void *context, struct block to, struct block from, const struct stencil *stencil,
                   bool across, bool add, struct error *err)
{
    (void)err;
    team_run(*(struct team **)context, to.columns, combine_column,
             &(struct combination){to, from, stencil, across, add});
    return 0;
}

static void *open_team(struct error *err)
{
    struct team **team = malloc(sizeof(struct team *));
    if (team)
        *team = team_create(team_processors() - 1, NULL, 0);
    else
        (void)fail_memory(err);
    return team;
}

static void close_team(void *context)
{
    team_free(*(struct team **)context);
    free(context);
}

const struct covariance_ops cpu_covariance = {open_team, close_team, fill, combine};
