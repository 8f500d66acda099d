#include "tools/inverse/units.h"

#include <math.h>
#include <stdlib.h>

static const char *const names[] = {"mirror", "sensor"};

/* Levels below this share of the highest are zeros with rounding errors. */
static const double NEGLIGIBLE = 1e-12;

int units_levels(struct array *levels, const struct array *response, enum units_side side,
                 const struct array *mask, struct error *err)
{
    size_t rows = dense_rows(response), columns = dense_columns(response);
    size_t count = side == UNITS_MIRRORS ? columns : rows, others = response->count / count;
    if (array_create(levels, shape_1d(count), ELEMENT_F64, err) < 0)
        return -1;
    for (size_t j = 0; j < columns; j++)
        for (size_t i = 0; i < rows; i++) {
            double value = real_get(response->data, dense_is_single(response), j * rows + i);
            levels->f64[side == UNITS_MIRRORS ? j : i] += isfinite(value) ? value * value : 0;
        }
    for (size_t i = 0; i < count; i++) {
        bool dropped =
            mask && mask->count == count && real_get(mask->data, dense_is_single(mask), i) == 0;
        levels->f64[i] = dropped ? 0 : sqrt(levels->f64[i] / (double)others);
    }
    return 0;
}

/* Levels as they are met from one end. */
struct walk {
    const struct array *levels;
    bool backwards;
    double top;
};

/* NAN, which fmin() and fmax() pass over, for an element that does not respond. */
static double level_at(struct walk walk, size_t i)
{
    double level = walk.levels->f64[walk.backwards ? walk.levels->count - 1 - i : i];
    return level > NEGLIGIBLE * walk.top ? level : NAN;
}

struct run {
    double least, most, sum;
    size_t responding;
};

static struct run run_of(struct walk walk, size_t first, size_t end)
{
    struct run run = {.least = NAN, .most = NAN};
    for (size_t i = first; i < end; i++) {
        double level = level_at(walk, i);
        if (!isnan(level))
            run = (struct run){fmin(run.least, level), fmax(run.most, level), run.sum + level,
                               run.responding + 1};
    }
    return run;
}

static size_t count_weak(struct walk walk, double factor)
{
    size_t count = 0;
    while (count < walk.levels->count && !(level_at(walk, count) * factor >= walk.top))
        count++;
    return count;
}

/* Whether the first elements are many, and neither rise towards the rest nor are even like noise.
 */
static bool has_own_pupil(struct walk walk, size_t count)
{
    struct run run = run_of(walk, 0, count);
    double outer = run_of(walk, 0, count / 2).sum, inner = run.sum - outer;
    return run.responding >= 9 && 5 * count >= walk.levels->count && inner < 2 * outer &&
           run.most > 3 * run.least;
}

/*
 * The length of a weak run with which the walk begins, or 0. Actuators outside the pupil are weak
 * too, so the run must end in a clean step, or show a pupil of its own. That pupil is also sought
 * at lower levels, because the strong mirror's unlit corner may lie between the two.
 */
static size_t weak_run(struct walk walk, double factor)
{
    size_t first = count_weak(walk, factor);
    size_t last = count_weak((struct walk){walk.levels, !walk.backwards, walk.top}, factor);
    struct run weak = run_of(walk, 0, first);
    if (weak.responding >= 2 &&
        run_of(walk, first, walk.levels->count - last).least > factor * weak.most)
        return first;
    for (int depth = 0; ldexp(factor, depth) * NEGLIGIBLE < 1; depth++) {
        size_t count = count_weak(walk, ldexp(factor, depth));
        if (has_own_pupil(walk, count))
            return count;
    }
    return 0;
}

int units_check(const struct array *levels, enum units_side side, double factor, struct error *err)
{
    struct walk walk = {.levels = levels};
    for (size_t i = 0; i < levels->count; i++)
        walk.top = fmax(walk.top, isfinite(levels->f64[i]) ? levels->f64[i] : 0);
    for (int end = 0; end < 2; end++) {
        walk.backwards = end;
        size_t weak = weak_run(walk, factor), split = end ? levels->count - weak : weak;
        if (weak)
            return fail_input(
                err,
                "its %s %zu %s are %.3g times weaker than the others, as if of a %s "
                "in other units; give each %s's size, as in --%ss %zu,%zu, or "
                "--%ss %zu if there is one",
                end ? "last" : "first", weak, side == UNITS_MIRRORS ? "slices" : "sensor values",
                walk.top / run_of(walk, 0, weak).most, names[side], names[side], names[side], split,
                levels->count - split, names[side], levels->count);
    }
    return 0;
}

/* Each level is weighted by its square, so that elements outside the pupil hardly count. */
static double typical_level(const double *levels, size_t count)
{
    double squares = 0, cubes = 0;
    for (size_t i = 0; i < count; i++) {
        double level = isfinite(levels[i]) ? levels[i] : 0;
        squares += level * level;
        cubes += level * level * level;
    }
    return squares > 0 ? cubes / squares : 0;
}

int units_factors(struct array *factors, const struct array *levels, enum units_side side,
                  const char *sizes, struct error *err)
{
    if (array_create(factors, shape_1d(levels->count), ELEMENT_F64, err) < 0)
        return -1;
    double wanted = 0;
    size_t done = 0;
    for (const char *at = sizes;;) {
        char *end;
        long size = strtol(at, &end, 10);
        if (size < 1 || (size_t)size > levels->count - done)
            break;
        double typical = typical_level(levels->f64 + done, (size_t)size);
        wanted = wanted > 0 ? wanted : typical;
        for (long i = 0; i < size; i++)
            factors->f64[done++] = typical > 0 ? wanted / typical : 1;
        if (!*end && done == levels->count)
            return 0;
        if (*end != ',')
            break;
        at = end + 1;
    }
    array_free(factors);
    return fail_input(err, "--%ss %s: give sizes with commas between them, which add up to %zu",
                      names[side], sizes, levels->count);
}

void units_scale(struct array *matrix, enum units_side side, const struct array *factors)
{
    size_t rows = dense_rows(matrix), columns = dense_columns(matrix);
    bool single = dense_is_single(matrix);
    for (size_t j = 0; factors->data && j < columns; j++)
        for (size_t i = 0; i < rows; i++)
            real_set(matrix->data, single, j * rows + i,
                     real_get(matrix->data, single, j * rows + i) *
                         factors->f64[side == UNITS_MIRRORS ? j : i]);
}
