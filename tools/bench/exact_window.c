#include "tools/bench/exact_window.h"

#include <math.h>
#include <stdlib.h>

/* Shares by which float32 may misjudge a calibrated pixel, and a shift's score. */
static const double PIXEL_DOUBT = 2e-6, SCORE_DOUBT = 1e-3;

/* Equal pixels are equal in float32 too, and the rules say what becomes of them. */
static bool too_close(double a, double b)
{
    return a != b && fabs(a - b) < PIXEL_DOUBT * fabs(a);
}

/* The value at `rank`, where the largest has rank 0, by Hoare's selection. Reorders the values. */
static double select_rank(double *values, long count, long rank)
{
    for (long low = 0, high = count - 1; low < high;) {
        double pivot = values[rank];
        long i = low, j = high;
        while (i <= j) {
            while (values[i] > pivot)
                i++;
            while (values[j] < pivot)
                j--;
            if (i > j)
                break;
            double held = values[i];
            values[i++] = values[j];
            values[j--] = held;
        }
        low = j < rank ? i : low;
        high = rank < i ? j : high;
    }
    return values[rank];
}

static void copy_window(const double *corner, size_t stride, struct pair size, double *out)
{
    for (long y = 0; y < size.y; y++, corner += stride)
        for (long x = 0; x < size.x; x++)
            *out++ = corner[x];
}

/* Gives the window with 0 for each pixel that does not count. False if that is too close to call.
 */
static bool count_pixels(const struct exact_window *window, const double *corner, size_t stride,
                         double *counted)
{
    const struct pair size = window->settings->windows.size;
    const long area = size.x * size.y;
    long ties = window->settings->brightest;
    double faintest = -INFINITY;
    if (ties > 0 && ties < area) {
        copy_window(corner, stride, size, counted);
        faintest = select_rank(counted, area, ties - 1);
        for (long i = 0; i < area; i++)
            ties -= counted[i] > faintest;
    }
    copy_window(corner, stride, size, counted);
    bool clear = true;
    for (long i = 0; i < area; i++) {
        double value = counted[i];
        clear &= !too_close(value, faintest) && !too_close(value, window->threshold);
        bool bright = value > faintest || (value == faintest && ties-- > 0);
        counted[i] = bright && value > window->threshold ? value : 0;
    }
    return clear;
}

static bool find_gravity(const struct exact_window *window, const double *counted, double slopes[2])
{
    const struct pair size = window->settings->windows.size;
    double sum = 0, across = 0, down = 0;
    for (long y = 0, i = 0; y < size.y; y++) {
        for (long x = 0; x < size.x; x++, i++) {
            double value = counted[i] * (window->pattern ? window->pattern[i] : 1);
            sum += value;
            across += value * (double)x;
            down += value * (double)y;
        }
    }
    slopes[0] = across / sum - (double)(size.x - 1) / 2;
    slopes[1] = down / sum - (double)(size.y - 1) / 2;
    return sum > 0;
}

/* Correlation. */

/* Sums of squares and products about the means, over the pixels that a shift overlaps. */
struct fit {
    double pixels, window, template, product;
};

static long inside(long place, long size)
{
    return place < 0 ? 0 : place < size ? place : size - 1;
}

/* The pixels are those of `shift`, and the template lies at `at`, with its edge repeated. */
static struct fit fit_template(const struct exact_window *window, const double *counted,
                               struct pair shift, struct pair at)
{
    const struct pair size = window->settings->windows.size;
    double p = 0, t = 0, pp = 0, tt = 0, pt = 0;
    for (long y = inside(shift.y, size.y); y < size.y && y - shift.y < size.y; y++) {
        const float *row = window->pattern + inside(y - at.y, size.y) * size.x;
        for (long x = inside(shift.x, size.x); x < size.x && x - shift.x < size.x; x++) {
            double pixel = counted[y * size.x + x], pattern = row[inside(x - at.x, size.x)];
            p += pixel;
            t += pattern;
            pp += pixel * pixel;
            tt += pattern * pattern;
            pt += pixel * pattern;
        }
    }
    double n = (double)((size.x - labs(shift.x)) * (size.y - labs(shift.y)));
    return (struct fit){n, pp - p * p / n, tt - t * t / n, pt - p * t / n};
}

static double match_of(struct fit fit, struct fit whole)
{
    return fit.product / sqrt(fmax(fit.template, 1e-3 * whole.template));
}

static double score_of(struct fit fit, struct fit whole)
{
    double match = fmax(match_of(fit, whole), 0), explained = match * match;
    return fit.pixels * explained / (fmax(fit.window - explained, 0) + whole.window / 32);
}

static long reach_of(long size, long max_shift)
{
    return max_shift ? inside(max_shift, size) : (size - 1) / 2;
}

/* Adds the way to the summit of the matches around `best`, or NAN if the peak is too flat. */
static void refine(const struct exact_window *window, const double *counted, struct fit whole,
                   struct pair best, double slopes[2])
{
    double peak = match_of(fit_template(window, counted, best, best), whole), c[3][3];
    for (long y = 0; y < 3; y++) {
        for (long x = 0; x < 3; x++) {
            struct pair at = {best.x + x - 1, best.y + y - 1};
            double share = match_of(fit_template(window, counted, best, at), whole) / peak;
            c[y][x] = -1 / (fmax(share, -0.5) + 1.5);
        }
    }
    double gx = (c[1][2] - c[1][0]) / 2, gxx = c[1][2] + c[1][0] - 2 * c[1][1];
    double gy = (c[2][1] - c[0][1]) / 2, gyy = c[2][1] + c[0][1] - 2 * c[1][1];
    double gxy = (c[2][2] + c[0][0] - c[2][0] - c[0][2]) / 4, determinant = gxx * gyy - gxy * gxy;
    bool summit = gxx < 0 && determinant > 1e-6;
    slopes[0] += summit ? fmin(fmax((gxy * gy - gyy * gx) / determinant, -1), 1) : NAN;
    slopes[1] += summit ? fmin(fmax((gxy * gx - gxx * gy) / determinant, -1), 1) : NAN;
}

static bool find_match(const struct exact_window *window, const double *counted, double slopes[2])
{
    const struct pair size = window->settings->windows.size;
    const long across = reach_of(size.x, window->settings->max_shift);
    const long down = reach_of(size.y, window->settings->max_shift);
    struct pair best = {0, 0}, shift;
    const struct fit whole = fit_template(window, counted, best, best);
    double highest = 0, second = 0;
    for (shift.y = -down; shift.y <= down; shift.y++) {
        for (shift.x = -across; shift.x <= across; shift.x++) {
            double score = score_of(fit_template(window, counted, shift, shift), whole);
            if (score > highest) {
                second = highest;
                highest = score;
                best = shift;
            } else if (score > second) {
                second = score;
            }
        }
    }
    bool clear = second < highest * (1 - SCORE_DOUBT);
    slopes[0] = clear ? (double)best.x : NAN;
    slopes[1] = clear ? (double)best.y : NAN;
    refine(window, counted, whole, best, slopes);
    return highest > 0;
}

bool exact_window_measure(const struct exact_window *window, const double *image, size_t stride,
                          double *room, double slopes[2])
{
    bool clear =
        count_pixels(window, image + window->place.y * stride + window->place.x, stride, room);
    bool lit = (window->settings->method == METHOD_CORRELATION ? find_match : find_gravity)(
        window, room, slopes);
    slopes[0] = clear ? slopes[0] - window->place.x_offset : NAN;
    slopes[1] = clear ? slopes[1] - window->place.y_offset : NAN;
    return lit || !clear;
}
