/* The wait that sleeps and then spins, on a made-up host and camera. No clock is read. */
#include "base/clock.h"
#include "lib/util/random.h"
#include "shm/cadence.h"
#include "tests/support/testing.h"

enum { FRAMES = 20000 };

/* Times are in microseconds. */
struct world {
    int64_t period, jitter; /* each frame comes up to `jitter` after its tick */
    int64_t late, spread;   /* every wake-up takes `late`, and up to `spread` more */
    int64_t work;           /* on each frame */
    size_t slices;
    size_t drop_one_in;
    size_t sharing_frames; /* for this many frames, the camera cannot run while the reader spins */
    bool drifts;           /* each tick counts from the frame before */
};

/* Shares of the frames, or of the time. */
struct outcome {
    double caught, delayed, spinning, asleep, timed_wakes;
    double ahead; /* mean time awake before a frame that was caught */
};

static int64_t up_to(struct random *random, int64_t microseconds)
{
    return (int64_t)random_below(random, (uint64_t)(microseconds * NS_PER_US) + 1);
}

static struct outcome simulate(struct world world)
{
    struct cadence cadence = {.slices = world.slices};
    struct random random = {7};
    struct outcome sum = {0};
    int64_t tick = NS_PER_S, now = tick, slept = 0;
    for (size_t frame = 0; frame < FRAMES; frame++) {
        bool drop = world.drop_one_in && frame % world.drop_one_in == 0;
        tick += (drop ? 2 : 1) * world.period * NS_PER_US;
        int64_t comes = tick + up_to(&random, world.jitter);
        tick = world.drifts ? comes : tick;
        while (now < comes) {
            struct spin_window window = cadence_window(&cadence, now, slept);
            int64_t before = now;
            if (now >= window.start_ns && now < window.end_ns) {
                bool blocked = frame < world.sharing_frames && comes <= window.end_ns;
                comes = blocked ? window.end_ns + 1 : comes;
                now = comes < window.end_ns ? comes : window.end_ns;
                sum.delayed += blocked;
                sum.caught += now == comes;
                sum.ahead += now == comes ? (double)(now - before) : 0;
                sum.spinning += (double)(now - before);
                continue;
            }
            int64_t wake = now < window.start_ns ? cadence_sleep_end(window, now) : comes;
            bool timed = wake < comes;
            if (timed)
                assert_in_range(wake - now, 1, (250 + world.late + world.spread) * NS_PER_US);
            slept = now =
                (timed ? wake : comes) + world.late * NS_PER_US + up_to(&random, world.spread);
            if (before < window.start_ns && now >= window.start_ns)
                cadence_note_lateness(&cadence, now - window.start_ns);
            sum.timed_wakes += timed;
            sum.asleep += (double)(now - before);
        }
        cadence_note_frame(&cadence, now);
        now += world.work * NS_PER_US;
    }
    double time = (double)(now - NS_PER_S);
    return (struct outcome){sum.caught / FRAMES,      sum.delayed / FRAMES,
                            sum.spinning / time,      sum.asleep / time,
                            sum.timed_wakes / FRAMES, sum.ahead / sum.caught / 1e3};
}

static void a_steady_cameras_frames_are_caught_for_little_spinning(void **state)
{
    (void)state;
    const struct world worlds[] = {
        {1000, 2, .late = 5, 5, .work = 20},
        {500, 2, .late = 55, 20, .work = 70},
        {1000, 60, .late = 55, 20, .work = 20},
        {1000, 60, .late = 55, 20, .work = 20, .drifts = true},
        {1000, 2, .late = 400, 60, .work = 20}, /* a host that wakes very late */
        {100000, 20, .late = 55, 20, .work = 20},
    };
    for (size_t i = 0; i < sizeof worlds / sizeof *worlds; i++) {
        struct outcome outcome = simulate(worlds[i]);
        assert_true(outcome.caught > 0.97);
        assert_true(outcome.spinning * (double)worlds[i].period < 170);
    }
}

static void a_dropped_frame_costs_only_the_one_after_it(void **state)
{
    (void)state;
    assert_true(simulate((struct world){1000, 5, 55, 20, 20, .drop_one_in = 20}).caught > 0.94);
}

static void irregular_frames_are_only_slept_for(void **state)
{
    (void)state;
    struct outcome outcome = simulate((struct world){200, 1600, 55, 20, 20, .drifts = true});
    assert_true(outcome.timed_wakes < 0.001 && outcome.spinning < 0.001);
}

static void a_camera_on_the_same_core_is_hardly_ever_held_up(void **state)
{
    (void)state;
    struct world world = {1000, 5, 10, 5, 20, .sharing_frames = FRAMES};
    assert_true(simulate(world).delayed < 0.001);
    /* When the camera gets a core of its own, spinning comes back within 4096 frames. */
    world.sharing_frames = FRAMES / 2;
    assert_true(simulate(world).caught > 0.5 - 4100.0 / FRAMES);
}

static void a_busy_thread_still_sleeps_in_every_frame(void **state)
{
    (void)state;
    for (int64_t work = 10; work <= 85; work += 5)
        assert_true(simulate((struct world){100, 1, 2, 1, .work = work}).asleep > 0.12);
}

static void the_last_slices_of_a_frame_find_the_thread_awake(void **state)
{
    (void)state;
    struct outcome outcome = simulate((struct world){1000, 2, 55, 20, 20, .slices = 32});
    assert_true(outcome.caught > 0.97 && outcome.ahead > 4 * 25 && outcome.spinning < 0.2);
}

static void a_camera_that_stops_costs_one_spin(void **state)
{
    (void)state;
    struct cadence cadence = {0};
    int64_t last = 100 * NS_PER_MS;
    for (int64_t time = NS_PER_MS; time <= last; time += NS_PER_MS)
        cadence_note_frame(&cadence, time);
    struct spin_window window = cadence_window(&cadence, last + 1, 0);
    assert_true(window.start_ns < last + NS_PER_MS && last + NS_PER_MS < window.end_ns);
    assert_true(window.end_ns - window.start_ns <= 300 * NS_PER_US);
    assert_int_equal(cadence_window(&cadence, last + NS_PER_S, 0).end_ns, window.end_ns);
}

static void a_second_camera_is_spun_for_without_another_sleep(void **state)
{
    (void)state;
    struct cadence cadence = {0};
    int64_t last = 100 * NS_PER_MS, now = last + 995 * NS_PER_US;
    for (int64_t time = NS_PER_MS; time <= last; time += NS_PER_MS)
        cadence_note_frame(&cadence, time);
    struct spin_window window = cadence_window(&cadence, now, now - 50 * NS_PER_US);
    assert_true(window.start_ns <= now && now < window.end_ns);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_steady_cameras_frames_are_caught_for_little_spinning),
        cmocka_unit_test(a_dropped_frame_costs_only_the_one_after_it),
        cmocka_unit_test(irregular_frames_are_only_slept_for),
        cmocka_unit_test(a_camera_on_the_same_core_is_hardly_ever_held_up),
        cmocka_unit_test(a_busy_thread_still_sleeps_in_every_frame),
        cmocka_unit_test(the_last_slices_of_a_frame_find_the_thread_awake),
        cmocka_unit_test(a_camera_that_stops_costs_one_spin),
        cmocka_unit_test(a_second_camera_is_spun_for_without_another_sleep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
