/* The resident and cuBLAS engines on a real card. An argument picks tests by a pattern. */
#include "base/clock.h"
#include "base/memory.h"
#include "lib/device/cuda.h"
#include "tests/support/split_cases.h"
#include "tests/support/testing.h"
#include "tools/cuda/module.h"

/* The last is for a host with a second card. */
static const char *const device_lists[] = {"cuda:0", "cuda:0,cuda:0", "cuda:0,cpu",
                                           "cuda:1,cuda:0"};

static void check_lists(void (*check)(const char *, enum engine, enum precision),
                        enum engine engine)
{
    need_card();
    for (size_t i = 0; i < COUNT_OF(device_lists) - (cuda_card_count(NULL) < 2); i++) {
        check(device_lists[i], engine, PRECISION_FLOAT32);
        if (engine == ENGINE_RESIDENT)
            check(device_lists[i], engine, PRECISION_INT16);
    }
}

static void resident_gives_the_bits_of_the_cpu(void **state)
{
    (void)state;
    check_lists(check_awkward_shapes, ENGINE_RESIDENT);
}

static void resident_swaps_matrices(void **state)
{
    (void)state;
    check_lists(check_swaps_and_cancels, ENGINE_RESIDENT);
}

static void both_take_columns_as_they_come(void **state)
{
    (void)state;
    check_lists(check_announced_ranges, ENGINE_RESIDENT);
    check_announced_ranges("cuda:0,cpu", ENGINE_CUBLAS, PRECISION_FLOAT32);
}

static void slices_give_the_bits_of_whole_frames(void **state)
{
    (void)state;
    check_lists(check_sliced_frames, ENGINE_RESIDENT);
    check_sliced_frames("cuda:0", ENGINE_CUBLAS, PRECISION_FLOAT32);
}

/* The second pause is so long that the kernel gives up, and is started again. */
static void a_frame_may_pause_between_slices(void **state)
{
    (void)state;
    need_card();
    struct problem problem = problem_make(3000, 400, 12);
    problem_slice(&problem, READOUT_IN_ORDER, 2);
    struct split *split = split_open_for(&problem, "cuda:0", ENGINE_RESIDENT, PRECISION_FLOAT32);
    split_take(split, &problem);
    check_sliced_frame(&problem, split, ENGINE_RESIDENT, PRECISION_FLOAT32);
    for (int64_t pause_ms = 300; pause_ms <= 3000; pause_ms *= 10) {
        float *x = send_slices(&problem, split, 1);
        clock_sleep(pause_ms * NS_PER_MS);
        memcpy(x + 1500, problem.x + 1500, 1500 * sizeof *x);
        assert_true(split_finish(split, problem.y));
        split_rest(split);
        assert_below(problem_error(&problem), 1e-6);
        check_sliced_frame(&problem, split, ENGINE_RESIDENT, PRECISION_FLOAT32);
    }
    split_close_last();
    problem_free(&problem);
}

static void the_baseline_matches_float64(void **state)
{
    (void)state;
    need_card();
    setenv(BASELINE_VARIABLE, "1000", 1);
    for (size_t slices = 1; slices <= 4; slices += 3) {
        struct problem problem = problem_make(4225, 81, 13);
        problem_slice(&problem, READOUT_FROM_BOTH_EDGES, slices);
        struct split *split = split_open_for(&problem, "cuda:0", ENGINE_CUBLAS, PRECISION_FLOAT32);
        split_take(split, &problem);
        check_sliced_frame(&problem, split, ENGINE_CUBLAS, PRECISION_FLOAT32);
        send_slices(&problem, split, slices - 1);
        split_cancel(split);
        split_rest(split);
        check_frame(&problem, split, ENGINE_CUBLAS, PRECISION_FLOAT32);
        split_close_last();
        problem_free(&problem);
    }
    unsetenv(BASELINE_VARIABLE);
}

static void two_stages_share_two_cards(void **state)
{
    (void)state;
    if (cuda_card_count(NULL) < 2)
        skip_because("no second GPU");
    struct chain chain = chain_open("cuda:0,cuda:1", "cuda:1");
    for (int frame = 0; frame < 100; frame++)
        assert_true(chain_try_frame(&chain));
    chain_close(&chain);
}

static void cublas_matches_float64(void **state)
{
    (void)state;
    check_lists(check_awkward_shapes, ENGINE_CUBLAS);
}

static void cublas_swaps_matrices(void **state)
{
    (void)state;
    check_lists(check_swaps_and_cancels, ENGINE_CUBLAS);
}

static void check_shape(size_t columns, size_t rows, const char *devices, enum precision precision)
{
    struct problem problem = problem_make(columns, rows, 7);
    struct split *split = split_open_for(&problem, devices, ENGINE_RESIDENT, precision);
    split_take(split, &problem);
    for (int frame = 0; frame < 2; frame++)
        check_frame(&problem, split, ENGINE_RESIDENT, precision);
    problem_slice(&problem, READOUT_FROM_BOTH_EDGES, 3);
    split_take(split, &problem);
    for (int frame = 0; frame < 3; frame++)
        check_sliced_frame(&problem, split, ENGINE_RESIDENT, precision);
    split_close_last();
    problem_free(&problem);
}

static void resident_streams_what_the_chip_cannot_hold(void **state)
{
    (void)state;
    need_card();
    check_shape(19078, 2100, "cuda:0", PRECISION_FLOAT32);
    check_shape(19078, 2100, "cuda:0", PRECISION_INT16);
}

/* With few segments many blocks share each; with a few more than blocks, neighbours do. */
static void resident_blocks_share_segments(void **state)
{
    (void)state;
    need_card();
    check_shape(90, 30001, "cuda:0", PRECISION_FLOAT32);
    check_shape(90, 30001, "cuda:0", PRECISION_INT16);
    check_shape(70001, 700, "cuda:0", PRECISION_FLOAT32);
    check_shape(70001, 700, "cuda:0", PRECISION_INT16);
}

static void resident_takes_more_rows_than_it_has_threads(void **state)
{
    (void)state;
    need_card();
    check_shape(100, 70001, "cuda:0", PRECISION_FLOAT32);
    check_shape(1000, 20001, "cuda:0", PRECISION_INT16);
}

static void resident_takes_an_input_beyond_shared_memory(void **state)
{
    (void)state;
    need_card();
    for (enum precision precision = PRECISION_FLOAT32; precision <= PRECISION_INT16; precision++)
        check_shape(2000003, 8, "cuda:0,cuda:0,cuda:0,cuda:0", precision);
}

static void two_stages_share_a_card(void **state)
{
    (void)state;
    need_card();
    struct problem problems[2] = {problem_make(3000, 400, 9), problem_make(400, 2500, 10)};
    struct device_id lists[2][DEVICES_MAX];
    struct split_request requests[2];
    for (int s = 0; s < 2; s++)
        requests[s] =
            request_for(&problems[s], "cuda:0", ENGINE_RESIDENT, PRECISION_FLOAT32, lists[s]);
    struct error err;
    struct device_pool *pool = device_pool_plan(requests, 2, 0, &err);
    assert_ok(pool && device_pool_open(pool, NULL, NULL, &err) == 0, err);
    struct split *splits[] = {device_pool_split(pool, 0), device_pool_split(pool, 1)};
    for (int turn = 0; turn < 8; turn++) {
        if (turn < 4) /* the second time, beside both kernels */
            split_take(splits[turn % 2], &problems[turn % 2]);
        check_frame(&problems[turn % 2], splits[turn % 2], ENGINE_RESIDENT, PRECISION_FLOAT32);
    }
    device_pool_close(pool);
    problem_free(&problems[0]);
    problem_free(&problems[1]);
}

static void frame_numbers_wrap_around(void **state)
{
    (void)state;
    need_card();
    struct problem problem = problem_make(40, 40, 11);
    struct split *split = split_open_for(&problem, "cuda:0", ENGINE_RESIDENT, PRECISION_FLOAT32);
    split_take(split, &problem);
    for (int frame = 0; frame < 70000; frame++) {
        assert_true(problem_try_frame(&problem, split));
        assert_below(problem_error(&problem), 1e-6);
    }
    split_close_last();
    problem_free(&problem);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resident_gives_the_bits_of_the_cpu),
        cmocka_unit_test(resident_swaps_matrices),
        cmocka_unit_test(both_take_columns_as_they_come),
        cmocka_unit_test(slices_give_the_bits_of_whole_frames),
        cmocka_unit_test(a_frame_may_pause_between_slices),
        cmocka_unit_test(the_baseline_matches_float64),
        cmocka_unit_test(two_stages_share_two_cards),
        cmocka_unit_test(cublas_matches_float64),
        cmocka_unit_test(cublas_swaps_matrices),
        cmocka_unit_test(resident_streams_what_the_chip_cannot_hold),
        cmocka_unit_test(resident_blocks_share_segments),
        cmocka_unit_test(resident_takes_more_rows_than_it_has_threads),
        cmocka_unit_test(resident_takes_an_input_beyond_shared_memory),
        cmocka_unit_test(two_stages_share_a_card),
        cmocka_unit_test(frame_numbers_wrap_around),
    };
    cuda_tools_supply_engines(); /* for the baseline */
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
