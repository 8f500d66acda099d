#include "lib/loop/moments.h"

#include "base/clock.h"
#include "base/memory.h"

/* Half a frame of the fastest cameras, for as long as the period is not known. */
static const int64_t FIRST_WINDOW_NS = 50 * NS_PER_US;

/* Cameras that are silent for so long after they are attached were not running yet. */
static const int64_t QUIET_START_NS = 5 * NS_PER_MS;
/* Frames are clearly together if they are within this part of a period. */
enum { TOGETHER_PARTS = 16, CLEAR_PAIRS = 8 };

/* Any value in a stream's header may be anything. */
static int64_t difference(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

/*
 * a − b, for times of day. Writers stamp in TAI or in UTC and do not say which, and the host may
 * not know the offset between the two. No frame waits that long for its set, so times that are just
 * that far apart are on different scales.
 */
static int64_t time_between(int64_t a, int64_t b)
{
    const int64_t tai_ahead = 37 * NS_PER_S, tolerance = 2 * NS_PER_S;
    int64_t apart = difference(a, b), offset = apart < 0 ? -tai_ahead : tai_ahead;
    return apart - offset > -tolerance && apart - offset < tolerance ? apart - offset : apart;
}

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec);
}

/* Dropped frames make intervals too long. The shortest may be one that follows a late frame. */
static int64_t second_shortest(const struct moments *moments)
{
    int64_t shortest = INT64_MAX, second = INT64_MAX;
    for (size_t i = 0; i < min_size(moments->periods, PERIODS_KEPT); i++) {
        int64_t period = moments->periods_ns[i];
        second = period < shortest ? shortest : period < second ? period : second;
        shortest = period < shortest ? period : shortest;
    }
    return moments->periods == 0 ? 0 : moments->periods < PERIODS_KEPT ? shortest : second;
}

void moments_restart(struct moments *moments, int64_t now_ns)
{
    moments->last.seen_ns = moments->unread.seen_ns = 0;
    moments->attached_ns = moments->absent_ns = now_ns;
}

void moments_watch(struct moments *moments, uint64_t count, int64_t now_ns)
{
    if (count != moments->unread.count)
        moments->unread = (struct arrival){count, moments->absent_ns, now_ns};
    moments->absent_ns = now_ns;
}

void moments_note(struct moments *moments, const struct input_settings *input,
                  const struct frame *frame)
{
    const struct moment *last = &moments->last;
    int64_t stamp_ns = nanoseconds(frame->atime);
    if (!moments->unread.seen_ns || moments->unread.count != frame->count)
        moments->unread = (struct arrival){frame->count, moments->absent_ns, frame->seen_ns};
    struct moment now = {
        .by_count = input->sync == INPUT_SYNC_COUNT,
        .count = frame->count,
        /* A writer that sets no times leaves those of the program that wrote before it. */
        .atime_ns = stamp_ns == moments->stamp_ns ? 0 : stamp_ns,
        .absent_ns = moments->unread.absent_ns,
        .seen_ns = moments->unread.seen_ns,
        .window_ns = (int64_t)(input->window * NS_PER_S),
    };
    int64_t frames = (int64_t)(now.count - last->count);
    int64_t interval = now.atime_ns && last->atime_ns ? difference(now.atime_ns, last->atime_ns)
                                                      : now.seen_ns - last->seen_ns;
    if (last->seen_ns && frames > 0 && interval >= frames)
        moments->periods_ns[moments->periods++ % PERIODS_KEPT] = interval / frames;
    now.period_ns = second_shortest(moments);
    moments->last = now;
    moments->stamp_ns = stamp_ns;
    moments->absent_ns = frame->seen_ns;
    moments->unread.seen_ns = 0;
}

static int64_t window_of(const struct moment *a, const struct moment *b)
{
    if (a->window_ns || b->window_ns)
        return a->window_ns > b->window_ns ? a->window_ns : b->window_ns;
    int64_t period = !b->period_ns || (a->period_ns && a->period_ns < b->period_ns) ? a->period_ns
                                                                                    : b->period_ns;
    return period ? period / 2 : FIRST_WINDOW_NS;
}

static int compare_to(int64_t value, int64_t tolerance)
{
    return (value > tolerance) - (value < -tolerance);
}

int moment_compare(const struct moment *a, const struct moment *b)
{
    if (a->by_count || b->by_count)
        return compare_to((int64_t)(a->count - b->count), 0);
    int64_t window = window_of(a, b);
    if (a->atime_ns && b->atime_ns)
        return compare_to(time_between(a->atime_ns, b->atime_ns), window);
    /* Spans of at most a window, whose middles are within one, cannot be two windows apart. */
    if (a->seen_ns - a->absent_ns > window)
        return -1;
    if (b->seen_ns - b->absent_ns > window)
        return 1;
    return compare_to((a->absent_ns - b->absent_ns + a->seen_ns - b->seen_ns) / 2, window);
}

bool moment_precedes(const struct moment *a, const struct moment *b)
{
    int64_t window = window_of(a, b);
    bool by_arrival = !a->by_count && !b->by_count && !(a->atime_ns && b->atime_ns);
    if (by_arrival && (a->seen_ns - a->absent_ns > window || b->seen_ns - b->absent_ns > window))
        return b->absent_ns - a->seen_ns > window;
    return moment_compare(a, b) < 0;
}

/*
 * A camera that drops a frame without counting it puts its cnt0 off by 1 as well. So the counts are
 * heeded only until the cameras are trusted, and a doubt outlasts any change in the counts.
 */
bool pairing_believes(struct pairing *pairing, const struct moments *a, const struct moments *b)
{
    const struct moment *own = &a->last, *other = &b->last;
    if (pairing->trusted || own->by_count || other->by_count || own->window_ns || other->window_ns)
        return true;
    if (!own->period_ns && !other->period_ns) {
        pairing->trusted = own->seen_ns - a->attached_ns > QUIET_START_NS &&
                           other->seen_ns - b->attached_ns > QUIET_START_NS;
        return true;
    }
    int64_t apart = own->atime_ns && other->atime_ns ? time_between(own->atime_ns, other->atime_ns)
                                                     : own->seen_ns - other->seen_ns;
    bool together = compare_to(apart, 2 * window_of(own, other) / TOGETHER_PARTS) == 0;
    bool off_by_one = own->count - other->count == 1 || other->count - own->count == 1;
    if (!together && (off_by_one || pairing->doubts))
        pairing->doubts = CLEAR_PAIRS;
    else if (pairing->doubts)
        pairing->doubts--;
    pairing->trusted = pairing->doubts == 0;
    return pairing->trusted;
}

/* A silence says nothing about the length of a frame on a clock that is not this host's. */
static bool is_of_just_now(const struct moment *moment)
{
    int64_t age = time_between(clock_wall_ns(), moment->atime_ns);
    return age >= 0 && age <= FIRST_SILENCE_NS;
}

bool moment_may_prove_same(const struct moment *a, const struct moment *b)
{
    if (a->by_count || b->by_count || a->window_ns || b->window_ns)
        return false;
    if (a->atime_ns && b->atime_ns)
        return is_of_just_now(a) && is_of_just_now(b);
    return a->seen_ns - b->absent_ns <= FIRST_SILENCE_NS &&
           b->seen_ns - a->absent_ns <= FIRST_SILENCE_NS;
}

int64_t moments_longest_sleep(const struct moments *moments)
{
    const struct moment *last = &moments->last;
    if (last->by_count || last->atime_ns || !(last->window_ns || last->period_ns))
        return INT64_MAX;
    int64_t quarter = window_of(last, last) / 4;
    return quarter > FIRST_WINDOW_NS ? quarter : FIRST_WINDOW_NS;
}
