/* Measures the real daemon from stream to stream, beside its baseline and the hardware's floor. */
#ifndef TOOLS_BENCH_BENCH_H
#define TOOLS_BENCH_BENCH_H

#include "tools/bench/report.h"
#include "tools/bench/request.h"

int bench_run(const struct bench_request *request, struct bench_result *result, struct error *err);

/* Makes the new folder request->save, with the made-up loop's files, and measures nothing. */
int bench_save(const struct bench_request *request, struct error *err);

#endif
