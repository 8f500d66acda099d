/* A recorded state is restored by the names of its pieces, whichever release wrote it. */
#include <stdlib.h>

#include "base/memory.h"
#include "lib/pipeline/saved_state.h"
#include "lib/record/state_pieces.h"
#include "tests/support/testing.h"

enum { SIZE = 10 };

/* Two parts, of which the first has a piece that release 0.2.0 lacked. */
static const struct generation *made_up_generation(void)
{
    static struct part first, second;
    static struct generation generation = {.parts = {&first, &second}};
    first = (struct part){.name = "first", .state_size = 2};
    second = (struct part){.name = "second", .place = 1, .state_size = 1};
    assert_int_equal(part_add_state(&first, "new", 3), 2);
    assert_int_equal(saved_state_size(&generation), SIZE);
    return &generation;
}

/* The recorded state is 1, 2, 3 and so on. `expected` is NULL if that must not fit. */
static void check(long version, const char *pieces, size_t size, const float *expected)
{
    static const float recorded[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    struct telemetry_file file = {.version = version, .state_pieces = (char *)pieces};
    struct telemetry_record record = {&file, .state = recorded, .state_size = size};
    float state[SIZE] = {0};
    assert_int_equal(state_pieces_convert(&record, made_up_generation(), state), expected != NULL);
    if (expected)
        assert_memory_equal(state, expected, sizeof state);
}

static void the_pieces_that_are_written_are_read_back(void **state)
{
    (void)state;
    char *text = state_pieces_text(made_up_generation());
    assert_string_equal(text, "loop:3 first:2 first/new:3 second:1 zeroing:1");
    check(2, text, SIZE, (float[]){1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
    free(text);
}

static void a_piece_that_the_file_lacks_has_no_history(void **state)
{
    (void)state;
    const float without_new[SIZE] = {1, 2, 3, 4, 5, 0, 0, 0, 6, 7};
    check(2, "loop:3 first:2 second:1 zeroing:1", 7, without_new);
    check(2, NULL, 7, without_new);
    check(1, NULL, 5, (float[SIZE]){1, 2, 3, 4, 5});
}

static void a_piece_of_a_later_release_is_passed_over(void **state)
{
    (void)state;
    check(2, "loop:3 first:2 first/newer:5 second:1 zeroing:1", 12,
          (float[]){1, 2, 3, 4, 5, 0, 0, 0, 11, 12});
}

static void other_sizes_and_damaged_names_do_not_fit(void **state)
{
    (void)state;
    check(2, NULL, 5, NULL);
    check(2, NULL, SIZE, NULL);
    static const char *const cards[] = {"loop:3 first:3 zeroing:1", "loop:3 other:5", "loop:3",
                                        "loop:3 other:-1 more:5",   "loop:3 first",   "loop::"};
    for (size_t i = 0; i < COUNT_OF(cards); i++)
        check(2, cards[i], 7, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_pieces_that_are_written_are_read_back),
        cmocka_unit_test(a_piece_that_the_file_lacks_has_no_history),
        cmocka_unit_test(a_piece_of_a_later_release_is_passed_over),
        cmocka_unit_test(other_sizes_and_damaged_names_do_not_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
