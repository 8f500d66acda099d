/* Several cards that compute, die and hang: those of tests/module/made_up_cards.c. */
#include <math.h>
#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/device/node.h"
#include "tests/support/faulty_device.h"
#include "tests/support/split_cases.h"

static struct made_up_card *cards;

static void any_list_of_cards_gives_the_same_bits(void **state)
{
    (void)state;
    check_awkward_shapes("cuda:0,cuda:1,cuda:2", ENGINE_AUTO, PRECISION_FLOAT32);
    check_swaps_and_cancels("cpu,cuda:1,cuda:0,cuda:1,cuda:0", ENGINE_AUTO, PRECISION_INT16);
    check_announced_ranges("cuda:0,cuda:1,cpu,cuda:2", ENGINE_AUTO, PRECISION_FLOAT32);
}

static void each_card_reads_its_own_x_as_it_comes(void **state)
{
    (void)state;
    struct problem problem = problem_make(640, 300, 1);
    struct split *split =
        split_open_for(&problem, "cuda:0,cuda:1,cuda:2", ENGINE_AUTO, PRECISION_FLOAT32);
    split_take(split, &problem);
    float *x = split_begin(split);
    assert_ptr_equal(cards[0].x, x);
    assert_true(cards[1].x != x && cards[2].x != x && cards[1].x != cards[2].x);
    for (size_t c = 0; c < 640; c++)
        x[c] = (float)c;
    cards[1].columns_announced = 0;
    /* Segments have 32 columns here, and this holds the second to the fourth. */
    split_announce(split, 20, 140);
    await(cards[1].columns_announced == 96);
    assert_memory_equal(cards[1].x + 32, x + 32, 96 * sizeof *x);
    assert_true(isnan(cards[1].x[31]) && isnan(cards[1].x[128]));
    assert_true(split_finish(split, problem.y));
    assert_int_equal(cards[1].columns_announced, 640);
    split_rest(split);
    split_close_last();
    problem_free(&problem);
}

static void expect_lost(const struct split *split, size_t place, const char *device,
                        const char *cause)
{
    struct band_status bands[DEVICES_MAX];
    assert_true(place < split_status(split, bands));
    assert_string_equal(bands[place].device, device);
    assert_non_null(bands[place].failure);
    assert_contains(bands[place].failure, cause);
}

static void expect_all_rows_on(const struct chain *chain, const char *device)
{
    for (size_t s = 0; s < 2; s++)
        assert_int_equal(rows_on(chain->splits[s], device), chain->problems[s].view.rows);
}

static void a_dead_card_is_lost_to_all_its_multiplies(void **state)
{
    (void)state;
    struct chain chain = chain_open("cuda:0", "cuda:0");
    assert_true(chain_try_frame(&chain));
    assert_false(device_pool_needs_recovery(chain.pool));
    cards[0].failed_uploads = 0;
    write_text("cuda:0.dead", "");
    assert_false(chain_try_frame(&chain));
    /* The second never ran on the dead card. */
    expect_lost(chain.splits[1], 0, "cuda:0", "the test's device failed");
    chain_recover(&chain);
    assert_int_equal(cards[0].failed_uploads + cards[0].open_bands, 0);
    /* Not on cuda:1, which the settings did not give us. */
    expect_all_rows_on(&chain, "cpu");
    expect_lost(chain.splits[0], 0, "cuda:0", "the test's device failed");
    chain_close(&chain);
}

static void rows_move_to_the_surviving_cards_and_then_to_the_cpu(void **state)
{
    (void)state;
    struct chain chain = chain_open("cuda:0,cuda:1", "cuda:0");
    write_text("cuda:0.hangs", "");
    assert_false(chain_try_frame(&chain));
    chain_recover(&chain);
    expect_all_rows_on(&chain, "cuda:1");
    assert_int_equal(device_pool_plan_of(chain.pool, 0)->bands[0].multiprocessors +
                         device_pool_plan_of(chain.pool, 1)->bands[0].multiprocessors,
                     100);
    write_text("cuda:1.fails", "");
    assert_false(chain_try_frame(&chain));
    chain_recover(&chain);
    expect_all_rows_on(&chain, "cpu");
    expect_lost(chain.splits[1], 0, "cuda:0", "hangs");
    expect_lost(chain.splits[1], 1, "cuda:1", "failed");
    chain_close(&chain);
}

static void a_failed_upload_is_a_loss(void **state)
{
    (void)state;
    struct chain chain = chain_open("cuda:0,cuda:1", "cpu");
    struct problem next =
        problem_make(chain.problems[0].view.columns - 100, chain.problems[0].view.rows, 9);
    write_text("cuda:1.fails-loads", "");
    struct error err;
    struct split_matrix *matrix = split_load(chain.splits[0], &next.view, &err);
    assert_ok(matrix, err);
    expect_lost(chain.splits[0], 1, "cuda:1", "the test's upload failed");
    assert_false(chain_try_frame(&chain));
    /* Both the matrix in use and its successor are there afterwards. */
    chain_recover(&chain);
    split_use(chain.splits[0], matrix);
    check_frame(&next, chain.splits[0], ENGINE_AUTO, PRECISION_FLOAT32);
    chain_close(&chain);
    problem_free(&next);
}

static void a_card_that_fails_during_a_recovery_is_lost_too(void **state)
{
    (void)state;
    static const char *const faults[] = {"cuda:1.fails-opens", "cuda:1.fails-loads"};
    write_text("cuda:0.fails", "");
    for (size_t i = 0; i < 2; i++) {
        struct chain chain = chain_open("cuda:0", "cuda:1");
        write_text(faults[i], "");
        assert_false(chain_try_frame(&chain));
        chain_recover(&chain);
        expect_all_rows_on(&chain, "cpu");
        expect_lost(chain.splits[1], 0, "cuda:1", i ? "upload failed" : "does not open");
        chain_close(&chain);
        unlink(faults[i]);
    }
}

static bool is_mapped(const float *pages)
{
    unsigned char resident;
    return mincore((void *)pages, 1, &resident) == 0;
}

static void a_thread_stuck_in_a_card_is_left_behind(void **state)
{
    (void)state;
    int open_before = cards[1].open_bands;
    struct chain chain = chain_open("cuda:0,cuda:1", "cuda:0");
    struct problem next =
        problem_make(chain.problems[0].view.columns, chain.problems[0].view.rows, 9);
    assert_true(chain_try_frame(&chain));
    size_t finished = cards[1].frames_finished;
    write_text("cuda:1.stalls", "");
    assert_false(chain_try_frame(&chain));
    expect_lost(chain.splits[0], 1, "cuda:1", "its thread stopped answering");
    /* A swap does not wait for the stuck thread. */
    split_take(chain.splits[0], &next);
    split_unload(chain.matrices[0]);
    problem_free(&chain.problems[0]);
    chain.problems[0] = next;
    chain_recover(&chain);
    expect_all_rows_on(&chain, "cuda:0");
    chain_close(&chain);
    assert_int_equal(cards[1].frames_finished, finished);
    /* Its band was not closed, and its x is still there, cleared by the halt. */
    assert_int_equal(cards[1].open_bands, open_before + 1);
    assert_true(is_mapped(cards[1].x));
    unlink("cuda:1.stalls");
    await(cards[1].frames_finished > finished);
    assert_true(cards[1].last_row == 0);
}

static void a_multiply_that_a_loss_does_not_concern_keeps_its_bands(void **state)
{
    (void)state;
    /* The first multiply stays on cuda:0 alone, which is three times as fast as cuda:1. */
    struct chain chain = chain_open("cuda:0,cuda:2", "cuda:1");
    assert_true(chain_try_frame(&chain));
    int opened = cards[1].bands_opened;
    write_text("cuda:2.dead", "");
    assert_false(chain_try_frame(&chain));
    check_frame(&chain.problems[1], chain.splits[1], ENGINE_RESIDENT, PRECISION_FLOAT32);
    chain_recover(&chain);
    assert_int_equal(rows_on(chain.splits[0], "cuda:0"), chain.problems[0].view.rows);
    assert_int_equal(cards[1].bands_opened, opened);
    chain_close(&chain);
}

static void an_x_that_stays_pinned_serves_the_next_bands(void **state)
{
    (void)state;
    struct chain chain = chain_open("cuda:0,cuda:1", "cpu");
    const float *pinned = cards[0].x;
    write_text("cuda:0.stuck", "");
    write_text("cuda:1.dead", "");
    assert_false(chain_try_frame(&chain));
    chain_recover(&chain);
    assert_ptr_equal(cards[0].x, pinned);
    /* The card would now let go of the new band's x, but the old band still pins it. */
    unlink("cuda:0.stuck");
    chain_close(&chain);
    assert_true(is_mapped(pinned));
}

static void x_is_freed_unless_a_stuck_kernel_has_it(void **state)
{
    (void)state;
    static const char *const faults[] = {"cuda:0.stuck", "cuda:1.stuck"};
    for (size_t stuck = 0; stuck < 2; stuck++) {
        struct chain chain = chain_open("cuda:0,cuda:1", "cpu");
        write_text(faults[stuck], "");
        chain_close(&chain);
        assert_true(is_mapped(cards[stuck].x));
        assert_false(is_mapped(cards[1 - stuck].x));
        unlink(faults[stuck]);
    }
}

struct lead {
    struct chain *chain;
    atomic_bool stop;
    atomic_size_t good, failed, wrong;
};

/* The same x on every frame, so that every y must be the first one. */
static void *run_frames(void *argument)
{
    struct lead *lead = argument;
    const struct problem *problem = &lead->chain->problems[1];
    struct split *split = lead->chain->splits[1];
    float *y = must_alloc(problem->view.rows, sizeof *y);
    while (!lead->stop) {
        memcpy(split_begin(split), problem->x, problem->view.columns * sizeof(float));
        split_announce(split, 0, problem->view.columns / 2);
        bool whole = split_finish(split, y);
        split_rest(split);
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits are to be the same */
        lead->wrong += whole && memcmp(y, problem->y, problem->view.rows * sizeof *y) != 0;
        atomic_fetch_add(whole ? &lead->good : &lead->failed, 1);
    }
    free(y);
    return NULL;
}

static void *read_status(void *argument)
{
    struct lead *lead = argument;
    for (; !lead->stop; clock_sleep(50 * NS_PER_US)) {
        struct band_status bands[DEVICES_MAX];
        size_t rows = 0;
        for (size_t i = split_status(lead->chain->splits[1], bands); i-- > 0;)
            rows += bands[i].rows;
        lead->wrong += rows != lead->chain->problems[1].view.rows;
    }
    return NULL;
}

static void frames_and_status_go_on_during_recoveries(void **state)
{
    (void)state;
    struct chain chain = chain_open("cuda:1", "cuda:0,cuda:1,cuda:2");
    assert_true(chain_try_frame(&chain));
    struct lead lead = {.chain = &chain};
    pthread_t threads[2];
    assert_int_equal(pthread_create(&threads[0], NULL, run_frames, &lead), 0);
    assert_int_equal(pthread_create(&threads[1], NULL, read_status, &lead), 0);
    for (int card = 0; card < 3; card++) {
        size_t failed = lead.failed;
        write_text(textf("cuda:%d.dead", card), "");
        await(lead.failed > failed);
        struct error err;
        assert_ok(device_pool_change(chain.pool, false, &err) == 0, err);
        size_t good = lead.good;
        await(lead.good > good + 3);
    }
    lead.stop = true;
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    assert_int_equal(lead.wrong, 0);
    expect_all_rows_on(&chain, "cpu");
    chain_close(&chain);
}

static int present_policy(void)
{
    int mode;
    return get_mempolicy(&mode, NULL, 0, NULL, 0) == 0 ? mode : -1;
}

static void memory_comes_from_the_node_of_its_device(void **state)
{
    (void)state;
    int node = node_of_processor(sched_getcpu());
    if (node < 0 || present_policy() != MPOL_DEFAULT)
        skip_because("this process cannot choose its NUMA node");
    cards[1].card.node = node;
    struct chain chain = chain_open("cuda:0,cuda:1", "cpu");
    assert_true(cards[1].open_node == node && cards[1].load_node == node);
    assert_true(cards[0].open_node == -1 && cards[0].load_node == -1);
    assert_int_equal(present_policy(), MPOL_DEFAULT);
    int found = -1;
    assert_int_equal(get_mempolicy(&found, NULL, 0, (void *)cards[1].x, MPOL_F_NODE | MPOL_F_ADDR),
                     0);
    assert_int_equal(found, node);
    chain_close(&chain);
}

int main(void)
{
    use_made_up_cards();
    cards = made_up_cards()->cards;
    const struct CMUnitTest tests[] = {
        scratch_test(any_list_of_cards_gives_the_same_bits),
        scratch_test(each_card_reads_its_own_x_as_it_comes),
        scratch_test(a_dead_card_is_lost_to_all_its_multiplies),
        scratch_test(rows_move_to_the_surviving_cards_and_then_to_the_cpu),
        scratch_test(a_failed_upload_is_a_loss),
        scratch_test(a_card_that_fails_during_a_recovery_is_lost_too),
        scratch_test(a_thread_stuck_in_a_card_is_left_behind),
        scratch_test(a_multiply_that_a_loss_does_not_concern_keeps_its_bands),
        scratch_test(an_x_that_stays_pinned_serves_the_next_bands),
        scratch_test(x_is_freed_unless_a_stuck_kernel_has_it),
        scratch_test(frames_and_status_go_on_during_recoveries),
        scratch_test(memory_comes_from_the_node_of_its_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
