/* The loop does not use this group. Recordings keep it, for the Python package's reports. */
#include <math.h>

#include "lib/settings/settings.h"

struct instrument_settings {
    bool present;
    char *name;
    double diameter, wavelength, mirror_unit, coupling, pitch;
};

#define SETTINGS struct instrument_settings
static const struct option options[] = {
    {KEY(name), OPTION_TEXT, LIVE, .unset = "none", .help = "Heads reports and exports"},
    {KEY(diameter), OPTION_REAL, LIVE, .fallback = NAN, RANGE(1e-4, 1e3), .unset = "none",
     .help = "Of the telescope's pupil, in metres"},
    {KEY(wavelength), OPTION_REAL, LIVE, .fallback = NAN, RANGE(1e-8, 1e-2), .unset = "none",
     .help = "For the Strehl ratio, in metres"},
    {KEY(mirror_unit), OPTION_REAL, LIVE, .fallback = NAN, RANGE(1e-15, 10), .unset = "none",
     .help = "Metres of wavefront, which is twice the surface, at an actuator that is sent 1"},
    {KEY(coupling), OPTION_REAL, LIVE, RANGE(0, 0.9),
     .help = "The share of that which is seen at the next actuator"},
    {KEY(pitch), OPTION_REAL, LIVE, .fallback = NAN, RANGE(1e-6, 1e3),
     .unset = "the outermost are on the pupil's edge",
     .help = "Metres between actuators, on the telescope's pupil"},
    {0},
};

const struct option_group instrument_group = {
    "instrument",
    sizeof(SETTINGS),
    options,
    SCOPE_LOOP,
    PRESENCE_LIVE,
    .help = "Kept with each recording, for [reports and exports](science.md). The loop does not "
            "use it."};
