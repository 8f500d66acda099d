/* Bands on real workers over loopback, with this thread as the lead. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/memory.h"
#include "tests/support/faulty_device.h"
#include "tests/support/worker_returns.h"

static void frames_swaps_and_cancels_give_the_local_bits_over_tcp(void **state)
{
    (void)state;
    need_workers();
    setenv("UCX_TLS", "tcp", 1);
    struct test_worker worker = worker_start();
    check_swaps_and_cancels(textf("%s/cpu,cpu,%s/cpu", worker.address, worker.address), ENGINE_AUTO,
                            PRECISION_INT16);
    unsetenv("UCX_TLS");
    await(worker_said(worker, "over tcp/lo"));
    worker_stop(worker);
}

static void slices_give_the_local_bits_on_a_workers_card_over_shared_memory(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start();
    const char *devices = textf("%s/cuda:0", worker.address);
    check_announced_ranges(devices, ENGINE_RESIDENT, PRECISION_FLOAT32);
    check_sliced_frames(devices, ENGINE_RESIDENT, PRECISION_INT16);
    await(worker_said(worker, "over sysv/memory"));
    worker_stop(worker);
}

static void check_memory(const char *transport, size_t bands, enum precision precision)
{
    enum { COLUMNS = 8000, ROWS = 4000 };
    setenv("UCX_TLS", transport, 1);
    struct test_worker worker = worker_start();
    const char *devices = textf("%s/cpu", worker.address);
    while (--bands > 0)
        devices = textf("%s,%s/cpu", devices, worker.address);
    struct problem problem = problem_make(COLUMNS, ROWS, 1);
    struct split *split = split_open_for(&problem, devices, ENGINE_AUTO, precision);
    unsetenv("UCX_TLS");
    split_take(split, &problem);
    split_take(split, &problem);
    check_frame(&problem, split, ENGINE_AUTO, precision);
    double beyond = 1024.0 * (double)worker_status(worker, "VmHWM") -
                    2.0 * COLUMNS * ROWS * (double)precision_bytes(precision);
    print_message("%.0f MB beyond two copies, over %s\n", beyond / 1e6, transport);
    assert_below(beyond, 100e6);
    split_close_last();
    await(worker_status(worker, "VmRSS") < 50000);
    problem_free(&problem);
    worker_stop(worker);
}

/* The matrix has 128 MB in float32, so a further copy would show. */
static void a_worker_holds_two_copies_of_its_rows_and_little_more(void **state)
{
    (void)state;
    need_workers();
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip_because("a sanitizer has memory of its own");
#endif
    check_memory("sysv", 1, PRECISION_FLOAT32);
    check_memory("tcp", 16, PRECISION_INT16);
}

struct rig {
    struct problem problem;
    struct device_pool *pool;
    struct split *split;
    int result;
    struct error err;
    atomic_bool done;
};

static void rig_open(struct rig *rig, size_t columns, size_t rows, const char *devices)
{
    struct device_id list[DEVICES_MAX];
    *rig = (struct rig){.problem = problem_make(columns, rows, 1)};
    struct split_request request =
        request_for(&rig->problem, devices, ENGINE_AUTO, PRECISION_FLOAT32, list);
    rig->pool = device_pool_plan(&request, 1, 1, &rig->err);
    assert_ok(rig->pool && device_pool_open(rig->pool, NULL, NULL, &rig->err) == 0, rig->err);
    rig->split = device_pool_split(rig->pool, 0);
    split_take(rig->split, &rig->problem);
}

static void rig_frame(struct rig *rig)
{
    check_frame(&rig->problem, rig->split, ENGINE_AUTO, PRECISION_FLOAT32);
}

static void rig_close(struct rig *rig)
{
    device_pool_close(rig->pool);
    problem_free(&rig->problem);
}

static const char *failure_of(const struct rig *rig, const char *device)
{
    struct band_status bands[DEVICES_MAX];
    for (size_t i = 0, count = split_status(rig->split, bands); i < count; i++)
        if (strcmp(bands[i].device, device) == 0)
            return bands[i].failure ? bands[i].failure : "";
    fail_because("%s is not in the status", device);
}

static void expect_loss(struct rig *rig, const char *device, const char *reason)
{
    assert_false(problem_try_frame(&rig->problem, rig->split));
    assert_ok(device_pool_change(rig->pool, false, &rig->err) == 0, rig->err);
    assert_contains(failure_of(rig, device), reason);
    assert_int_equal(rows_on(rig->split, device), 0);
    rig_frame(rig);
}

static void *take_back(void *argument)
{
    struct rig *rig = argument;
    rig->result = device_pool_change(rig->pool, false, &rig->err);
    rig->done = true;
    return NULL;
}

/* No frame may fail meanwhile. */
static int take_back_beside_frames(struct rig *rig)
{
    pthread_t thread;
    await(device_pool_wants_change(rig->pool, false));
    rig->done = false;
    assert_int_equal(pthread_create(&thread, NULL, take_back, rig), 0);
    await((rig_frame(rig), rig->done));
    pthread_join(thread, NULL);
    rig_frame(rig);
    return rig->result;
}

static void a_worker_that_hangs_is_lost_and_returns_without_the_loss_of_a_frame(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start(), other = worker_start();
    const char *device = textf("%s/cpu", worker.address);
    struct rig rig;
    rig_open(&rig, 300, 128, textf("%s/cpu,%s", other.address, device));
    rig_frame(&rig);
    kill(worker.process.pid, SIGSTOP);
    await(strstr(read_text(textf("/proc/%d/stat", worker.process.pid)), ") T"));
    expect_loss(&rig, device, "no answer came in time");
    /* It now answers the frame that was given up, which must go nowhere. */
    kill(worker.process.pid, SIGCONT);
    assert_ok(take_back_beside_frames(&rig) == 0, rig.err);
    assert_int_equal(rows_on(rig.split, device), 64);
    assert_string_equal(failure_of(&rig, device), "");
    rig_close(&rig);
    worker_stop(worker);
    worker_stop(other);
}

static void a_return_that_fails_costs_no_frame(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start();
    const char *device = textf("%s/cuda:0", worker.address);
    struct rig rig;
    rig_open(&rig, 300, 128, device);
    worker_kill(worker);
    /* It is noticed with no frame, too. */
    await(device_pool_needs_recovery(rig.pool));
    expect_loss(&rig, device, "the connection was closed");
    write_text("cuda:0.fails-loads", "");
    worker = worker_start_in(NULL, worker.address);
    assert_int_equal(take_back_beside_frames(&rig), -1);
    assert_int_equal(rows_on(rig.split, device), 0);
    assert_contains(failure_of(&rig, device), "the connection was closed");
    rig_close(&rig);
    worker_stop(worker);
}

static void a_workers_other_card_takes_over_and_both_return_beside_the_frames(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start(), other = worker_start();
    const char *first = textf("%s/cuda:0", worker.address),
               *second = textf("%s/cuda:1", worker.address);
    const char *third = textf("%s/cuda:0", other.address);
    struct rig rig;
    /* Large enough that the cards are faster than this host. */
    rig_open(&rig, 8000, 256, textf("%s,%s,%s", first, second, third));

    write_text("cuda:1.fails", "");
    expect_loss(&rig, second, "the test's device failed");
    assert_int_equal(rows_on(rig.split, first) + rows_on(rig.split, third), 256);
    unlink("cuda:1.fails");
    worker_stop(worker);
    expect_loss(&rig, first, "");
    worker = worker_start_in(NULL, worker.address);
    await(take_back_beside_frames(&rig) == 0 && rows_on(rig.split, second) > 0);
    rig_frame(&rig);
    assert_true(rows_on(rig.split, first) > 0);
    rig_close(&rig);
    worker_stop(worker);
    worker_stop(other);
}

static void a_worker_returns_beside_a_card_here_or_on_another_worker(void **state)
{
    (void)state;
    need_workers();
    check_returns_beside_a_card("cuda:0");
    struct test_worker other = worker_start();
    check_returns_beside_a_card(textf("%s/cuda:0", other.address));
    worker_stop(other);
}

static void a_return_keeps_the_bands_that_it_does_not_change(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start();
    struct chain chain = chain_open(textf("cuda:0,%s/cpu", worker.address), "cuda:1");
    const struct made_up_card *cards = made_up_cards()->cards;
    int opened = cards[1].bands_opened;
    chain_lose_worker(&chain, &worker);
    struct error err;
    assert_ok(chain_change_beside_frames(&chain, &err) == 0, err);
    assert_int_equal(cards[1].bands_opened, opened);
    assert_int_equal(cards[0].open_bands, 1);
    chain_close(&chain);
    worker_stop(worker);
}

/* `fault` is a file that makes the card refuse more bands, or NULL if the card is too small. */
static void check_return_waits_for_a_pause(const char *fault, const char *cause)
{
    struct test_worker worker = worker_start();
    const char *device = textf("%s/cpu", worker.address);
    struct chain chain = chain_open(textf("cuda:0,%s", device), "cpu");
    chain_lose_worker(&chain, &worker);
    if (fault)
        write_text(fault, "");
    struct error err;
    assert_int_equal(chain_change_beside_frames(&chain, &err), -1);
    assert_contains(err.text, cause);
    assert_false(device_pool_wants_change(chain.pool, false));
    if (fault)
        unlink(fault);
    assert_ok(device_pool_change(chain.pool, true, &err) == 0, err);
    assert_true(chain_try_frame(&chain));
    assert_true(rows_on(chain.splits[0], device) > 0 && rows_on(chain.splits[0], "cuda:0") > 0);
    chain_close(&chain);
    worker_stop(worker);
}

static void a_card_without_room_for_new_bands_is_not_lost_for_a_return(void **state)
{
    (void)state;
    need_workers();
    check_return_waits_for_a_pause("cuda:0.fails-opens", "does not open");
    struct card *card = &made_up_cards()->cards[0].card;
    size_t memory_bytes = card->memory_bytes;
    card->memory_bytes = 10000000;
    check_return_waits_for_a_pause(NULL, "no room for new bands");
    card->memory_bytes = memory_bytes;
}

static void *load_again(void *argument)
{
    struct rig *rig = argument;
    rig->result = split_load(rig->split, &rig->problem.view, &rig->err) ? 0 : -1;
    rig->done = true;
    return NULL;
}

static void frames_go_on_while_an_upload_stands_still(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start();
    struct rig rig;
    rig_open(&rig, 300, 128, textf("%s/cuda:0", worker.address));
    write_text("cuda:0.stalls-loads", "");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, load_again, &rig), 0);
    await(access("stalled", F_OK) == 0);
    for (int frame = 0; frame < 20; frame++)
        rig_frame(&rig);
    assert_false(rig.done);
    unlink("cuda:0.stalls-loads");
    pthread_join(thread, NULL);
    assert_ok(rig.result == 0, rig.err);
    rig_close(&rig);
    worker_stop(worker);
}

int main(void)
{
    use_made_up_cards();
    const struct CMUnitTest tests[] = {
        scratch_test(frames_swaps_and_cancels_give_the_local_bits_over_tcp),
        scratch_test(slices_give_the_local_bits_on_a_workers_card_over_shared_memory),
        scratch_test(a_worker_holds_two_copies_of_its_rows_and_little_more),
        scratch_test(a_worker_that_hangs_is_lost_and_returns_without_the_loss_of_a_frame),
        scratch_test(a_return_that_fails_costs_no_frame),
        scratch_test(a_workers_other_card_takes_over_and_both_return_beside_the_frames),
        scratch_test(a_worker_returns_beside_a_card_here_or_on_another_worker),
        scratch_test(a_return_keeps_the_bands_that_it_does_not_change),
        scratch_test(a_card_without_room_for_new_bands_is_not_lost_for_a_return),
        scratch_test(frames_go_on_while_an_upload_stands_still),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
