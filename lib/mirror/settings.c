#include "lib/mirror/settings.h"

#include <float.h>
#include <math.h>

#define SETTINGS struct project_settings
const struct option mirror_options[] = {
    {"modes", AT(multiply.matrix), OPTION_ARRAY, LIVE, .required = true,
     .help = "The mirror's shape for each mode. It cannot change while the loop is closed"},
    {"layout", AT(multiply.layout), OPTION_CHOICE, LIVE, .words = layout_words,
     .help = "auto takes the one that fits. If both do, a cube is slice-per-input, and a flat "
             "array must be symmetric"},
    {"offset", AT(multiply.offset), OPTION_ARRAY, LIVE, .sampled = "mirror_offset", .unset = "none",
     .help = "Added to the map. A stream is read on every frame"},
    {KEY(min), OPTION_PER_MODE, LIVE, .fallback = -INFINITY, RANGE(-FLT_MAX, FLT_MAX),
     .unset = "none", .element = "actuator",
     .help = "The lowest value sent to an actuator. Required after control"},
    {KEY(max), OPTION_PER_MODE, LIVE, .fallback = INFINITY, RANGE(-FLT_MAX, FLT_MAX),
     .unset = "none", .element = "actuator",
     .help = "The highest value sent to an actuator. Required after control"},
    {KEY(max_step), OPTION_REAL, LIVE, .fallback = INFINITY, RANGE(1e-30, FLT_MAX), .unset = "none",
     .help = "The most that an actuator moves in one write, whatever the cause"},
    {KEY(max_difference), OPTION_REAL, LIVE, .fallback = INFINITY, RANGE(0, FLT_MAX),
     .unset = "none",
     .help = "The most that two actuators next to each other in the mirror's image differ. Places "
             "that no mode moves do not count"},
    {KEY(actuators), OPTION_ARRAY, LIVE, .unset = "none",
     .help = "For max_difference with packed modes: a mask of the actuators' places, row by row"},
    {KEY(row_length), OPTION_INTEGER, LIVE, RANGE(1, 1e9), .unset = "from the stream",
     .help = "For max_difference with flat modes: the actuators in one row of the mirror"},
    {KEY(inverse), OPTION_ARRAY, LIVE, .unset = "from the modes",
     .help = "Takes a map back to modes, to tell the controller what was cut"},
    {KEY(first_mode), OPTION_INTEGER, LIVE, RANGE(0, MODES_MAX),
     .help = "The mirror takes as many modes as its array has, from this one on. It cannot change "
             "while the loop is closed"},
    {KEY(channels), OPTION_NAMES, LIVE, .sampled = "channels", .unset = "none",
     .help = "Streams that are added to the map, and created if absent. An update moves the mirror "
             "while the loop is open too. The list cannot change while it is closed"},
    {KEY(offload.frames), OPTION_INTEGER, LIVE, RANGE(1, 1e7), .unset = "none",
     .help = "Makes the mirror slow: it moves once in so many frames"},
    {KEY(offload.gain), OPTION_REAL, LIVE, .fallback = NAN, RANGE(-FLT_MAX, FLT_MAX),
     .unset = "none", .help = "It then moves by this times the map of the mean command"},
    MULTIPLY_OPTIONS,
    {KEY(output), OPTION_OUTPUT, .unset = "none", .help = "The mirror's stream"},
    {0},
};

static bool is_one_number(const struct per_mode *value)
{
    return !value->list && !value->array && !value->range_count;
}

int mirror_fail_without_range(const char *path, struct error *err)
{
    return fail_input(err,
                      "%s.min and %s.max are required after control; give the mirror's safe range",
                      path, path);
}

int mirror_settings_check(const void *values, const char *path, bool controlled, struct error *err)
{
    const struct project_settings *settings = values;
    const struct per_mode *min = &settings->min, *max = &settings->max;
    if (controlled && !(per_mode_is_set(min) && per_mode_is_set(max)))
        return mirror_fail_without_range(path, err);
    if (is_one_number(min) && is_one_number(max) && min->number > max->number)
        return fail_input(err, "%s.min, %g, is above %s.max, %g", path, min->number, path,
                          max->number);
    if (mirror_is_slow(settings) == (isnan(settings->offload.gain) != 0))
        return fail_input(err, "%s.offload needs both frames and gain", path);
    if (mirror_is_slow(settings) && !controlled)
        return fail_input(err, "%s.offload needs a control group", path);
    return 0;
}

int mirror_find_neighbours(const struct project_settings *settings, const char *name,
                           const struct array *places, struct gate_limits *limits,
                           struct error *err)
{
    size_t row = (size_t)settings->row_length, marked = 0;
    size_t actuators = shape_count(limits->shape);
    for (size_t i = 0; i < places->count; i++)
        marked += places->f32[i] != 0;
    if (places->f32 && marked != actuators)
        return fail_input(err, "%s.actuators marks %zu places, but the modes have %zu actuators",
                          name, marked, actuators);
    if (places->f32) {
        limits->shape = places->shape;
        limits->places = places->f32;
    } else if (row > 0 && !shape_is_image(limits->shape)) {
        if (actuators % row)
            return fail_input(err, "%s.row_length, %zu, does not divide the %zu actuators", name,
                              row, actuators);
        limits->shape = shape_2d(row, actuators / row);
    }
    return 0;
}
