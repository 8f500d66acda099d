/*
 * UCX closes its port after any failure of accept(), and forgets that it was watching it. That must
 * not spoil later links, which get the same descriptor. Here this program is the loop.
 */
#include <errno.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "tests/support/split_cases.h"
#include "tests/support/workers.h"

static atomic_bool repeating, failing;
static atomic_int repeats, failures;

/* These two replace the C library's, for UCX. */

__attribute__((visibility("default"))) int accept(int fd, __SOCKADDR_ARG addr,
                                                  socklen_t *restrict addr_len)
{
    if (atomic_exchange(&failing, false)) {
        errno = EMFILE;
        return -1;
    }
    int result = accept4(fd, addr, addr_len, 0);
    failures += result < 0 && errno != EAGAIN;
    return result;
}

/* Tells each event again later, as when UCX's thread lost its core and another saw to the event. */
__attribute__((visibility("default"))) int epoll_wait(int epfd, struct epoll_event *events,
                                                      int maxevents, int timeout)
{
    static _Thread_local struct epoll_event last[8];
    static _Thread_local int count;
    if (timeout == 0 || !repeating)
        return epoll_pwait(epfd, events, maxevents, timeout, NULL);
    if (count > 0) {
        clock_sleep(50 * NS_PER_MS);
        int again = count;
        memcpy(events, last, (size_t)again * sizeof *last);
        count = 0;
        repeats++;
        return again;
    }
    count = epoll_pwait(epfd, events, maxevents < 8 ? maxevents : 8, timeout, NULL);
    if (count > 0)
        memcpy(last, events, (size_t)count * sizeof *last);
    return count;
}

static void serve_a_frame(struct test_worker worker)
{
    struct problem problem = problem_make(100, 16, 1);
    struct split *split =
        split_open_for(&problem, textf("%s/cpu", worker.address), ENGINE_AUTO, PRECISION_FLOAT32);
    split_take(split, &problem);
    check_frame(&problem, split, ENGINE_AUTO, PRECISION_FLOAT32);
    split_close_last();
    problem_free(&problem);
}

static void a_late_event_on_a_closed_port_spoils_no_later_link(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start();
    repeating = true;
    serve_a_frame(worker);
    repeating = false;
    assert_true(repeats > 0);
    assert_int_equal(failures, 0);
    serve_a_frame(worker);
    worker_stop(worker);
}

static void a_failed_accept_spoils_no_later_link(void **state)
{
    (void)state;
    need_workers();
    struct test_worker worker = worker_start();
    struct problem problem = problem_make(100, 16, 1);
    struct device_id list[1];
    struct split_request request = request_for(&problem, textf("%s/cpu", worker.address),
                                               ENGINE_AUTO, PRECISION_FLOAT32, list);
    failing = true;
    struct error err;
    struct device_pool *pool = device_pool_plan(&request, 1, 0, &err);
    /* That link may stand or not, since both ends connect. */
    if (pool)
        device_pool_open(pool, NULL, NULL, &err);
    device_pool_close(pool);
    assert_false(failing);
    serve_a_frame(worker);
    problem_free(&problem);
    worker_stop(worker);
}

int main(void)
{
    setenv("UCX_TLS", "tcp", 1);
    const struct CMUnitTest tests[] = {
        scratch_test(a_late_event_on_a_closed_port_spoils_no_later_link),
        scratch_test(a_failed_accept_spoils_no_later_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
