/*
 * Times a loop from a frame's last packet to its command's packet, through both UDP drivers and the
 * real daemon, over loopback. Beside that stands a bare echo of one such packet.
 */
#ifndef TOOLS_BENCH_WIRE_TRIAL_H
#define TOOLS_BENCH_WIRE_TRIAL_H

#include "tools/bench/report.h"
#include "tools/bench/request.h"

enum { WIRE_PACKETS = 32 };

struct wire_result {
    const char *name;
    size_t frames, packets, packet_bytes, slices, actuators;
    double rate, played_rate;
    bool crowded; /* the processes share cores, and sleep instead of spinning */
    struct spread latency_us, echo_us;
    size_t lost;           /* frames that no command answered */
    size_t checked, wrong; /* commands */
};

/* The request must be for a made-up loop with one camera and a mirror. */
int wire_trial_run(const struct bench_request *request, struct wire_result *result,
                   struct error *err);

void wire_result_print(const struct wire_result *result, FILE *out);
json_t *wire_result_json(const struct wire_result *result);
/* Fails if a command was wrong, or none could be checked. */
int wire_result_verdict(const struct wire_result *result, struct error *err);

#endif
