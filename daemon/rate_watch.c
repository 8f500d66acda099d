#include "daemon/rate_watch.h"

#include <math.h>

#include "base/clock.h"

/* A span is long enough for one frame more or less to be well within STEADY. */
enum { SPAN_FRAMES = 100, STEADY_SPANS = 3 };
static const int64_t SPAN_NS = 500 * NS_PER_MS;
static const double STEADY = 0.03, CHANGED = 0.08;

bool rate_watch_update(struct rate_watch *watch, uint64_t frames, int64_t now_ns)
{
    bool restarted = watch->since_ns == 0 || frames < watch->frames;
    if (!restarted && (frames - watch->frames < SPAN_FRAMES || now_ns - watch->since_ns < SPAN_NS))
        return false;
    double rate = restarted ? 0
                            : (double)(frames - watch->frames) * NS_PER_S /
                                  (double)(now_ns - watch->since_ns);
    watch->frames = frames;
    watch->since_ns = now_ns;
    if (restarted || fabs(rate - watch->candidate) > STEADY * rate) {
        watch->candidate = rate;
        watch->spans = 0;
    }
    if (++watch->spans < STEADY_SPANS || fabs(rate - watch->settled) <= CHANGED * watch->settled)
        return false;
    watch->before = watch->settled;
    watch->settled = rate;
    return watch->before > 0;
}
