/* A real card behind a real worker or beside one, over loopback. */
#include "lib/device/card_device.h"
#include "tests/support/worker_returns.h"

static void both_engines_work_on_a_worker_as_they_do_here(void **state)
{
    (void)state;
    need_card();
    need_workers();
    struct test_worker worker = worker_start();
    const char *card = textf("%s/cuda:0", worker.address);
    check_swaps_and_cancels(textf("%s,cpu,%s", card, card), ENGINE_RESIDENT, PRECISION_FLOAT32);
    check_sliced_frames(card, ENGINE_RESIDENT, PRECISION_INT16);
    check_swaps_and_cancels(card, ENGINE_CUBLAS, PRECISION_FLOAT32);
    /* The worker's own use of its card is not another process's. */
    json_t *report =
        expect_json(run_aortc("devices", worker.address, "--key-file", "key", "--json"));
    size_t count = json_array_size(json_object_get(report, "devices"));
    assert_string_equal(json_text_at(report, textf("devices.%zu.name", count / 2 + 1)), card);
    assert_string_equal(json_text_at(report, textf("devices.%zu.engine", count / 2 + 1)),
                        "resident");
    json_decref(report);
    worker_stop(worker);
}

/* The rows lie on the card. They have 256 MB, so a copy on the host would show beside CUDA's own.
 */
static void a_cards_rows_take_none_of_the_hosts_memory(void **state)
{
    (void)state;
    need_card();
    need_workers();
    struct test_worker worker = worker_start();
    struct problem problem = problem_make(16000, 4000, 1);
    struct split *split = split_open_for(&problem, textf("%s/cuda:0", worker.address),
                                         ENGINE_RESIDENT, PRECISION_FLOAT32);
    long before_kb = worker_status(worker, "VmHWM");
    split_take(split, &problem);
    split_take(split, &problem);
    check_frame(&problem, split, ENGINE_RESIDENT, PRECISION_FLOAT32);
    long after_kb = worker_status(worker, "VmHWM");
    print_message("%ld kB with the card open, and %ld kB after two uploads\n", before_kb, after_kb);
    assert_below(1024.0 * (double)(after_kb - before_kb), 100e6);
    split_close_last();
    problem_free(&problem);
    worker_stop(worker);
}

static void a_worker_returns_beside_a_workers_resident_kernels(void **state)
{
    (void)state;
    need_card();
    need_workers();
    struct test_worker other = worker_start();
    check_returns_beside_a_card(textf("%s/cuda:0", other.address));
    worker_stop(other);
}

static void a_closed_loop_on_resident_kernels_takes_a_worker_back(void **state)
{
    (void)state;
    need_card();
    need_workers();
    check_return_to_a_closed_loop("cuda:0", "resident");
}

static void a_closed_loop_on_cublas_takes_a_worker_back(void **state)
{
    (void)state;
    need_card();
    need_workers();
    check_return_to_a_closed_loop("cuda:0", "cublas");
}

/* It comes last, since this process would be another user of the card for the tests after it. */
static void a_worker_returns_beside_this_hosts_resident_kernels(void **state)
{
    (void)state;
    need_card();
    need_workers();
    check_returns_beside_a_card("cuda:0");
}

int main(void)
{
    card_ask_for_queues();
    const struct CMUnitTest tests[] = {
        scratch_test(both_engines_work_on_a_worker_as_they_do_here),
        scratch_test(a_cards_rows_take_none_of_the_hosts_memory),
        scratch_test(a_worker_returns_beside_a_workers_resident_kernels),
        scratch_test(a_closed_loop_on_resident_kernels_takes_a_worker_back),
        scratch_test(a_closed_loop_on_cublas_takes_a_worker_back),
        scratch_test(a_worker_returns_beside_this_hosts_resident_kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
