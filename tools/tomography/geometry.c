#include "tools/tomography/geometry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/settings/reference.h"
#include "lib/settings/scalar.h"
#include "lib/settings/syntax.h"
#include "lib/settings/value.h"

/* A per-mode option with this `element` is a list of x and y, and with the next one, of layers. */
static const char PAIR[] = "[x, y]", LAYERS[] = "layer";

#define DIRECTION                                                                             \
    {                                                                                         \
        KEY(direction), OPTION_PER_MODE, RANGE(-600, 600),                                    \
            .element = PAIR, .unset = "[0, 0]", .help = "[x, y] from the axis, in arcseconds" \
    }
#define PLACEMENT                                                             \
    {"shift",                                                                 \
     AT(placement.shift),                                                     \
     OPTION_PER_MODE,                                                         \
     RANGE(-100, 100),                                                        \
     .element = PAIR,                                                         \
     .unset = "[0, 0]",                                                       \
     .help = "[x, y] of the grid's centre, from the pupil's, in metres"},     \
        {"rotation", AT(placement.rotation), OPTION_REAL, RANGE(-360, 360),   \
         .help = "Of the grid, in degrees from the pupil's x towards its y"}, \
    {                                                                         \
        "flip", AT(placement.flip), OPTION_BOOL,                              \
            .help = "Reverses the grid's x, before the rotation"              \
    }

#define SETTINGS struct geometry_telescope
static const struct option telescope_options[] = {
    {KEY(diameter), OPTION_REAL, .required = true, RANGE(0.01, 100), .help = "In metres"},
    {KEY(obstruction), OPTION_REAL, RANGE(0, 100),
     .help = "The diameter of the central obstruction, in metres"},
    {KEY(zenith_angle), OPTION_REAL, RANGE(0, 70),
     .help = "In degrees. The layers and the lasers' stars recede with it, and r₀ shrinks"},
    {0},
};

#undef SETTINGS
#define SETTINGS struct geometry_atmosphere
static const struct option atmosphere_options[] = {
    {KEY(r0), OPTION_REAL, .required = true, RANGE(0.005, 5),
     .help = "In metres, at 500 nm and the zenith"},
    {KEY(outer_scale), OPTION_REAL, .fallback = 25, RANGE(1, 1000), .help = "In metres"},
    {KEY(heights), OPTION_PER_MODE, .required = true, RANGE(-1000, 40000), .element = LAYERS,
     .help = "Of each layer above the telescope, in metres"},
    {KEY(strengths), OPTION_PER_MODE, .required = true, RANGE(0, 1e30), .element = LAYERS,
     .help = "Each layer's share of the turbulence. Only their ratios matter"},
    {0},
};

static const char *const order_words[] = {"xxyy", "xyxy", NULL};

#undef SETTINGS
#define SETTINGS struct geometry_sensor
static const struct option sensor_options[] = {
    DIRECTION,
    {KEY(height), OPTION_REAL, .fallback = INFINITY, RANGE(1000, 1e6), .unset = "a natural star",
     .help = "Of a laser's star above the telescope, in metres. Such a sensor sees no tilt"},
    {KEY(grid), OPTION_INTEGER, .required = true, RANGE(1, 256),
     .help = "Subapertures on a side. A sensor of tilt alone has 1"},
    {KEY(valid), OPTION_ARRAY, .unset = "all", .help = "As centroid.valid"},
    {KEY(order), OPTION_CHOICE, .words = order_words, .help = "As centroid.order"},
    {"pitch", AT(placement.pitch), OPTION_REAL, .fallback = NAN, RANGE(1e-3, 100),
     .unset = "diameter/grid", .help = "The width of a subaperture in the pupil, in metres"},
    PLACEMENT,
    {KEY(pixel), OPTION_REAL, .required = true, RANGE(-1e6, 1e6),
     .help = "Arcseconds on the sky for a slope of 1. Negative if the sensor's slopes have the "
             "other sign than the rest"},
    {KEY(noise), OPTION_REAL, .required = true, RANGE(1e-12, 1e12),
     .help = "The rms of a fully lit subaperture's slope, in the slopes' unit, across the spot"},
    {KEY(launch), OPTION_PER_MODE, RANGE(-100, 100), .element = PAIR, .unset = "[0, 0]",
     .help = "[x, y] of the laser's telescope, from the pupil's centre, in metres"},
    {KEY(thickness), OPTION_REAL, RANGE(0, 1e5),
     .help = "Of the layer that the laser lights, in metres. It elongates the spots"},
    {KEY(spot), OPTION_REAL, .fallback = 1, RANGE(0.01, 100),
     .help = "The width of a spot that is not elongated, in arcseconds"},
    {0},
};

#undef SETTINGS
#define SETTINGS struct geometry_mirror
static const struct option mirror_options[] = {
    {KEY(modes), OPTION_ARRAY, .unset = "each actuator",
     .help = "As the loop's project.modes: an image of the actuators for each mode"},
    {KEY(grid), OPTION_INTEGER, RANGE(2, 256), .unset = "from the modes",
     .help = "Actuators on a side, for a mirror without modes"},
    {KEY(tilt), OPTION_BOOL, .help = "The mirror has two actuators, which tilt it in x and in y"},
    {KEY(height), OPTION_REAL, RANGE(-1000, 40000),
     .help = "The distance that the mirror is conjugate to, in metres"},
    {"pitch", AT(placement.pitch), OPTION_REAL, .fallback = NAN, RANGE(1e-3, 100),
     .unset = "required, but for a tilt mirror",
     .help = "From one actuator to the next, in metres at that height"},
    PLACEMENT,
    {KEY(coupling), OPTION_REAL, .fallback = 0.15, RANGE(0.01, 0.8),
     .help = "The share of an actuator's Gaussian poke at the next actuator"},
    {KEY(influence), OPTION_ARRAY, .unset = "a Gaussian",
     .help = "An image of one actuator's poke, with the actuator at its centre"},
    {KEY(influence_pixel), OPTION_REAL, .fallback = NAN, RANGE(1e-3, 1), .unset = "none",
     .help = "The width of a pixel of that image, in pitches"},
    {0},
};

#undef SETTINGS
#define SETTINGS struct geometry_target
static const struct option target_options[] = {
    DIRECTION,
    {KEY(weight), OPTION_REAL, .fallback = 1, RANGE(0, 1e6),
     .help = "Of this target's variance in what is minimised. With 0 its error is only reported"},
    {0},
};

/* A kind of group, and where the geometry keeps those of the kind. */
struct kind {
    struct option_group group;
    size_t offset;
    size_t most, count_offset; /* 0 for a group that stands alone */
};

#define ALONE(name)                                                         \
    {                                                                       \
        {#name, sizeof(struct geometry_##name), .options = name##_options}, \
            .offset = offsetof(struct geometry, name)                       \
    }
#define SEVERAL(name, most)                                                                   \
    {                                                                                         \
        {#name "s", sizeof(struct geometry_##name), .options = name##_options},               \
            offsetof(struct geometry, name##s), most, offsetof(struct geometry, name##_count) \
    }

static const struct kind kinds[] = {ALONE(telescope), ALONE(atmosphere),
                                    SEVERAL(sensor, SENSORS_MAX), SEVERAL(mirror, MIRRORS_MAX),
                                    SEVERAL(target, TARGETS_MAX)};

static size_t *count_of(struct geometry *geometry, const struct kind *kind)
{
    return (size_t *)((char *)geometry + kind->count_offset);
}

static struct geometry_group *group_at(struct geometry *geometry, const struct kind *kind,
                                       size_t index)
{
    return (struct geometry_group *)((char *)geometry + kind->offset + index * kind->group.size);
}

int geometry_blame(const struct geometry *geometry, const struct geometry_group *group,
                   struct error *err)
{
    return fail_prefix(err, "%s:%d: %s", geometry->path, group->line, group->path);
}

/* Reading. */

struct reading {
    struct geometry *geometry;
    char *directory;
    int line; /* of what is being read */
    struct error *err;
};

static int check_list(const struct option *option, const struct per_mode *value, struct error *err)
{
    size_t count = value->range_count ? 0 : value->list_count;
    if (option->element == PAIR && count != 2)
        return fail_input(err, "write two numbers, as in [1.5, 0]");
    if (count == 0 || count > LAYERS_MAX)
        return fail_input(
            err, "write a list with a number for each layer, of which there may be %d", LAYERS_MAX);
    return 0;
}

static int refuse_key(const struct option_group *kind, const char *path, const char *name,
                      struct error *err)
{
    char keys[256] = "";
    for (const struct option *option = kind->options; option->name; option++)
        snprintf(keys + strlen(keys), sizeof keys - strlen(keys), "%s%s", *keys ? ", " : "",
                 option->name);
    return fail_input(err, "%s has no key '%.60s'; its keys are %s", path, name, keys);
}

static int read_key(struct reading *reading, const struct option_group *kind,
                    struct geometry_group *group, const config_setting_t *member)
{
    const struct option *option = option_find(kind, config_setting_name(member));
    reading->line = (int)config_setting_source_line(member);
    if (!option)
        return refuse_key(kind, group->path, config_setting_name(member), reading->err);
    void *field = (char *)group + option->offset;
    value_free(option, field);
    if (value_read(option, field, member, reading->directory, reading->err) < 0 ||
        (option->element && check_list(option, field, reading->err) < 0))
        return fail_prefix(reading->err, "%s.%s", group->path, option->name);
    return 0;
}

static int read_group(struct reading *reading, const struct kind *kind, size_t index,
                      const config_setting_t *members)
{
    struct geometry_group *group = group_at(reading->geometry, kind, index);
    const char *name = config_setting_name(members);
    reading->line = group->line = (int)config_setting_source_line(members);
    if (strlen(name) >= UNIT_NAME_SIZE)
        return fail_input(reading->err, "'%.60s' is longer than %d letters", name,
                          UNIT_NAME_SIZE - 1);
    int prefix =
        snprintf(group->path, sizeof group->path, kind->most ? "%s." : "%.0s", kind->group.name);
    group->name = group->path + prefix;
    memcpy(group->path + prefix, name, strlen(name) + 1);
    if (!config_setting_is_group(members))
        return fail_input(reading->err, "%s is a group; write %s = { KEY = VALUE; };", group->path,
                          name);
    for (const struct option *option = kind->group.options; option->name; option++)
        if (value_default(option, (char *)group + option->offset, reading->err) < 0)
            return -1;
    for (int i = 0; i < config_setting_length(members); i++)
        if (read_key(reading, &kind->group, group, config_setting_get_elem(members, i)) < 0)
            return -1;
    reading->line = group->line;
    for (const struct option *option = kind->group.options; option->name; option++)
        if (option->required && !config_setting_get_member(members, option->name))
            return fail_input(reading->err, "%s.%s is required", group->path, option->name);
    return 0;
}

static int read_kind(struct reading *reading, const struct kind *kind, const config_t *config)
{
    const char *name = kind->group.name;
    const config_setting_t *top = config_lookup(config, name);
    reading->line = top ? (int)config_setting_source_line(top) : 0;
    if (!top)
        return fail_input(reading->err, "there is no group `%s`", name);
    if (!kind->most)
        return read_group(reading, kind, 0, top);
    size_t count = config_setting_is_group(top) ? (size_t)config_setting_length(top) : 0;
    if (count == 0 || count > kind->most)
        return fail_input(reading->err, "write %s = { NAME = { ... }; }; with 1 to %zu names", name,
                          kind->most);
    for (size_t *read = count_of(reading->geometry, kind); *read < count;) {
        size_t index = (*read)++;
        if (read_group(reading, kind, index, config_setting_get_elem(top, (unsigned)index)) < 0)
            return -1;
    }
    return 0;
}

static int read_tree(struct reading *reading, const config_t *config)
{
    const config_setting_t *root = config_root_setting(config);
    for (int i = 0; i < config_setting_length(root); i++) {
        const config_setting_t *member = config_setting_get_elem(root, i);
        bool known = false;
        for (size_t k = 0; k < COUNT_OF(kinds); k++)
            known |= strcmp(config_setting_name(member), kinds[k].group.name) == 0;
        reading->line = (int)config_setting_source_line(member);
        if (!known)
            return fail_input(reading->err,
                              "unknown group '%.60s'; the groups are telescope, atmosphere, "
                              "sensors, mirrors and targets",
                              config_setting_name(member));
    }
    for (size_t k = 0; k < COUNT_OF(kinds); k++)
        if (read_kind(reading, &kinds[k], config) < 0)
            return -1;
    return 0;
}

/* The rules between keys. */

static int check_atmosphere(const struct geometry_atmosphere *air, struct error *err)
{
    if (air->heights.list_count != air->strengths.list_count)
        return fail_input(err, "there are %zu heights and %zu strengths; give each layer both",
                          air->heights.list_count, air->strengths.list_count);
    double total = 0, highest = 0;
    for (size_t i = 0; i < air->strengths.list_count; i++) {
        total += air->strengths.list[i];
        highest = fmax(highest, air->heights.list[i]);
    }
    if (air->heights.list_count > 1 && highest < 40)
        return fail_input(err, "the highest layer is at %g m; write metres, not kilometres",
                          highest);
    return total > 0 ? 0 : fail_input(err, "every strength is 0");
}

static int check_sensor(const struct geometry *geometry, struct geometry_sensor *sensor,
                        struct error *err)
{
    if (isnan(sensor->placement.pitch))
        sensor->placement.pitch = geometry->telescope.diameter / (double)sensor->grid;
    if (sensor->pixel == 0)
        return fail_input(err, "pixel is 0; give the arcseconds for a slope of 1");
    if (isinf(sensor->height) && sensor->thickness > 0)
        return fail_input(err, "thickness is for a laser's star; give its height too");
    if (isfinite(sensor->height) && sensor->grid == 1)
        return fail_input(err, "a laser's sensor sees no tilt, so it needs a grid above 1");
    for (size_t i = 0; i < geometry->mirror_count; i++)
        if (geometry->mirrors[i].height >= sensor->height)
            return fail_input(err, "its star at %g m is not above %s", sensor->height,
                              geometry->mirrors[i].group.path);
    return 0;
}

static int check_mirror(struct geometry_mirror *mirror, struct error *err)
{
    if (mirror->tilt && (mirror->grid || mirror->influence))
        return fail_input(err, "a tilt mirror has no grid and no influence");
    if (mirror->tilt && isnan(mirror->placement.pitch))
        mirror->placement.pitch = 1;
    if (isnan(mirror->placement.pitch))
        return fail_input(err, "pitch is required");
    if (!mirror->tilt && !mirror->modes && !mirror->grid)
        return fail_input(err, "give its modes or, for a loop on actuators, its grid");
    if (!mirror->influence != (isnan(mirror->influence_pixel) != 0))
        return fail_input(err, "influence and influence_pixel go together");
    return 0;
}

static int check(struct geometry *geometry, struct error *err)
{
    const struct geometry_telescope *telescope = &geometry->telescope;
    if (telescope->obstruction > 0.9 * telescope->diameter) {
        fail_input(err, "the obstruction of %g m hides the pupil", telescope->obstruction);
        return geometry_blame(geometry, &telescope->group, err);
    }
    if (check_atmosphere(&geometry->atmosphere, err) < 0)
        return geometry_blame(geometry, &geometry->atmosphere.group, err);
    for (size_t i = 0; i < geometry->mirror_count; i++)
        if (check_mirror(&geometry->mirrors[i], err) < 0)
            return geometry_blame(geometry, &geometry->mirrors[i].group, err);
    for (size_t i = 0; i < geometry->sensor_count; i++)
        if (check_sensor(geometry, &geometry->sensors[i], err) < 0)
            return geometry_blame(geometry, &geometry->sensors[i].group, err);
    for (size_t i = 0; i < geometry->target_count; i++)
        if (geometry->targets[i].weight > 0)
            return 0;
    fail_input(err, "no target has a weight above 0");
    return geometry_blame(geometry, &geometry->targets[0].group, err);
}

static int parse(struct geometry *geometry, const char *text, size_t length, struct error *err)
{
    struct reading reading = {geometry, path_directory(geometry->path, err), .err = err};
    config_t config;
    config_init(&config);
    bool good = reading.directory && syntax_parse(text, length, &config, &reading.line, err) == 0 &&
                read_tree(&reading, &config) == 0;
    config_destroy(&config);
    free(reading.directory);
    if (good)
        return check(geometry, err);
    return reading.line ? fail_prefix(err, "%s:%d", geometry->path, reading.line)
                        : fail_prefix(err, "%s", geometry->path);
}

struct geometry *geometry_load(const char *path, struct error *err)
{
    size_t length;
    char *text = syntax_read_file(path, &length, err);
    struct geometry *geometry = text ? calloc(1, sizeof *geometry) : NULL;
    if (text && !geometry)
        (void)fail_memory(err);
    if (geometry) {
        geometry->path = path;
        if (parse(geometry, text, length, err) < 0) {
            geometry_free(geometry);
            geometry = NULL;
        }
    }
    free(text);
    return geometry;
}

void geometry_free(struct geometry *geometry)
{
    for (const struct kind *kind = kinds; geometry && kind < kinds + COUNT_OF(kinds); kind++)
        for (size_t i = 0; i < (kind->most ? *count_of(geometry, kind) : 1); i++)
            for (const struct option *option = kind->group.options; option->name; option++)
                value_free(option, (char *)group_at(geometry, kind, i) + option->offset);
    free(geometry);
}

void geometry_print_keys(FILE *out)
{
    fputs("| Key | Default | Meaning |\n|---|---|---|\n", out);
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        for (const struct option *option = kind->group.options; option->name; option++) {
            fprintf(out, "| `%s%s.%s` | ", kind->group.name, kind->most ? ".NAME" : "",
                    option->name);
            settings_print_default(option, out);
            fprintf(out, " | %s |\n", option->help);
        }
    }
}
