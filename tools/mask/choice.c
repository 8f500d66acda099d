#include "tools/mask/choice.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/spread.h"

/*
 * The highest levels may be hot pixels. One level in OUTLIER_RARITY is treated so, up to
 * OUTLIERS_MAX of them.
 */
enum { OUTLIER_RARITY = 100, OUTLIERS_MAX = 8 };
/* A hole of at least this many elements is taken for the shadow of an obstruction. */
enum { OBSTRUCTION_LEAST = 5 };
/*
 * A smaller hole is taken for a shadow too, if it lies within this many pitches of the pupil's
 * centre.
 */
static const double CENTRED = 0.4;

/* How far the sum of the levels must stand above its noise. */
static const double LEAST_SIGNAL_TO_NOISE = 5;
/*
 * A dead element has less than this share of its neighbours' level. A pupil's rim fades more
 * gently.
 */
static const double DEAD_SHARE = 1.0 / 3;

/*
 * A spider's arm passes within this share of the pupil's radius from its centre. It leaves some
 * element at each step along it with less than SHADED_SHARE of the typical level, and it has light
 * on both sides for at least ARM_LEAST steps.
 */
static const double ARM_OFFSET = 0.3, SHADED_SHARE = 0.75;
enum { ARM_LEAST = 3, ARM_DIRECTIONS = 360 };

/*
 * The level above which half of the sum lies, or 0 if there is only noise. Unlike a median it does
 * not depend on how much of the frame is dark, and unlike the largest it is steady. The levels
 * below 0 show how large the noise is.
 */
static double typical_of(double *levels, size_t count)
{
    spread_sort_descending(levels, count);
    size_t outliers = min_size(count / OUTLIER_RARITY, OUTLIERS_MAX);
    double total = 0, negative_squares = 0;
    for (size_t i = 0; i < count; i++) {
        /*
         * If all other levels are 0, the few highest are a lit spot in a large frame, and not
         * outliers.
         */
        if (i < outliers && levels[outliers] > 0)
            levels[i] = levels[outliers];
        if (i + outliers >= count)
            levels[i] = levels[count - outliers - 1];
        total += levels[i];
        negative_squares += pow(fmin(levels[i], 0), 2);
    }
    if (!(total > LEAST_SIGNAL_TO_NOISE * sqrt(2 * negative_squares)))
        return 0;
    size_t at = 0;
    for (double above = levels[0]; above < total / 2; above += levels[at])
        at++;
    return levels[at];
}

static int find_typical(double *typical, const struct array *levels, struct error *err)
{
    double *finite = calloc(levels->count, sizeof *finite);
    if (!finite)
        return fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < levels->count; i++)
        if (isfinite(levels->f64[i]))
            finite[count++] = levels->f64[i];
    *typical = typical_of(finite, count);
    free(finite);
    return 0;
}

/* The level of a place if it is kept, and else 0. */
static double kept_level(const struct choice *choice, const struct array *levels, long x, long y)
{
    long width = (long)levels->shape.size[0], height = (long)levels->shape.size[1];
    bool inside = x >= 0 && x < width && y >= 0 && y < height;
    return inside && choice->mask.f32[y * width + x] != 0 ? levels->f64[y * width + x] : 0;
}

/*
 * Whether a dropped element is dead, which means that it lies between two kept elements that are
 * far stronger. No element outside a convex pupil does. A vector's elements have no neighbours, so
 * the threshold stands in for them.
 */
static bool is_dead(const struct choice *choice, const struct array *levels, size_t at)
{
    static const long directions[][2] = {{1, 0}, {0, 1}, {1, 1}, {1, -1}};
    double level = levels->f64[at];
    if (!isfinite(level))
        return true;
    if (!shape_is_image(levels->shape))
        return level < DEAD_SHARE * choice->threshold;
    long x = (long)(at % levels->shape.size[0]), y = (long)(at / levels->shape.size[0]);
    for (size_t i = 0; i < COUNT_OF(directions); i++) {
        long dx = directions[i][0], dy = directions[i][1];
        double weaker = fmin(kept_level(choice, levels, x + dx, y + dy),
                             kept_level(choice, levels, x - dx, y - dy));
        if (weaker > 0 && level < DEAD_SHARE * weaker)
            return true;
    }
    return false;
}

/*
 * Gathers in `region` the dropped elements that join `start` side by side, and marks them as
 * `seen`. Returns their number if kept elements enclose them, and else 0.
 */
static size_t enclosed_region(const struct choice *choice, size_t start, size_t *region, bool *seen)
{
    size_t width = choice->mask.shape.size[0], total = choice->mask.count, count = 1;
    bool enclosed = true;
    region[0] = start;
    seen[start] = true;
    for (size_t next = 0; next < count; next++) {
        size_t at = region[next], x = at % width;
        const bool exists[] = {x > 0, x + 1 < width, at >= width, at + width < total};
        const size_t neighbours[] = {at - 1, at + 1, at - width, at + width};
        for (size_t i = 0; i < COUNT_OF(neighbours); i++) {
            enclosed = enclosed && exists[i];
            if (exists[i] && !seen[neighbours[i]] && choice->marks[neighbours[i]] != MARK_KEPT) {
                seen[neighbours[i]] = true;
                region[count++] = neighbours[i];
            }
        }
    }
    return enclosed ? count : 0;
}

static double complex place_of(const struct choice *choice, size_t at)
{
    size_t width = choice->mask.shape.size[0], y = at / width;
    return (double)(at % width) + (double)y * I;
}

/* The mean place of the kept elements, or of the `count` in `region` if that is given. */
static double complex centre_of(const struct choice *choice, const size_t *region, size_t count)
{
    double complex sum = 0;
    for (size_t i = 0; i < (region ? count : choice->mask.count); i++) {
        size_t at = region ? region[i] : i;
        if (region || choice->marks[at] == MARK_KEPT)
            sum += place_of(choice, at);
    }
    return sum / (double)(region ? count : choice->kept);
}

/*
 * A hole of one element is as likely to be dead as shaded. It counts as dead, since a needless
 * report of a dead element does less harm than a missing one.
 */
static bool is_obstruction(const struct choice *choice, const size_t *hole, size_t size)
{
    return size >= OBSTRUCTION_LEAST ||
           (size > 1 && cabs(centre_of(choice, hole, size) - centre_of(choice, NULL, 0)) < CENTRED);
}

struct pupil {
    double complex centre;
    double radius;
};

static struct pupil find_pupil(const struct choice *choice)
{
    struct pupil pupil = {centre_of(choice, NULL, 0), 0};
    for (size_t i = 0; i < choice->mask.count; i++)
        if (choice->marks[i] == MARK_KEPT)
            pupil.radius = fmax(pupil.radius, cabs(place_of(choice, i) - pupil.centre));
    return pupil;
}

static bool is_lit(const struct choice *choice, const struct array *levels, double complex place)
{
    return kept_level(choice, levels, lround(creal(place)), lround(cimag(place))) >=
           SHADED_SHARE * choice->typical;
}

/* Whether a straight shadow runs through `from`, along `way`, from the pupil's middle to its rim.
 */
static bool is_arm(const struct choice *choice, const struct array *levels, struct pupil pupil,
                   double complex from, double complex way)
{
    double complex seen = (from - pupil.centre) * conj(way);
    if (creal(seen) < 0 || fabs(cimag(seen)) > ARM_OFFSET * pupil.radius)
        return false;
    /* Each step crosses one row or one column, and `aside` leads along that row or column. */
    bool steep = fabs(cimag(way)) > fabs(creal(way));
    double stride = 1 / fabs(steep ? cimag(way) : creal(way));
    double complex aside = steep ? 1 : I;
    size_t flanked = 0;
    for (long step = lround(ceil((ARM_OFFSET * pupil.radius - creal(seen)) / stride));
         creal(seen) + (double)step * stride <= pupil.radius; step++) {
        double complex at = from + (double)step * stride * way;
        if (is_lit(choice, levels, at - 0.49 * aside) && is_lit(choice, levels, at + 0.49 * aside))
            return false;
        flanked += (is_lit(choice, levels, at - aside) || is_lit(choice, levels, at - 2 * aside)) &&
                   (is_lit(choice, levels, at + aside) || is_lit(choice, levels, at + 2 * aside));
    }
    return flanked >= ARM_LEAST;
}

static void spare_spiders(struct choice *choice, const struct array *levels)
{
    struct pupil pupil = find_pupil(choice);
    for (size_t i = 0; i < levels->count; i++)
        for (int turn = 0;
             choice->marks[i] == MARK_DEAD && isfinite(levels->f64[i]) && turn < ARM_DIRECTIONS;
             turn++)
            if (is_arm(choice, levels, pupil, place_of(choice, i),
                       cexp(2 * M_PI * I * turn / ARM_DIRECTIONS)))
                choice->marks[i] = MARK_DROPPED;
}

static int mark_dead(struct choice *choice, const struct array *levels, struct error *err)
{
    size_t *region = calloc(levels->count, sizeof *region);
    bool *seen = calloc(levels->count, sizeof *seen);
    for (size_t i = 0; i < levels->count; i++)
        if (choice->marks[i] != MARK_KEPT && is_dead(choice, levels, i))
            choice->marks[i] = MARK_DEAD;
    /*
     * The rim of a central obstruction also lies between kept elements, and must not count as dead.
     */
    for (size_t i = 0; region && seen && i < levels->count; i++) {
        size_t size = choice->marks[i] == MARK_DEAD && !seen[i]
                          ? enclosed_region(choice, i, region, seen)
                          : 0;
        if (!is_obstruction(choice, region, size))
            continue;
        for (size_t j = 0; j < size; j++)
            if (isfinite(levels->f64[region[j]]))
                choice->marks[region[j]] = MARK_DROPPED;
    }
    if (shape_is_image(levels->shape) && choice->typical > 0)
        spare_spiders(choice, levels);
    for (size_t i = 0; i < levels->count; i++)
        choice->dead += choice->marks[i] == MARK_DEAD;
    int result = region && seen ? 0 : fail_memory(err);
    free(region);
    free(seen);
    return result;
}

static void keep_strong(struct choice *choice, const struct array *levels)
{
    choice->weakest_kept = choice->strongest_dropped = NAN;
    for (size_t i = 0; i < levels->count; i++) {
        double level = levels->f64[i];
        if (isfinite(level) && level > choice->threshold) {
            choice->mask.f32[i] = 1;
            choice->marks[i] = MARK_KEPT;
            choice->kept++;
            choice->weakest_kept = fmin(choice->weakest_kept, level);
        } else {
            choice->strongest_dropped = fmax(choice->strongest_dropped, level);
        }
    }
}

int choice_make(struct choice *choice, const struct array *levels,
                const struct choice_settings *settings, struct error *err)
{
    *choice = (struct choice){.marks = calloc(levels->count, 1)};
    if (!choice->marks)
        return fail_memory(err);
    if (array_create(&choice->mask, levels->shape, ELEMENT_F32, err) < 0 ||
        find_typical(&choice->typical, levels, err) < 0)
        return -1;
    if (choice->typical == 0 && isnan(settings->level))
        return fail_input(
            err, "nothing stands above the noise; measure it again with light, or give --level");
    choice->threshold =
        isnan(settings->level) ? settings->share * choice->typical : settings->level;
    keep_strong(choice, levels);
    if (choice->kept == 0)
        return fail_input(
            err, "nothing is above %g, and the highest level is %g; lower --threshold or --level",
            choice->threshold, choice->strongest_dropped);
    return mark_dead(choice, levels, err);
}

void choice_free(struct choice *choice)
{
    array_free(&choice->mask);
    free(choice->marks);
    *choice = (struct choice){0};
}
