/* A camera's changes of rate, on a made-up clock. */
#include <math.h>

#include "base/clock.h"
#include "daemon/rate_watch.h"
#include "tests/support/testing.h"

struct camera {
    struct rate_watch watch;
    double frames;
    int64_t now_ns;
};

/* Returns how many changes were reported, when it is looked at as often as the monitor does. */
static int run_at(struct camera *camera, double rate, double seconds)
{
    int changes = 0;
    for (int look = 0; look < seconds * 40; look++) {
        camera->frames += rate / 40;
        camera->now_ns += 25 * NS_PER_MS;
        changes += rate_watch_update(&camera->watch, (uint64_t)camera->frames, camera->now_ns);
    }
    return changes;
}

static void each_change_is_reported_once_and_a_pause_never(void **state)
{
    (void)state;
    static const double rates[] = {7, 300, 5000};
    for (size_t i = 0; i < 3; i++) {
        struct camera camera = {0};
        double rate = rates[i];
        assert_int_equal(run_at(&camera, rate, 200), 0);
        assert_int_equal(run_at(&camera, 0, 30), 0);
        assert_int_equal(run_at(&camera, 1.02 * rate, 200), 0);
        camera.frames = 0;
        assert_int_equal(run_at(&camera, rate, 200), 0);
        assert_int_equal(run_at(&camera, rate / 2, 200), 1);
        assert_true(fabs(camera.watch.before / rate - 1) < 0.01);
        assert_true(fabs(camera.watch.settled / rate - 0.5) < 0.01);
        assert_int_equal(run_at(&camera, 0.6 * rate, 200), 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_change_is_reported_once_and_a_pause_never),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
