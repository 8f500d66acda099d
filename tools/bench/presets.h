/* The loops that `aortc bench` makes up: their sizes, and their settings and random arrays. */
#ifndef TOOLS_BENCH_PRESETS_H
#define TOOLS_BENCH_PRESETS_H

#include "lib/util/team.h"
#include "shm/stream.h"
#include "tools/bench/request.h"

/* Sets the request's name, sizes and rate from a preset or from INPUTSxOUTPUTS. */
int preset_find(const char *name, struct bench_request *request, struct error *err);

/*
 * Saves the request's arrays in `folder`, with a settings file PRESET_FILE that names them. Each of
 * `cameras` gets its frame's type and shape.
 */
#define PRESET_FILE "loop.cfg"
int preset_write(const struct bench_request *request, const char *folder, struct team *team,
                 struct stream_format *cameras, struct error *err);

/* About how much room those arrays take. */
double preset_bytes(const struct bench_request *request);

#endif
