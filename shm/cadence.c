#include "shm/cadence.h"

#include "base/clock.h"
#include "base/memory.h"

/* A spin is planned to last no longer than this, or half a frame. */
#define LONGEST_SPIN_NS (250 * NS_PER_US)
/* How long before the earliest likely frame the thread should be awake. */
#define GUARD_NS (40 * NS_PER_US)
/*
 * A core that expects to be idle for longer than this enters a state that empties its caches, and a
 * virtual core is given to other guests. The next frame then takes a few microseconds more.
 */
#define LONGEST_SLEEP_NS (180 * NS_PER_US)
/* The lateness of a wake-up that is assumed until this host's has been measured. */
#define FIRST_LATENESS_NS (50 * NS_PER_US)
/* A frame that is found sooner than this after the spin began was there already. */
#define FIRST_LOOK_NS (2 * NS_PER_US)

enum {
    FRAMES_TO_LEARN = 8,
    FRAMES_FOR_PHASE = 4,
    SLICES_AWAKE = 4, /* the last slices of a frame, for which the thread should be awake */

    /* Spinning pauses if more than one spin in five is in vain. */
    WASTE_PER_MISS = 4,
    WASTE_LIMIT = 12,
    SHORTEST_PAUSE = 8,
    LONGEST_PAUSE = 4096,
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static void recent_add(struct recent *recent, int64_t value)
{
    recent->values[recent->count++ % CADENCE_HISTORY] = value;
}

/* The value `age` before the newest. */
static int64_t recent_at(const struct recent *recent, size_t age)
{
    return recent->values[(recent->count - 1 - age) % CADENCE_HISTORY];
}

/* An insertion sort, because qsort() may allocate, which a real-time thread must not. */
static void sort(int64_t *values, size_t count)
{
    for (size_t next = 1; next < count; next++) {
        int64_t value = values[next];
        size_t at = next;
        for (; at > 0 && values[at - 1] > value; at--)
            values[at] = values[at - 1];
        values[at] = value;
    }
}

struct rhythm {
    int64_t period_ns; /* the median interval */
    int64_t jitter_ns; /* three quarters of the intervals are this close to the period */
};

static struct rhythm find_rhythm(const struct recent *arrivals)
{
    int64_t intervals[CADENCE_HISTORY] = {0};
    size_t count = min_size(arrivals->count, CADENCE_HISTORY) - 1;
    for (size_t age = 0; age < count; age++)
        intervals[age] = recent_at(arrivals, age) - recent_at(arrivals, age + 1);
    sort(intervals, count);
    int64_t period = intervals[count / 2];
    for (size_t i = 0; i < count; i++)
        intervals[i] = intervals[i] > period ? intervals[i] - period : period - intervals[i];
    sort(intervals, count);
    return (struct rhythm){period, intervals[3 * count / 4]};
}

/*
 * A frame is seen late if the thread was asleep or busy, but never early. So of the last few
 * arrivals, the one that predicts the next frame soonest is believed. Whole periods are left out of
 * each gap, since the camera may have dropped a frame.
 */
static int64_t next_due(const struct recent *arrivals, int64_t period)
{
    int64_t newest = recent_at(arrivals, 0), shift = 0;
    for (size_t age = 1; age < FRAMES_FOR_PHASE; age++) {
        int64_t gap = newest - recent_at(arrivals, age);
        shift = least(shift, (gap + period / 2) / period * period - gap);
    }
    return newest + period + shift;
}

struct waking {
    int64_t usual_ns, late_ns; /* the median lateness, and the 90th percentile */
};

static struct waking find_waking(const struct recent *lateness)
{
    struct recent sorted = *lateness;
    size_t count = min_size(sorted.count, CADENCE_HISTORY);
    if (count == 0)
        return (struct waking){FIRST_LATENESS_NS, FIRST_LATENESS_NS};
    sort(sorted.values, count);
    return (struct waking){sorted.values[count / 2], sorted.values[9 * count / 10]};
}

static struct spin_window plan(const struct cadence *cadence, int64_t now_ns, int64_t slept_ns)
{
    static const struct spin_window none;
    if (cadence->pause > 0 || cadence->arrivals.count < FRAMES_TO_LEARN)
        return none;
    struct rhythm rhythm = find_rhythm(&cadence->arrivals);
    int64_t longest = least(LONGEST_SPIN_NS, rhythm.period_ns / 2);
    if (longest <= 0 || rhythm.jitter_ns > longest / 2)
        return none;
    int64_t due = next_due(&cadence->arrivals, rhythm.period_ns);
    struct waking waking = find_waking(&cadence->lateness);
    /* How long before the frame is due the thread will usually be awake. */
    int64_t ahead = GUARD_NS + rhythm.jitter_ns + waking.late_ns - waking.usual_ns;
    if (cadence->slices)
        ahead += SLICES_AWAKE * rhythm.period_ns / (int64_t)cadence->slices;
    ahead = least(ahead, longest * 3 / 5);
    struct spin_window window = {due - ahead - waking.usual_ns, due - ahead + longest,
                                 waking.late_ns};
    int64_t rested = now_ns + rhythm.period_ns / 8;
    if (slept_ns <= recent_at(&cadence->arrivals, 0) && window.start_ns < rested)
        window.start_ns = rested;
    return window.start_ns < window.end_ns && now_ns < window.end_ns ? window : none;
}

/*
 * A spin that ends with no frame has cost a core for nothing. Worse, the camera may need that very
 * core, and then the spin is what keeps the frame from coming. So after several such spins the
 * spinning pauses, and each further pause is twice as long.
 */
static void judge_spin(struct cadence *cadence, int64_t seen_ns)
{
    if (seen_ns <= cadence->window.end_ns) {
        if (seen_ns - cadence->spun_ns < FIRST_LOOK_NS)
            return;
        cadence->waste -= cadence->waste > 0;
        if (cadence->waste == 0)
            cadence->penalty = 0;
        return;
    }
    if (cadence->waste + WASTE_PER_MISS < WASTE_LIMIT) {
        cadence->waste += WASTE_PER_MISS;
        return;
    }
    cadence->penalty =
        (unsigned)min_size(max_size(2 * (size_t)cadence->penalty, SHORTEST_PAUSE), LONGEST_PAUSE);
    cadence->pause = cadence->penalty;
}

void cadence_note_frame(struct cadence *cadence, int64_t seen_ns)
{
    cadence->pause -= cadence->pause > 0;
    if (cadence->spun_ns)
        judge_spin(cadence, seen_ns);
    cadence->spun_ns = 0;
    cadence->planned = false;
    recent_add(&cadence->arrivals, seen_ns);
}

void cadence_note_lateness(struct cadence *cadence, int64_t late_ns)
{
    recent_add(&cadence->lateness, late_ns);
}

struct spin_window cadence_window(struct cadence *cadence, int64_t now_ns, int64_t slept_ns)
{
    if (!cadence->planned)
        cadence->window = plan(cadence, now_ns, slept_ns);
    cadence->planned = true;
    if (!cadence->spun_ns && now_ns >= cadence->window.start_ns && now_ns < cadence->window.end_ns)
        cadence->spun_ns = now_ns;
    return cadence->window;
}

int64_t cadence_sleep_end(struct spin_window window, int64_t now_ns)
{
    int64_t spare = window.start_ns - window.late_ns - now_ns;
    return spare <= LONGEST_SLEEP_NS ? window.start_ns
                                     : now_ns + least(LONGEST_SLEEP_NS, spare / 2);
}
