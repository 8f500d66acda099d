/* The settings of a loop to measure, with all that it reads and writes inside a private folder. */
#ifndef TOOLS_BENCH_BENCH_SETTINGS_H
#define TOOLS_BENCH_BENCH_SETTINGS_H

#include "lib/settings/settings.h"
#include "lib/util/team.h"
#include "shm/stream.h"
#include "tools/bench/request.h"

/* Makes the folder, which is on tmpfs if there is room. */
int bench_settings_make_folder(const struct bench_request *request, char folder[PATH_MAX],
                               struct error *err);

/* Each of `cameras` gets its frame's type, and its shape where that is known. */
struct settings *bench_settings_create(const struct bench_request *request, const char *folder,
                                       struct team *team, struct stream_format cameras[SENSORS_MAX],
                                       struct error *err);
/* Gives every camera that number of even slices. With 0, the cameras publish whole frames. */
int bench_settings_slice(struct settings *settings, size_t slices, struct error *err);

#endif
