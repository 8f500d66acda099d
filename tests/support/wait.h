/*
 * How a test waits: for a condition, and with a patience that only a real failure uses up. To act
 * at each look, as a camera does, write await((act(), condition)).
 *
 * To show that something does not happen, wait until the other side has had its turns: see
 * process_await_wakeups and daemon_await_turns. Sleep only where time itself is the test's input.
 */
#ifndef TESTS_SUPPORT_WAIT_H
#define TESTS_SUPPORT_WAIT_H

#include "base/clock.h"
#include "tests/support/testing.h"

enum { PATIENCE_S = 60 };

/* Looks often, so the condition should be cheap. Fails the test after PATIENCE_S. */
#define await(condition) await_napping(200 * NS_PER_US, PATIENCE_S, condition, "")

/* For a condition that reads a file or asks another process. A failure shows the text `details`. */
#define await_or_show(condition, details) await_within(PATIENCE_S, condition, details)
#define await_within(seconds, condition, details) \
    await_napping(2 * NS_PER_MS, seconds, condition, details)

#define await_napping(longest_nap_ns, seconds, condition, details)               \
    do {                                                                         \
        for (int64_t since_ = clock_now_ns(); !(condition);)                     \
            if (!nap_unless_overdue(since_, longest_nap_ns, seconds))            \
                fail_because("gave up waiting for %s\n%s", #condition, details); \
    } while (0)

/*
 * Pauses between two looks, or returns false if the wait has lasted `seconds`. The pause grows with
 * the wait, so a quick answer is seen quickly and a slow answer costs little CPU time.
 */
bool nap_unless_overdue(int64_t since_ns, int64_t longest_nap_ns, double seconds);

#endif
