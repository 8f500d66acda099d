#include "tests/support/worker_returns.h"

#include <pthread.h>

#include "tests/support/small_loop.h"

void chain_lose_worker(struct chain *chain, struct test_worker *worker)
{
    worker_kill(*worker);
    await(device_pool_needs_recovery(chain->pool));
    chain_recover(chain);
    *worker = worker_start_in(NULL, worker->address);
    await(device_pool_wants_change(chain->pool, false));
}

struct changer {
    struct device_pool *pool;
    struct error *err;
    int result;
    atomic_bool done;
};

static void *change(void *argument)
{
    struct changer *changer = argument;
    changer->result = device_pool_change(changer->pool, false, changer->err);
    changer->done = true;
    return NULL;
}

int chain_change_beside_frames(struct chain *chain, struct error *err)
{
    struct changer changer = {chain->pool, err, 0, false};
    pthread_t thread;
    size_t frames = 0, failed = 0;
    assert_int_equal(pthread_create(&thread, NULL, change, &changer), 0);
    for (size_t after = 0; after < 3; after += changer.done, frames++)
        failed += !chain_try_frame(chain);
    pthread_join(thread, NULL);
    print_message("%zu frames ran beside the change of plan\n", frames);
    struct band_status bands[DEVICES_MAX];
    for (size_t s = 0; failed && s < 2; s++)
        for (size_t i = 0, count = split_status(chain->splits[s], bands); i < count; i++)
            if (bands[i].failure)
                print_message("%s was lost: %s\n", bands[i].device, bands[i].failure);
    assert_int_equal(failed, 0);
    return changer.result;
}

void check_returns_beside_a_card(const char *card)
{
    struct test_worker worker = worker_start();
    const char *device = textf("%s/cpu", worker.address);
    struct chain chain = chain_open(textf("%s,%s", card, device), card);
    size_t rows = chain.problems[0].view.rows, away = rows_on(chain.splits[0], device);
    assert_in_range(away, 1, rows - 1);
    assert_true(chain_try_frame(&chain));
    for (int turn = 0; turn < 2; turn++) {
        chain_lose_worker(&chain, &worker);
        assert_int_equal(rows_on(chain.splits[0], card), rows);
        struct error err;
        assert_ok(chain_change_beside_frames(&chain, &err) == 0, err);
        assert_in_range(rows_on(chain.splits[0], device), 1, rows - 1);
        assert_int_equal(rows_on(chain.splits[0], card) + rows_on(chain.splits[0], device), rows);
    }
    chain_close(&chain);
    worker_stop(worker);
}

void check_return_to_a_closed_loop(const char *card, const char *engine)
{
    enum { SIZE = 256 };
    static float identity[SIZE * SIZE], frame[SIZE];
    for (size_t i = 0; i < SIZE; i++) {
        identity[i * SIZE + i] = 1;
        frame[i] = (float)(i % 7);
    }
    save_floats("w.fits", shape_2d(SIZE, SIZE), identity);
    struct test_worker worker = worker_start();
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(SIZE));
    struct daemon daemon = daemon_start(
        "ao", textf("input = {stream = \"wfs\"; timeout = 100;}; remote = {key_file = \"key\";};\n"
                    "reconstruct = {matrix = \"w.fits\"; devices = [\"%s\", \"%s/cpu\"]; engine = "
                    "\"%s\";};\n"
                    "control = {gain = 1; leak = 1;};\n"
                    "project = {modes = \"w.fits\"; min = -99; max = 99; devices = [\"%s\"];"
                    " engine = \"%s\"; output = \"dm\";};",
                    card, worker.address, engine, card, engine));
    struct port mirror = port_open("dm");
    feed(daemon, &camera, frame);
    daemon_do(daemon, STEER_CLOSE);
    exchange(&camera, frame, &mirror);
    worker_kill(worker);
    await_log(daemon, "a lost device's rows moved");
    await_status(daemon, status.state == STATUS_DEGRADED);
    worker = worker_start_in(NULL, worker.address);
    int64_t end_ns = clock_now_ns() + PATIENCE_S * NS_PER_S;
    for (int after = 0; after < 3; after += daemon_status(daemon).state == STATUS_RUNNING) {
        const float *command = exchange(&camera, frame, &mirror);
        for (size_t i = 0; i < SIZE; i++)
            assert_true(command[i] == -frame[i]);
        assert_true(clock_now_ns() < end_ns);
    }
    await_log(daemon, "took a worker back");
    struct status status = daemon_status(daemon);
    assert_true(status.closed && status.missed == 0);
    assert_true(status.devices[0].rows > 0 && status.devices[1].rows > 0);
    daemon_stop(daemon);
    worker_stop(worker);
}
