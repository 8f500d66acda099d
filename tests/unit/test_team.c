/* A team runs each task once, whether its helpers spin, sleep or are missing. */
#include <stdatomic.h>

#include "base/clock.h"
#include "lib/util/team.h"
#include "tests/support/testing.h"

enum { TASKS = 37, HELPERS = 3, ROUNDS = 2000 };

struct tally {
    int runs[TASKS]; /* not atomic, so that a sanitizer sees a task that outlasts its round */
    atomic_int busy[HELPERS + 1], clashes;
};

static void count_task(void *context, size_t index, size_t member)
{
    struct tally *tally = context;
    tally->clashes += tally->busy[member]++;
    tally->runs[index]++;
    tally->busy[member]--;
}

static void check_team(size_t helpers, int64_t spin_ns)
{
    struct team *team = team_create(helpers, NULL, spin_ns);
    assert_int_equal(team_size(team), helpers + 1);
    for (size_t round = 0; round < ROUNDS; round++) {
        struct tally tally = {0};
        size_t count = round % (TASKS + 1);
        team_run(team, count, count_task, &tally);
        for (size_t i = 0; i < TASKS; i++)
            assert_int_equal(tally.runs[i], i < count);
        assert_int_equal(tally.clashes, 0);
    }
    team_free(team);
}

static void each_task_runs_once(void **state)
{
    (void)state;
    check_team(0, 0);
    check_team(HELPERS, 0);
    check_team(HELPERS, 20 * NS_PER_US);
}

static void meet(void *context, size_t index, size_t member)
{
    (void)index, (void)member;
    atomic_int *arrived = context;
    for (++*arrived; *arrived <= HELPERS;)
        clock_sleep(NS_PER_MS);
}

static void sleeping_helpers_wake_and_work_at_once(void **state)
{
    (void)state;
    struct team *team = team_create(HELPERS, NULL, 0);
    for (int round = 0; round < 5; round++) {
        atomic_int arrived = 0;
        team_run(team, HELPERS + 1, meet, &arrived);
        assert_int_equal(arrived, HELPERS + 1);
    }
    team_free(team);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(sleeping_helpers_wake_and_work_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
