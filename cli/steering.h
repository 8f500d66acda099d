/* What the commands that steer a running loop have in common. */
#ifndef CLI_STEERING_H
#define CLI_STEERING_H

#include "cli/loop_operand.h"
#include "lib/steer/message.h"

struct steering_options {
    const char *directory;
    double timeout;
    bool json;
};

enum { STEERING_TIMEOUT_S = 120 };

/* For options that are, or begin with, a struct steering_options. */
#define STEERING_FLAGS                                                               \
    LOOP_DIRECTORY_FLAG(struct steering_options),                                    \
    {                                                                                \
        "timeout", FLAG_REAL, offsetof(struct steering_options, timeout), "SECONDS", \
            "to wait for the loop [120]", .min = 0.001, .max = 1e6                   \
    }

extern const struct steering_options steering_defaults;
/* The first flag is --json, which only `get`, `load` and `reload` take. */
extern const struct flag steering_flags[];

#define STEERING_OPTIONS \
    .defaults = &steering_defaults, .options_size = sizeof(struct steering_options)
/* For a command whose one operand is the loop. */
#define STEERING_BY_NAME                                                                  \
    STEERING_OPTIONS, .flags = steering_flags + 1, .operands = "NAME", .min_operands = 1, \
                      .max_operands = 1

/* Sends `request` to the loop that the first operand names, and prints the reply. */
int steering_run(const struct invocation *call, struct steer_request request, struct error *err);

#endif
