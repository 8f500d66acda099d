#include "tests/support/window_model.h"

#include <stdlib.h>

#include "kernels/sensor_math.h"
#include "tests/support/testing.h"

static float pixel_at(const struct window_model *model, size_t i)
{
    return model->corner[i / model->width * model->stride + i % model->width];
}

static void count_pixels(const struct window_model *model, float *counted)
{
    size_t area = model->width * model->height;
    for (size_t i = 0; i < area; i++) {
        float value = pixel_at(model, i);
        size_t before = 0;
        for (size_t j = 0; model->brightest && j < area; j++)
            before += j < i ? pixel_at(model, j) >= value : pixel_at(model, j) > value;
        bool bright = !model->brightest || before < model->brightest;
        counted[i] = bright ? pixel_counted(value, model->threshold) : 0;
    }
}

static struct moments add_moments(struct search size, const float *counted, const float *weights)
{
    struct moments window = {0};
    for (int x = 0; x < size.width; x++) {
        struct moments column = {0};
        for (int y = 0, i = x; y < size.height; y++, i += size.width)
            moments_add_pixel(&column, counted[i], weights ? weights[i] : 1,
                              window_lever(y, size.height));
        moments_add_column(&window, column, window_lever(x, size.width));
    }
    return window;
}

/* The template lies at (dx + ex, dy + ey), and `level` is taken from each u. */
static struct overlap add_overlap(struct search search, const float *u, const float *bordered,
                                  const struct best_shift *shift, int near, float level)
{
    struct overlap total = {0};
    int dx = shift->dx, dy = shift->dy, ex = near % 3 - 1, ey = near / 3 - 1;
    for (int x = dx > 0 ? dx : 0; x < search.width && x - dx < search.width; x++) {
        struct overlap column = {0};
        for (int y = dy > 0 ? dy : 0; y < search.height && y - dy < search.height; y++) {
            float value = u[y * search.width + x] - level;
            float pattern = bordered[(y - dy - ey + 1) * (search.width + 2) + x - dx - ex + 1];
            column.sum += value;
            column.squares = fused(value, value, column.squares);
            column.product = fused(value, pattern, column.product);
        }
        total.sum += column.sum;
        total.squares += column.squares;
        total.product += column.product;
    }
    return total;
}

static float overlap_pixels(struct search search, const struct best_shift *shift)
{
    return (float)((search.width - abs(shift->dx)) * (search.height - abs(shift->dy)));
}

static struct shift_moments correlate(struct search search, float *u, float flux,
                                      const float *bordered, const struct template_shift *shifts)
{
    struct best_shift best = {.flux = flux};
    float area = overlap_pixels(search, &best);
    for (int i = 0; i < search.width * search.height; i++)
        u[i] -= flux / area;
    best.variation = add_overlap(search, u, bordered, &best, SHIFT_ITSELF, 0).squares;
    const struct template_shift *entry = shifts, *best_entry = shifts;
    struct best_shift tried = best;
    for (tried.dy = -search.reach_y; tried.dy <= search.reach_y; tried.dy++) {
        for (tried.dx = -search.reach_x; tried.dx <= search.reach_x; tried.dx++, entry++) {
            tried.score = shift_score(add_overlap(search, u, bordered, &tried, SHIFT_ITSELF, 0),
                                      overlap_pixels(search, &tried), entry->mean,
                                      entry->scales[SHIFT_ITSELF], best.variation);
            if (tried.score > best.score) {
                best = tried;
                best_entry = entry;
            }
        }
    }
    float mean = add_overlap(search, u, bordered, &best, SHIFT_ITSELF, 0).sum /
                 overlap_pixels(search, &best);
    for (int near = 0; near < NEAR_SHIFTS; near++)
        best.near[near] = add_overlap(search, u, bordered, &best, near, mean).product;
    return correlation_moments(&best, best_entry, area);
}

struct modelled_window model_window(const struct window_model *model)
{
    struct search search = search_of(model->width, model->height, model->max_shift);
    float *counted = must_alloc(model->width * model->height, sizeof *counted);
    count_pixels(model, counted);
    struct moments moments = add_moments(search, counted, model->weights);
    if (model->template) {
        float *bordered = must_alloc(search_bordered_area(search), sizeof *bordered);
        struct template_shift *shifts = must_alloc(search_shifts(search), sizeof *shifts);
        assert_true(template_prepare(search, model->template, bordered, shifts));
        struct shift_moments shift = correlate(search, counted, moments.flux, bordered, shifts);
        moments = (struct moments){moments.flux, shift.sum, shift.x, shift.y};
        free(bordered);
        free(shifts);
    }
    free(counted);
    return (struct modelled_window){{window_slope(moments.x, moments.sum, model->reference[0]),
                                     window_slope(moments.y, moments.sum, model->reference[1])},
                                    moments.flux,
                                    moments.sum};
}
