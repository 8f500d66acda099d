/* The window kernels give the bits of their contract, for any geometry, slices and shares. */
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"
#include "lib/device/pool.h"
#include "lib/stages/spots.h"
#include "lib/util/random.h"
#include "tests/support/each_isa.h"
#include "tests/support/testing.h"
#include "tests/support/window_model.h"

enum { SPOTS_MAX = 48, SIDE_MAX = 14, AREA_MAX = SIDE_MAX * SIDE_MAX };

static struct crew loop_crew;

struct problem {
    struct spots_setup setup;
    struct spot items[SPOTS_MAX];
    float patterns[SPOTS_MAX][AREA_MAX], reference[2 * SPOTS_MAX];
    float *image;
    size_t shares;
};

static void place_spots(struct problem *problem, struct random *random)
{
    struct spots_setup *setup = &problem->setup;
    size_t across = 1 + random_below(random, 24), gap = random_below(random, 3), rows = 3;
    bool scattered = random_below(random, 4) == 0, one_pattern = random_below(random, 2);
    setup->count = 1 + random_below(random, min_size(SPOTS_MAX, across * rows));
    setup->frame_width = across * (setup->width + gap);
    for (size_t i = 0; i < setup->count; i++) {
        struct window window = {i % across * (setup->width + gap) + random_below(random, gap + 1),
                                i / across * setup->height, (float)random_uniform(random) - 0.5F,
                                0};
        if (scattered) {
            window.x = random_below(random, setup->frame_width - setup->width + 1);
            window.y = random_below(random, (rows - 1) * setup->height);
        }
        problem->items[i] = (struct spot){
            window, (float)random_below(random, 8) - 3, problem->patterns[one_pattern ? 0 : i],
            (uint16_t)(window.y * setup->slices / (rows * setup->height))};
        problem->reference[2 * i] = (float)random_normal(random);
        problem->reference[2 * i + 1] = (float)random_normal(random);
        for (size_t j = 0; j < AREA_MAX; j++)
            problem->patterns[i][j] = (float)random_uniform(random);
    }
    /* Whole numbers make many ties. */
    size_t pixels = setup->frame_width * rows * setup->height;
    bool whole = random_below(random, 2);
    problem->image = padded_alloc(pixels);
    for (size_t i = 0; i < pixels; i++)
        problem->image[i] =
            whole ? (float)random_below(random, 9) - 3 : (float)(10 * random_normal(random));
}

static void make_problem(struct problem *problem, enum spot_method method, struct random *random)
{
    size_t width = 1 + random_below(random, SIDE_MAX), height = 1 + random_below(random, SIDE_MAX);
    height += width * height == 1;
    problem->setup = (struct spots_setup){
        .items = problem->items,
        .width = width,
        .height = height,
        .method = method,
        .order = ORDER_XYXY,
        .brightest = random_below(random, 2) ? 0 : 1 + random_below(random, width * height),
        .max_shift = random_below(random, 8),
        .slices = 1 + random_below(random, 4),
    };
    problem->shares = 1 + random_below(random, 5);
    place_spots(problem, random);
}

/* The slopes, the fluxes, and how many spots have light. The second frame is the one that counts.
 */
static void measure(const void *argument, float *values)
{
    const struct problem *problem = argument;
    size_t count = problem->setup.count;
    struct spots *spots = spots_create(&problem->setup, NULL);
    spots_set_reference(spots, problem->reference);
    for (size_t frame = 0; frame < 2; frame++) {
        struct crew crew = {loop_crew.group, frame ? problem->shares : loop_crew.size};
        for (size_t slice = 0; slice < problem->setup.slices; slice++)
            spots_measure(spots, problem->image, slice, &crew);
    }
    struct spots_result result = spots_finish(spots);
    assert_false(result.overflow);
    memcpy(values, spots_slopes(spots), 2 * count * sizeof *values);
    memcpy(values + 2 * count, result.fluxes, count * sizeof *values);
    values[3 * count] = (float)result.lit;
    spots_free(spots);
}

static void model(const struct problem *problem, float *values)
{
    const struct spots_setup *setup = &problem->setup;
    for (size_t i = 0; i < setup->count; i++) {
        const struct spot *spot = &setup->items[i];
        struct modelled_window window = model_window(&(struct window_model){
            problem->image + spot->window.y * setup->frame_width + spot->window.x,
            setup->frame_width,
            setup->width,
            setup->height,
            spot->threshold,
            setup->brightest,
            setup->method == METHOD_WEIGHTED ? spot->pattern : NULL,
            setup->method == METHOD_CORRELATION ? spot->pattern : NULL,
            setup->max_shift,
            {problem->reference[2 * i] + spot->window.x_offset, problem->reference[2 * i + 1]}});
        memcpy(values + 2 * i, window.slopes, sizeof window.slopes);
        values[2 * setup->count + i] = window.flux;
        values[3 * setup->count] += (float)(window.sum > 0);
    }
}

static void every_method_gives_the_bits_of_the_contract(void **state)
{
    (void)state;
    static const struct device_id cpus[5] = {{.kind = DEVICE_CPU}};
    static const struct loop_demand demand = {.sensor_count = 1,
                                              .sensors = {{"input", 1, 1, cpus, COUNT_OF(cpus)}}};
    struct error err, warning;
    struct device_pool *pool = device_pool_plan_alone(&demand, &err);
    assert_ok(pool && device_pool_open(pool, NULL, &warning, &err) == 0, err);
    loop_crew = device_pool_crew(pool, 0, demand.sensors);
    struct random random = {1};
    struct problem *problem = must_alloc(1, sizeof *problem);
    for (size_t trial = 0; trial < 240; trial++) {
        make_problem(problem, (enum spot_method)(trial % 3), &random);
        float values[3 * SPOTS_MAX + 1], expected[3 * SPOTS_MAX + 1] = {0};
        size_t count = 3 * problem->setup.count + 1;
        compute_on_each_isa(measure, problem, values, count);
        model(problem, expected);
        assert_memory_equal(values, expected, count * sizeof *values);
        free(problem->image);
    }
    free(problem);
    device_pool_close(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_gives_the_bits_of_the_contract),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
