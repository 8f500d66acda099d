#include "kernels/correlation_template.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

/* A part of the template with next to nothing in it must not be scaled up into a feature. */
static const double LEAST_VARIATION = 1e-3;

static int reach(size_t size, size_t max_shift)
{
    return (int)(max_shift ? min_size(max_shift, size - 1) : (size - 1) / 2);
}

struct search search_of(size_t width, size_t height, size_t max_shift)
{
    return (struct search){(int)width, (int)height, reach(width, max_shift),
                           reach(height, max_shift)};
}

static size_t inside(int place, int size)
{
    return (size_t)(place < 0 ? 0 : place < size ? place : size - 1);
}

static void normalize(struct search search, const float *image, float *bordered)
{
    size_t area = (size_t)search.width * (size_t)search.height;
    double mean = 0, squares = 0;
    for (size_t i = 0; i < area; i++)
        mean += image[i];
    mean /= (double)area;
    for (size_t i = 0; i < area; i++)
        squares += (image[i] - mean) * (image[i] - mean);
    double scale = squares > 0 ? 1 / sqrt(squares) : 0;
    for (int y = -1; y <= search.height; y++) {
        const float *row = image + inside(y, search.height) * (size_t)search.width;
        for (int x = -1; x <= search.width; x++)
            *bordered++ = (float)((row[inside(x, search.width)] - mean) * scale);
    }
}

struct sums {
    double plain, squares;
};

/* Entry (x, y) of the table, whose rows are `stride` long, sums the pixels above and left of it. */
static void sum_areas(struct search search, const float *bordered, struct sums *table,
                      ptrdiff_t stride)
{
    for (int y = 1; y <= search.height + 2; y++) {
        struct sums row = {0, 0};
        for (int x = 1; x <= search.width + 2; x++) {
            double value = *bordered++;
            row.plain += value;
            row.squares += value * value;
            const struct sums *above = table + (y - 1) * stride + x;
            table[y * stride + x] =
                (struct sums){above->plain + row.plain, above->squares + row.squares};
        }
    }
}

static struct template_shift describe_shift(struct search search, const struct sums *table,
                                            ptrdiff_t stride, int dx, int dy)
{
    ptrdiff_t across = search.width - abs(dx), down = search.height - abs(dy);
    double pixels = (double)(across * down);
    const struct sums *corner = table + (1 + (dy < 0 ? -dy : 0)) * stride + 1 + (dx < 0 ? -dx : 0);
    struct template_shift shift;
    for (int i = 0; i < NEAR_SHIFTS; i++) {
        const struct sums *top = corner - (i / 3 - 1) * stride - (i % 3 - 1);
        const struct sums *bottom = top + down * stride;
        double sum = bottom[across].plain - bottom->plain - top[across].plain + top->plain;
        double squares =
            bottom[across].squares - bottom->squares - top[across].squares + top->squares;
        shift.scales[i] = (float)(1 / sqrt(fmax(squares - sum * sum / pixels, LEAST_VARIATION)));
        if (i == SHIFT_ITSELF)
            shift.mean = (float)(sum / pixels);
    }
    return shift;
}

bool template_prepare(struct search search, const float *image, float *bordered,
                      struct template_shift *shifts)
{
    ptrdiff_t stride = search.width + 3;
    struct sums *table = calloc((size_t)stride * (size_t)(search.height + 3), sizeof *table);
    if (!table)
        return false;
    normalize(search, image, bordered);
    sum_areas(search, bordered, table, stride);
    for (int dy = -search.reach_y; dy <= search.reach_y; dy++)
        for (int dx = -search.reach_x; dx <= search.reach_x; dx++)
            *shifts++ = describe_shift(search, table, stride, dx, dy);
    free(table);
    return true;
}
