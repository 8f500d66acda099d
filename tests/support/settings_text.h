/* Settings from text, as if it were the file /etc/ao.cfg. */
#ifndef TESTS_SUPPORT_SETTINGS_TEXT_H
#define TESTS_SUPPORT_SETTINGS_TEXT_H

#include "lib/control/integrator.h"
#include "lib/mirror/mirror.h"
#include "lib/settings/settings.h"
#include "lib/stages/calibrate.h"
#include "lib/stages/centroid.h"
#include "lib/stages/reconstruct.h"

/* Of control.gain or the like, for a loop of `modes` modes. */
int expand_setting(const struct settings *settings, const char *key, const float *array,
                   size_t array_count, size_t modes, float *out, struct error *err);

#define LEAST_SETTINGS "input = { stream = \"wfs\"; };\nreconstruct = { matrix = \"m.fits\"; };\n"

/* Every group, and a value of every type. */
#define FULL_SETTINGS                                                                     \
    "streams = { directory = \"shm\"; version = \"2.01\"; permissions = \"666\"; };"      \
    "input = { stream = \"wfs\"; wait = \"spin\"; ring = false; semaphore = 0; };"        \
    "calibrate = { dark = \"été 2/d\\\"a\\\\rk.fits\"; reference = \"Stream:ref\";"     \
    "  normalize = true; scale = 0.30000000000000004; min_flux = 1e-30; };"               \
    "centroid = { grid = [3, 2]; size = 4; };"                                            \
    "reconstruct = { matrix = \"/m.fits\"; layout = \"slice_per_input\"; output = \"y\";" \
    "  precision = \"int16\"; devices = [\"CUDA:1\", \"cpu\"]; engine = \"cuBLAS\"; };"   \
    "control = { gain = [1, 0.5, 0]; mult = \"mult.fits\";"                               \
    "  limit = { ranges = ((1, \"end\", 2)); }; };"                                       \
    "project = { modes = \"p.fits\"; min = -1; max = 1; output = \"dm\"; };"              \
    "statistics = { trace = 10; }; realtime = { cpus = [0,1,7]; };"                       \
    "instrument = { name = \"Ours\"; diameter = 8; };"                                    \
    "record = { directory = \"t\"; stages = [\"input\", \"open_loop\"];"                  \
    "  max_bytes = 50000000000; };"

struct settings *must_parse(const char *text);
void assert_same_settings(const struct settings *a, const struct settings *b);

#endif
