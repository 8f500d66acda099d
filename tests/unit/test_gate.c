/*
 * The gate by itself, on seeded random mirrors. What docs/mirrors.md promises is stated here in
 * float64, through the length of the shortest path between each two actuators.
 */
#include <math.h>

#include "base/memory.h"
#include "lib/mirror/gate.h"
#include "lib/util/random.h"
#include "tests/support/testing.h"

enum { SIDE_MAX = 7, PADDED = 128, MIRRORS = 300, WRITES = 20 };
enum { WITH_STEP = 1, WITH_DIFFERENCE = 2 };

/* A few roundings of a float32 near 1. The range and the step are held to exactly. */
static const double ROUNDING = 2e-6;

struct vector_room {
    _Alignas(64) float at[PADDED];
};

static const struct vector_room zeros;

struct random_mirror {
    struct random random;
    size_t count;
    float min[PADDED], max[PADDED];
    bool moved[PADDED];
    struct gate_limits limits;
    /* The most that two actuators may differ by: INFINITY if no chain of neighbours joins them. */
    double apart[SIDE_MAX * SIDE_MAX][SIDE_MAX * SIDE_MAX];
};

static struct random_mirror mirror;

static float between(double low, double high)
{
    return (float)(low + (high - low) * random_uniform(&mirror.random));
}

static bool one_in(uint64_t number)
{
    return random_below(&mirror.random, number) == 0;
}

static double clip(double value, double low, double high)
{
    return fmin(fmax(value, low), high);
}

static void find_shortest_paths(long width)
{
    long count = (long)mirror.count;
    for (long i = 0; i < count; i++)
        for (long j = 0; j < count; j++) {
            long cells = labs(i % width - j % width) + labs(i / width - j / width);
            bool joined = cells == 1 && mirror.moved[i] && mirror.moved[j];
            mirror.apart[i][j] = i == j ? 0 : joined ? mirror.limits.max_difference : INFINITY;
        }
    for (long via = 0; via < count; via++)
        for (long i = 0; i < count; i++)
            for (long j = 0; j < count; j++)
                mirror.apart[i][j] =
                    fmin(mirror.apart[i][j], mirror.apart[i][via] + mirror.apart[via][j]);
}

/* Dead places make the pupil concave or split it. Every range includes 0, and some pin it there. */
static void draw_mirror(uint64_t seed, int with)
{
    mirror.random = (struct random){seed};
    size_t width = 1 + random_below(&mirror.random, SIDE_MAX);
    size_t height = 1 + random_below(&mirror.random, SIDE_MAX);
    mirror.count = width * height;
    for (size_t i = 0; i < mirror.count; i++) {
        bool pinned = one_in(20);
        mirror.min[i] = pinned ? 0 : between(-1, -0.3);
        mirror.max[i] = pinned ? 0 : between(0.3, 1);
        mirror.moved[i] = !one_in(4);
    }
    mirror.limits = (struct gate_limits){shape_2d(width, height), mirror.min, mirror.max,
                                         .moved = mirror.moved};
    mirror.limits.max_step = with & WITH_STEP ? between(0.02, 0.5) : INFINITY;
    mirror.limits.max_difference = with & WITH_DIFFERENCE ? between(0.02, 0.6) : INFINITY;
    find_shortest_paths((long)width);
}

static struct gate *random_gate(uint64_t seed, int with)
{
    struct error err;
    draw_mirror(seed, with);
    struct gate *gate = gate_create(&mirror.limits, "project", &err);
    assert_ok(gate, err);
    return gate;
}

static struct vector_room random_map(double size)
{
    struct vector_room map = {0};
    for (size_t i = 0; i < mirror.count; i++)
        map.at[i] = between(-size, size);
    return map;
}

/* From maps that no limit touches to those of a wild frame. */
static struct vector_room map_of_any_size(void)
{
    return random_map(one_in(10) ? 1e30 : pow(10, between(-2.5, 0.5)));
}

static struct vector_room copy_of(const float *values)
{
    assert_non_null(values);
    struct vector_room copy = {0};
    memcpy(copy.at, values, mirror.count * sizeof *values);
    return copy;
}

/* At one actuator, the highest allowed shape that is nowhere above `values`. */
static double highest_under(const float *values, size_t actuator)
{
    double value = INFINITY;
    for (size_t i = 0; i < mirror.count; i++)
        value = fmin(value, values[i] + mirror.apart[actuator][i]);
    return value;
}

static double lowest_over(const float *values, size_t actuator)
{
    double value = -INFINITY;
    for (size_t i = 0; i < mirror.count; i++)
        value = fmax(value, values[i] - mirror.apart[actuator][i]);
    return value;
}

/* The map stays just inside the limits, so that rounding does not take it over them. */
static struct vector_room allowed_map(void)
{
    struct vector_room rough = random_map(1), map = {0};
    for (size_t i = 0; i < mirror.count; i++)
        map.at[i] = (float)(0.999 * clip(highest_under(rough.at, i), lowest_over(mirror.min, i),
                                         highest_under(mirror.max, i)));
    return map;
}

static void expect_allowed(const float *map)
{
    for (size_t i = 0; i < mirror.count; i++) {
        assert_true(map[i] >= mirror.min[i] && map[i] <= mirror.max[i]);
        assert_below(map[i] - highest_under(map, i), ROUNDING);
    }
}

static double distance(const float *a, const float *b)
{
    double largest = 0;
    for (size_t i = 0; i < mirror.count; i++)
        largest = fmax(largest, fabs((double)a[i] - b[i]));
    return largest;
}

/* Drafts and commits a map, and holds the write to the step. */
static struct gate_cuts write_map(struct gate *gate, const float *map, const bool *in_use)
{
    struct vector_room before = copy_of(gate_held(gate));
    struct vector_room draft = copy_of(gate_draft(gate, map, zeros.at));
    assert_memory_equal(gate_held(gate), before.at, mirror.count * sizeof(float));
    assert_below(distance(draft.at, before.at), mirror.limits.max_step);
    struct gate_cuts cuts = gate_commit(gate, in_use);
    assert_memory_equal(gate_held(gate), draft.at, mirror.count * sizeof(float));
    return cuts;
}

static void no_write_breaks_a_limit(void **state)
{
    (void)state;
    for (int seed = 0; seed < MIRRORS; seed++) {
        struct gate *gate = random_gate(seed, seed % 4);
        for (int i = 0; i < WRITES; i++) {
            struct vector_room map = map_of_any_size();
            struct gate_cuts cuts = write_map(gate, map.at, NULL);
            expect_allowed(gate_held(gate));
            assert_int_equal(cuts.wanted != NULL, distance(gate_held(gate), map.at) > 0);
            assert_true(!cuts.wanted || distance(cuts.wanted, map.at) == 0);
        }
        gate_free(gate);
    }
}

static void the_range_and_the_step_cut_no_more_than_they_must(void **state)
{
    (void)state;
    for (int seed = 0; seed < MIRRORS; seed++) {
        struct gate *gate = random_gate(seed, seed % 2 ? WITH_STEP : 0);
        struct vector_room held = random_map(2), sum = random_map(1), offset = random_map(1);
        gate_set_held(gate, held.at);
        const float *draft = gate_draft(gate, sum.at, offset.at);
        double step = mirror.limits.max_step;
        for (size_t i = 0; i < mirror.count; i++) {
            double aim = clip((double)sum.at[i] + offset.at[i], mirror.min[i], mirror.max[i]);
            assert_below(fabs(draft[i] - clip(aim, held.at[i] - step, held.at[i] + step)),
                         ROUNDING);
        }
        gate_free(gate);
    }
}

static void an_allowed_map_passes_bit_for_bit(void **state)
{
    (void)state;
    for (int seed = 0; seed < MIRRORS; seed++) {
        struct gate *gate = random_gate(seed, WITH_DIFFERENCE);
        struct vector_room map = allowed_map();
        struct gate_cuts cuts = write_map(gate, map.at, NULL);
        assert_true(distance(gate_held(gate), map.at) == 0 && !cuts.wanted && cuts.clipped == 0);
        gate_free(gate);
    }
}

static void a_rough_map_becomes_the_mean_of_the_shapes_above_and_below(void **state)
{
    (void)state;
    for (int seed = 0; seed < MIRRORS; seed++) {
        struct gate *gate = random_gate(seed, WITH_DIFFERENCE | seed % 2);
        struct vector_room map = map_of_any_size(), in_range = {0};
        for (size_t i = 0; i < mirror.count; i++)
            in_range.at[i] =
                (float)clip(map.at[i], lowest_over(mirror.min, i), highest_under(mirror.max, i));
        const float *rest = gate_destination(gate, map.at, zeros.at);
        for (size_t i = 0; i < mirror.count; i++) {
            double mean = (highest_under(in_range.at, i) + lowest_over(in_range.at, i)) / 2;
            assert_below(fabs(rest[i] - mean), ROUNDING);
        }
        gate_free(gate);
    }
}

static long steps_between(const float *a, const float *b)
{
    return lround(ceil(distance(a, b) / mirror.limits.max_step + 1e-3));
}

static void an_allowed_map_is_reached_as_fast_as_the_step_allows(void **state)
{
    (void)state;
    for (int seed = 0; seed < MIRRORS; seed++) {
        struct gate *gate = random_gate(seed, WITH_STEP | (seed % 2 ? WITH_DIFFERENCE : 0));
        struct vector_room from = allowed_map(), to = allowed_map();
        gate_set_held(gate, from.at);
        for (long i = steps_between(from.at, to.at); i > 0; i--)
            assert_int_equal(write_map(gate, to.at, NULL).clipped, 0);
        assert_true(distance(gate_held(gate), to.at) == 0);
        gate_free(gate);
    }
}

/* Another program has left the mirror rough and outside its range. */
static void a_mirror_outside_its_limits_comes_back_within_the_step(void **state)
{
    (void)state;
    for (int seed = 0; seed < MIRRORS; seed++) {
        struct gate *gate = random_gate(seed, WITH_STEP | (seed % 2 ? WITH_DIFFERENCE : 0));
        struct vector_room left = random_map(1.5);
        gate_set_held(gate, left.at);
        for (long i = steps_between(left.at, zeros.at); i > 0; i--) {
            struct vector_room map = map_of_any_size();
            write_map(gate, map.at, NULL);
        }
        expect_allowed(gate_held(gate));
        gate_free(gate);
    }
}

static void only_what_the_range_cuts_counts_as_clipped(void **state)
{
    (void)state;
    for (int seed = 0; seed < MIRRORS; seed++) {
        struct gate *gate = random_gate(seed, seed % 2 ? WITH_STEP : 0);
        struct vector_room map = random_map(1.2);
        map.at[0] = mirror.max[0]; /* sits at its limit, and is not cut */
        for (int write = 0; write < WRITES; write++) {
            struct gate_cuts cuts = write_map(gate, map.at, mirror.moved);
            const float *held = gate_held(gate);
            size_t clipped = 0, in_use = 0;
            for (size_t i = 0; i < mirror.count; i++) {
                bool cut = (map.at[i] > mirror.max[i] && held[i] == mirror.max[i]) ||
                           (map.at[i] < mirror.min[i] && held[i] == mirror.min[i]);
                clipped += cut;
                in_use += cut && mirror.moved[i];
            }
            assert_int_equal(cuts.clipped, clipped);
            assert_int_equal(cuts.clipped_in_use, in_use);
        }
        gate_free(gate);
    }
}

static void both_sides_of_a_cliff_give_way_and_count_as_clipped(void **state)
{
    (void)state;
    const float min[] = {-1, -1, -1, -1}, max[] = {1, 1, 1, 1};
    const bool moved[] = {true, true, true, true};
    struct gate_limits limits = {shape_2d(4, 1), min, max, INFINITY, 0.6F, .moved = moved};
    struct gate *gate = gate_create(&limits, "project", NULL);
    const struct vector_room cliff = {{0, 0, 1, 1}};
    const double expected[] = {0, 0.2, 0.8, 1};
    assert_below(relative_error(gate_draft(gate, cliff.at, zeros.at), expected, 4), ROUNDING);
    assert_int_equal(gate_commit(gate, NULL).clipped, 2);
    gate_free(gate);
}

static void what_is_not_finite_is_neither_written_nor_held(void **state)
{
    (void)state;
    const float bad[][2] = {{NAN, 0}, {0, NAN}, {INFINITY, 0}, {0, -INFINITY}, {3e38F, 3e38F}};
    for (int seed = 0; seed < MIRRORS; seed++) {
        struct gate *gate = random_gate(seed, seed % 4);
        struct vector_room held = random_map(1), sum = random_map(1), offset = random_map(1);
        size_t place = random_below(&mirror.random, mirror.count);
        gate_set_held(gate, held.at);
        sum.at[place] = bad[seed % COUNT_OF(bad)][0];
        offset.at[place] = bad[seed % COUNT_OF(bad)][1];
        assert_null(gate_draft(gate, sum.at, offset.at));
        assert_null(gate_destination(gate, sum.at, offset.at));
        assert_memory_equal(gate_held(gate), held.at, mirror.count * sizeof(float));

        sum.at[place] = seed % 2 ? NAN : INFINITY;
        gate_set_held(gate, sum.at);
        sum.at[place] = held.at[place];
        assert_memory_equal(gate_held(gate), sum.at, mirror.count * sizeof(float));
        gate_free(gate);
    }
}

static void ranges_are_refused_just_if_no_shape_fits_them(void **state)
{
    (void)state;
    int refused = 0;
    for (int seed = 0; seed < MIRRORS; seed++) {
        draw_mirror(seed, WITH_DIFFERENCE);
        size_t raised = random_below(&mirror.random, mirror.count);
        mirror.min[raised] = between(0, 2);
        mirror.max[raised] = 2;
        struct error err;
        struct gate *gate = gate_create(&mirror.limits, "mirrors.dm", &err);
        assert_int_equal(gate != NULL, mirror.min[raised] <= highest_under(mirror.max, raised));
        if (gate)
            expect_allowed(gate_draft(gate, zeros.at, zeros.at));
        else
            assert_contains(err.text, "mirrors.dm.max_difference");
        refused += !gate;
        gate_free(gate);

        mirror.min[raised] = 3;
        assert_null(gate_create(&mirror.limits, "project", &err));
        assert_contains(err.text, textf("3, is above project.max, 2, for actuator %zu", raised));
    }
    assert_in_range(refused, MIRRORS / 5, 4 * MIRRORS / 5);
}

static void the_gate_keeps_its_own_copy_of_the_range(void **state)
{
    (void)state;
    float min[] = {-1, 0.5F, -3}, max[] = {1, 0.5F, 2};
    struct gate_limits limits = {shape_2d(3, 1), min, max, INFINITY, INFINITY, .moved = NULL};
    struct gate *gate = gate_create(&limits, "project", NULL);
    limits.max_step = 1;
    struct gate *stepped = gate_create(&limits, "project", NULL);
    max[2] = 1;
    struct gate *narrowed = gate_create(&limits, "project", NULL);
    assert_true(gate_same_range(gate, stepped) && !gate_same_range(gate, narrowed));
    assert_true(gate_stroke(gate) == 5 && gate_stroke(narrowed) == 4);
    assert_true(gate_clip(gate, 2, 9) == 2 && gate_clip(gate, 2, -9) == -3);
    assert_true(!gate_pins(gate, 0) && gate_pins(gate, 1));
    gate_free(gate);
    gate_free(stepped);
    gate_free(narrowed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_write_breaks_a_limit),
        cmocka_unit_test(the_range_and_the_step_cut_no_more_than_they_must),
        cmocka_unit_test(an_allowed_map_passes_bit_for_bit),
        cmocka_unit_test(a_rough_map_becomes_the_mean_of_the_shapes_above_and_below),
        cmocka_unit_test(an_allowed_map_is_reached_as_fast_as_the_step_allows),
        cmocka_unit_test(a_mirror_outside_its_limits_comes_back_within_the_step),
        cmocka_unit_test(only_what_the_range_cuts_counts_as_clipped),
        cmocka_unit_test(both_sides_of_a_cliff_give_way_and_count_as_clipped),
        cmocka_unit_test(what_is_not_finite_is_neither_written_nor_held),
        cmocka_unit_test(ranges_are_refused_just_if_no_shape_fits_them),
        cmocka_unit_test(the_gate_keeps_its_own_copy_of_the_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
