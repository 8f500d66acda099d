#include "base/clock.h"
#include "cli/loop_operand.h"
#include "lib/status/status.h"
#include "lib/util/interrupt.h"

static const int64_t POLL_NS = 10 * NS_PER_MS;

struct options {
    const char *directory;
    double timeout;
};

static const struct options defaults = {.timeout = 120};

static const struct flag flags[] = {
    LOOP_DIRECTORY_FLAG(struct options),
    {"timeout", FLAG_REAL, offsetof(struct options, timeout), "SECONDS",
     "to wait for the lock [120]", .min = 0, .max = 1e6},
    {0},
};

static int check_closed(const char *name, const struct status *status, struct error *err)
{
    if (status->state == STATUS_STOPPED)
        return fail_runtime(err, "loop %s is not running", name);
    if (!status->controlled)
        return fail_runtime(err, "loop %s has no control group, so it cannot lock", name);
    if (!status->closed)
        return fail_runtime(err, "loop %s is open: %s", name, status->open_reason);
    return 0;
}

static int run(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    struct loop_address loop;
    if (loop_operand(call->operands[0], options->directory, &loop, err) < 0)
        return -1;
    int64_t deadline_ns = clock_now_ns() + (int64_t)(options->timeout * NS_PER_S);
    for (struct status status; !interrupt_requested(); clock_sleep(POLL_NS)) {
        if (status_read(loop.directory, loop.name, &status, err) < 0 ||
            check_closed(loop.name, &status, err) < 0)
            return -1;
        if (status.locked)
            return 0;
        if (clock_now_ns() >= deadline_ns)
            return fail_runtime(
                err, "loop %s has not locked within %g s: %s", loop.name, options->timeout,
                *status.trouble ? status.trouble : "it is clipping, or does not clearly help");
    }
    return fail_runtime(err, "interrupted");
}

const struct command cmd_wait = {
    .name = "wait",
    .summary = "Wait until a closed loop is locked",
    .operands = "NAME",
    .details = "A loop is locked when it is closed, is not clipping, and clearly helps. The exit "
               "status is 1, with the reason, as soon as the loop is open or has stopped, or when "
               "the time is up." LOOP_OPERAND_HELP,
    .example = "aortc wait ao --timeout 5",
    .min_operands = 1,
    .max_operands = 1,
    .flags = flags,
    .defaults = &defaults,
    .options_size = sizeof(struct options),
    .run = run,
};
