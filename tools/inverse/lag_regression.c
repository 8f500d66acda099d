#include "tools/inverse/lag_regression.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/util/progress.h"
#include "tools/inverse/dense.h"

/* The series is taken in pieces of so many times, which bounds the memory. */
enum { PIECE_TIMES = 2048 };

/* Term 0 of the past is the newest vector, and term a is the difference that ends a − 1 ago. */
enum { LEVELS, DIFFERENCES, TARGETS, GRAM, RIGHT, FACTOR, WEIGHTS, BUFFERS };

struct mode_scale {
    double level, difference; /* 1/rms, or 0 */
    double keep;              /* the best multiple of the newest value */
    double target_squares;
};

struct lag_regression {
    struct lag_setup setup;
    size_t unknowns;
    const float *vectors; /* of the group */
    size_t times;         /* that were gathered */
    struct mode_scale *scales;
    struct linalg_device linalg;
    struct buffer buffers[BUFFERS];
    double *staged;           /* room for a piece */
    double *right, *diagonal; /* the host's copies; the second has room for two */
};

static int set_up(struct lag_regression *self, struct error *err)
{
    size_t modes = self->setup.modes, unknowns = self->unknowns;
    size_t times = PIECE_TIMES + self->setup.order;
    const size_t shapes[BUFFERS][2] = {
        {modes, times},    {modes, times},       {modes, times},   {unknowns, unknowns},
        {unknowns, modes}, {unknowns, unknowns}, {unknowns, modes}};
    if (linalg_device_open(&self->linalg, self->setup.device, false, err) < 0)
        return -1;
    for (size_t i = 0; i < BUFFERS; i++)
        if (linalg_device_reserve(&self->linalg, &self->buffers[i], shapes[i][0], shapes[i][1],
                                  err) < 0)
            return -1;
    self->scales = calloc(modes, sizeof *self->scales);
    self->staged = calloc(modes * times, sizeof(double));
    self->right = calloc(unknowns * modes, sizeof(double));
    self->diagonal = calloc(2 * unknowns, sizeof(double));
    return self->scales && self->staged && self->right && self->diagonal ? 0 : fail_memory(err);
}

struct lag_regression *lag_regression_create(const struct lag_setup *setup, struct error *err)
{
    struct lag_regression *self = calloc(1, sizeof *self);
    if (self)
        *self = (struct lag_regression){*setup, .unknowns = setup->modes * setup->order};
    if ((self ? set_up(self, err) : fail_memory(err)) == 0)
        return self;
    lag_regression_free(self);
    return NULL;
}

void lag_regression_free(struct lag_regression *self)
{
    if (!self)
        return;
    for (size_t i = 0; i < BUFFERS; i++)
        linalg_device_release(&self->linalg, &self->buffers[i]);
    linalg_device_close(&self->linalg);
    free(self->scales);
    free(self->staged);
    free(self->right);
    free(self->diagonal);
    free(self);
}

/* The series. */

static double value_at(const struct lag_regression *self, size_t time, size_t mode)
{
    return self->vectors[time * self->setup.stride + mode];
}

static double future_at(const struct lag_regression *self, size_t time, size_t mode)
{
    size_t stride = self->setup.stride;
    return value_ahead(self->vectors + time * stride + mode, stride, self->setup.horizon);
}

static double step_at(const struct lag_regression *self, size_t time, size_t mode)
{
    return value_at(self, time, mode) - value_at(self, time - 1, mode);
}

static double target_at(const struct lag_regression *self, size_t time, size_t mode)
{
    return future_at(self, time, mode) - self->scales[mode].keep * value_at(self, time, mode);
}

static void find_scales(struct lag_regression *self, const struct time_runs *runs)
{
    size_t modes = self->setup.modes;
    memset(self->scales, 0, modes * sizeof *self->scales);
    for (const struct time_run *run = runs->items; run < runs->items + runs->count; run++) {
        for (size_t time = run->first; time < run->first + run->count; time++) {
            for (size_t i = 0; i < modes; i++) {
                double value = value_at(self, time, i);
                double step = self->setup.order > 1 ? step_at(self, time, i) : 0;
                self->scales[i].level += value * value;
                self->scales[i].difference += step * step;
                self->scales[i].keep += value * future_at(self, time, i);
            }
        }
    }
    for (struct mode_scale *scale = self->scales; scale < self->scales + modes; scale++) {
        double times = (double)runs->times, level = scale->level, difference = scale->difference;
        *scale = (struct mode_scale){.level = level > 0 ? sqrt(times / level) : 0,
                                     .difference = difference > 0 ? sqrt(times / difference) : 0,
                                     .keep = level > 0 ? scale->keep / level : 0};
    }
}

/* Blocks. */

static struct block part_of(struct block block, size_t row, size_t rows, size_t column,
                            size_t columns)
{
    return (struct block){dense_column(block, column) + row, rows, columns, block.stride};
}

static struct block on_host(const double *values, size_t rows, size_t columns)
{
    return (struct block){(double *)values, rows, columns, rows};
}

static int copy(struct lag_regression *self, struct block to, struct block from, struct error *err)
{
    return self->linalg.algebra->copy(self->linalg.context, to, from, err);
}

static int multiply(struct lag_regression *self, struct block product, struct block left,
                    struct block right, unsigned how, bool adds, struct error *err)
{
    return self->linalg.algebra->multiply(self->linalg.context, product, left, right, how, adds,
                                          err);
}

static struct block columns_of(const struct lag_regression *self, size_t buffer, size_t first,
                               size_t count)
{
    return part_of(self->buffers[buffer].block, 0, self->setup.modes, first, count);
}

/* Of the piece that was last loaded. */
static struct block term_of(const struct lag_regression *self, size_t term, size_t times)
{
    return term == 0 ? columns_of(self, LEVELS, 0, times)
                     : columns_of(self, DIFFERENCES, self->setup.order - 1 - term, times);
}

static struct block square_of(const struct lag_regression *self, size_t buffer, size_t row,
                              size_t column)
{
    size_t modes = self->setup.modes;
    return part_of(self->buffers[buffer].block, row * modes, modes, column * modes, modes);
}

/* Pieces. */

/* Start from a zeroed `piece`, and from the first run. */
static bool next_piece(const struct time_runs *runs, size_t *run, struct time_run *piece)
{
    if (piece->count > 0 &&
        piece->first + piece->count == runs->items[*run].first + runs->items[*run].count) {
        ++*run;
        piece->count = 0;
    }
    if (*run == runs->count)
        return false;
    struct time_run whole = runs->items[*run];
    piece->first = piece->count > 0 ? piece->first + piece->count : whole.first;
    piece->count = min_size(PIECE_TIMES, whole.first + whole.count - piece->first);
    return true;
}

static int upload(struct lag_regression *self, size_t buffer, size_t times, struct error *err)
{
    return copy(self, columns_of(self, buffer, 0, times),
                on_host(self->staged, self->setup.modes, times), err);
}

static int load_past(struct lag_regression *self, struct time_run piece, struct error *err)
{
    size_t modes = self->setup.modes, order = self->setup.order;
    for (size_t t = 0; t < piece.count; t++)
        for (size_t i = 0; i < modes; i++)
            self->staged[t * modes + i] =
                self->scales[i].level * value_at(self, piece.first + t, i);
    if (upload(self, LEVELS, piece.count, err) < 0)
        return -1;
    if (order == 1)
        return 0;
    size_t first = piece.first + 2 - order, count = piece.count + order - 2;
    for (size_t t = 0; t < count; t++)
        for (size_t i = 0; i < modes; i++)
            self->staged[t * modes + i] = self->scales[i].difference * step_at(self, first + t, i);
    return upload(self, DIFFERENCES, count, err);
}

static int load_targets(struct lag_regression *self, struct time_run piece, struct error *err)
{
    size_t modes = self->setup.modes;
    for (size_t t = 0; t < piece.count; t++) {
        for (size_t i = 0; i < modes; i++) {
            double target = self->staged[t * modes + i] = target_at(self, piece.first + t, i);
            self->scales[i].target_squares += target * target;
        }
    }
    return upload(self, TARGETS, piece.count, err);
}

/* The normal equations. Only the blocks on and below the diagonal are made. */

static int add_piece(struct lag_regression *self, size_t times, bool adds, struct error *err)
{
    for (size_t row = 0; row < self->setup.order; row++) {
        struct block term = term_of(self, row, times);
        if (multiply(self, square_of(self, RIGHT, row, 0), term,
                     columns_of(self, TARGETS, 0, times), TRANSPOSE_RIGHT, adds, err) < 0)
            return -1;
        for (size_t column = 0; column <= min_size(row, 1); column++)
            if (multiply(self, square_of(self, GRAM, row, column), term,
                         term_of(self, column, times), TRANSPOSE_RIGHT, adds, err) < 0)
                return -1;
    }
    return 0;
}

/*
 * Shifting two differences back by one time gains each run a product at its start, and loses one at
 * its end. `edges` gets a column for each of those, and then the same with the ends negated.
 */
static void find_edges(const struct lag_regression *self, const struct time_runs *runs,
                       struct block edges)
{
    size_t modes = self->setup.modes;
    for (size_t edge = 0; edge < 2 * runs->count; edge++) {
        struct time_run run = runs->items[edge / 2];
        size_t time = edge % 2 ? run.first + run.count - 1 : run.first - 1;
        for (size_t row = 0; row < edges.rows; row++) {
            double value = self->scales[row % modes].difference *
                           step_at(self, time - row / modes, row % modes);
            dense_column(edges, edge)[row] = value;
            dense_column(edges, 2 * runs->count + edge)[row] = edge % 2 ? -value : value;
        }
    }
}

static int shift_columns(struct lag_regression *self, struct block edges, struct error *err)
{
    size_t modes = self->setup.modes, count = edges.columns / 2;
    struct block gram = self->buffers[GRAM].block;
    for (size_t at = 2 * modes; at < self->unknowns; at += modes) {
        size_t rows = self->unknowns - at;
        struct block column = part_of(gram, at, rows, at, modes);
        if (copy(self, column, part_of(gram, at - modes, rows, at - modes, modes), err) < 0 ||
            multiply(self, column, part_of(edges, at - 2 * modes, rows, 0, count),
                     part_of(edges, at - 2 * modes, modes, count, count), TRANSPOSE_RIGHT, true,
                     err) < 0)
            return -1;
    }
    return 0;
}

static int fill_later_columns(struct lag_regression *self, const struct time_runs *runs,
                              struct error *err)
{
    if (self->setup.order <= 2)
        return 0;
    size_t rows = self->unknowns - 2 * self->setup.modes, columns = 4 * runs->count;
    double *values = calloc(rows * columns, sizeof *values);
    if (!values)
        return fail_memory(err);
    find_edges(self, runs, on_host(values, rows, columns));
    struct buffer edges = {0};
    bool done = linalg_device_reserve(&self->linalg, &edges, rows, columns, err) == 0 &&
                copy(self, edges.block, on_host(values, rows, columns), err) == 0 &&
                shift_columns(self, edges.block, err) == 0;
    linalg_device_release(&self->linalg, &edges);
    free(values);
    return done ? 0 : -1;
}

int lag_regression_gather(struct lag_regression *self, size_t first_mode,
                          const struct time_runs *runs, struct error *err)
{
    self->vectors = self->setup.vectors + first_mode;
    self->times = 0;
    find_scales(self, runs);
    struct time_run piece = {0};
    for (size_t run = 0; next_piece(runs, &run, &piece); self->times += piece.count) {
        if (self->setup.modes > 1)
            progress_show("correlating", self->times, runs->times);
        if (load_past(self, piece, err) < 0 || load_targets(self, piece, err) < 0 ||
            add_piece(self, piece.count, self->times > 0, err) < 0)
            return -1;
    }
    if (fill_later_columns(self, runs, err) < 0 ||
        copy(self, on_host(self->diagonal, 1, self->unknowns),
             diagonal_of(self->buffers[GRAM].block), err) < 0)
        return -1;
    return copy(self, on_host(self->right, self->unknowns, self->setup.modes),
                self->buffers[RIGHT].block, err);
}

/* Solving and testing. */

static int copy_lower_blocks(struct lag_regression *self, struct error *err)
{
    for (size_t at = 0, modes = self->setup.modes; at < self->unknowns; at += modes)
        if (copy(self, part_of(self->buffers[FACTOR].block, at, self->unknowns - at, at, modes),
                 part_of(self->buffers[GRAM].block, at, self->unknowns - at, at, modes), err) < 0)
            return -1;
    return 0;
}

int lag_regression_solve(struct lag_regression *self, double ridge, double *weights, double *fitted,
                         struct error *err)
{
    size_t unknowns = self->unknowns, modes = self->setup.modes;
    struct block factor = self->buffers[FACTOR].block, solution = self->buffers[WEIGHTS].block;
    double added = ridge * (double)self->times, *diagonal = self->diagonal + unknowns;
    for (size_t i = 0; i < unknowns; i++)
        diagonal[i] = self->diagonal[i] + added;
    if (copy_lower_blocks(self, err) < 0 ||
        copy(self, diagonal_of(factor), on_host(diagonal, 1, unknowns), err) < 0 ||
        copy(self, solution, self->buffers[RIGHT].block, err) < 0)
        return -1;
    struct error why;
    if (self->linalg.algebra->solve(self->linalg.context, factor, solution, &why) < 0)
        return why.kind == ERROR_INPUT ? 1 : fail_runtime(err, "%s", why.text);
    if (copy(self, on_host(weights, unknowns, modes), solution, err) < 0)
        return -1;
    for (size_t mode = 0; mode < modes; mode++) {
        double left = self->scales[mode].target_squares;
        for (size_t i = mode * unknowns; i < (mode + 1) * unknowns; i++)
            left -= weights[i] * (self->right[i] + added * weights[i]);
        fitted[mode] = fmax(left, 0);
    }
    return 0;
}

static int test_piece(struct lag_regression *self, struct time_run piece, struct lag_errors *errors,
                      struct error *err)
{
    size_t modes = self->setup.modes;
    struct block predicted = columns_of(self, TARGETS, 0, piece.count);
    if (load_past(self, piece, err) < 0)
        return -1;
    for (size_t term = 0; term < self->setup.order; term++)
        if (multiply(self, predicted, square_of(self, WEIGHTS, term, 0),
                     term_of(self, term, piece.count), TRANSPOSE_LEFT, term > 0, err) < 0)
            return -1;
    if (copy(self, on_host(self->staged, modes, piece.count), predicted, err) < 0)
        return -1;
    for (size_t t = 0; t < piece.count; t++) {
        for (size_t i = 0; i < modes; i++) {
            double future = future_at(self, piece.first + t, i);
            double change = future - value_at(self, piece.first + t, i);
            double error = target_at(self, piece.first + t, i) - self->staged[t * modes + i];
            errors[i].signal += future * future;
            errors[i].unpredicted += change * change;
            errors[i].predicted += error * error;
        }
    }
    return 0;
}

int lag_regression_test(struct lag_regression *self, const double *weights,
                        const struct time_runs *runs, struct lag_errors *errors, struct error *err)
{
    memset(errors, 0, self->setup.modes * sizeof *errors);
    if (copy(self, self->buffers[WEIGHTS].block,
             on_host(weights, self->unknowns, self->setup.modes), err) < 0)
        return -1;
    struct time_run piece = {0};
    for (size_t run = 0; next_piece(runs, &run, &piece);)
        if (test_piece(self, piece, errors, err) < 0)
            return -1;
    return 0;
}

void lag_regression_filter(const struct lag_regression *self, const double *weights, float *filter)
{
    size_t modes = self->setup.modes, unknowns = self->unknowns;
    for (size_t mode = 0; mode < modes; mode++, weights += unknowns, filter += unknowns) {
        for (size_t at = 0; at < unknowns; at++) {
            const struct mode_scale *scale = &self->scales[at % modes];
            double own = weights[at] * (at < modes ? scale->level : -scale->difference);
            double next = at + modes < unknowns ? weights[at + modes] * scale->difference : 0;
            filter[at] = (float)(own + next + (at == mode ? scale->keep : 0));
        }
    }
}
