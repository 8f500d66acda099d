#include <math.h>

#include "lib/io/axes.h"
#include "lib/io/index_map.h"
#include "tests/support/testing.h"

static void swapped_axes_are_named(void **state)
{
    (void)state;
    struct error err;
    assert_int_equal(axes_check(shape_3d(4, 6, 3), "a.fits", shape_2d(6, 4), "stream 'wfs'", &err),
                     -1);
    assert_contains(err.text, "a.fits has slices of [4, 6], but stream 'wfs' is [6, 4]");
}

static void vectors_and_equal_or_other_sizes_pass(void **state)
{
    (void)state;
    const struct shape others[] = {shape_2d(6, 4),  shape_3d(6, 4, 9), shape_1d(24),
                                   shape_2d(1, 24), shape_2d(24, 1),   shape_2d(4, 7)};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
        assert_int_equal(axes_check(shape_2d(6, 4), "a", others[i], "b", NULL), 0);
        assert_int_equal(axes_check(others[i], "a", shape_2d(6, 4), "b", NULL), 0);
    }
}

static void expect_plain(enum element_type type, const double stored[6], const double wanted[6])
{
    struct array mask;
    struct error err;
    assert_ok(array_create(&mask, shape_2d(3, 2), type, &err) == 0, err);
    elements_convert(mask.data, type, stored, ELEMENT_F64, 6);
    mask_make_plain(&mask);
    double found[6];
    elements_convert(found, ELEMENT_F64, mask.data, type, 6);
    array_free(&mask);
    assert_memory_equal(found, wanted, sizeof found);
}

static void index_maps_become_plain(void **state)
{
    (void)state;
    const double plain[] = {0, 1, 1, 1, 1, 0};
    const enum element_type types[] = {ELEMENT_I8, ELEMENT_I32, ELEMENT_F32, ELEMENT_F64};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        expect_plain(types[i], (double[]){-1, 0, 1, 2, 3, -1}, plain);
    const double maps[][6] = {{-1, 1, 2, 4, 7, -1}, {-1, 1, 3, 0, 2, -1}, {0, 1, 2, 3, 4, 0},
                              {0, 4, 2, 5, 1, 0},   {-2, 0, 1, 2, 3, -1}, {NAN, 1, 2, 3, 4, -99}};
    for (size_t i = 0; i < sizeof maps / sizeof *maps; i++)
        expect_plain(ELEMENT_F64, maps[i], plain);
    expect_plain(ELEMENT_U16, (double[]){6, 1, 2, 3, 4, 5}, (double[]){1, 1, 1, 1, 1, 1});
}

static void a_single_zero_without_other_marks_is_doubtful(void **state)
{
    (void)state;
    double values[] = {0, 1, 2, 3, 4, 5};
    struct array mask = {shape_2d(3, 2), 6, ELEMENT_F64, .f64 = values};
    struct error err;
    assert_int_equal(mask_check(&mask, "map.fits", &err), -1);
    assert_contains(err.text, "map.fits is an index map whose only 0");
    expect_plain(ELEMENT_F64, values, (double[]){0, 1, 1, 1, 1, 1});
    values[5] = -1;
    assert_int_equal(mask_check(&mask, "map.fits", &err), 0);
}

static void masks_and_weights_stay(void **state)
{
    (void)state;
    const double masks[][6] = {
        {0, 1, 1, 1, 1, 0},   {-1, 1, -1, 1, -1, -1}, {-1, 0, 0, 1, 1, -1},
        {0, 0, 2, 2, 0, 0},   {0, 10, 20, 30, 40, 0}, {-1, 0, 1, 2.5, 3, -1},
        {-1, 2, 2, 2, 2, -1}, {1, 1, 1, 1, NAN, 0},   {-1, 0, 1, 2, INFINITY, -1}};
    for (size_t i = 0; i < sizeof masks / sizeof *masks; i++)
        expect_plain(ELEMENT_F64, masks[i], masks[i]);
}

static void a_wiring_map_is_the_same_from_0_and_from_1(void **state)
{
    (void)state;
    const char *texts[] = {"-1 4 0\n1 -1 3\n", "0 5 1\n2 0 4\n", "nan 5 1\n2 -3 4\n"};
    const struct index_entry wanted[] = {{2, 0}, {3, 1}, {5, 3}, {1, 4}};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        struct index_map map;
        struct error err;
        write_text("wiring.txt", texts[i]);
        assert_ok(index_map_load(&map, "wiring.txt", &err) == 0, err);
        assert_true(map.used == 4 && map.length == 5 && !map.in_order);
        assert_memory_equal(map.entries, wanted, sizeof wanted);
        index_map_free(&map);
    }
}

static void a_bad_wiring_map_is_refused(void **state)
{
    (void)state;
    const char *cases[][2] = {{"0 2 1 2", "elements 1 and 3 both have the number 2"},
                              {"0 1 2.5", "element 2 is 2.5"},
                              {"0 0 -1", "no element has a number"},
                              {"0 1 65535", "mark unused ones with -1"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct index_map map;
        struct error err;
        write_text("wiring.txt", cases[i][0]);
        assert_int_equal(index_map_load(&map, "wiring.txt", &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(swapped_axes_are_named),
        scratch_test(vectors_and_equal_or_other_sizes_pass),
        scratch_test(index_maps_become_plain),
        scratch_test(a_single_zero_without_other_marks_is_doubtful),
        scratch_test(masks_and_weights_stay),
        scratch_test(a_wiring_map_is_the_same_from_0_and_from_1),
        scratch_test(a_bad_wiring_map_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
