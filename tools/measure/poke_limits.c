#include "tools/measure/poke_limits.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/control/integrator.h"
#include "lib/device/layout.h"
#include "lib/io/index_map.h"
#include "lib/mirror/gate.h"
#include "lib/mirror/settings.h"
#include "lib/settings/mode_values.h"

enum { BISECTIONS = 20 };

struct poke_limits {
    char owner[2 * SETTINGS_KEY_SIZE];
    struct gate *gate;
    size_t count;
    float max_step;
    float *rest, *poke;
};

static int expand(const struct group *group, const char *name, size_t count, float *out,
                  struct error *err)
{
    struct setting setting = group_setting(group, option_find(group->kind, name));
    return mode_values_load(&setting, NULL, count, out, err);
}

/* Only the places that a mode moves count for max_difference, in the image that the modes have. */
static int find_moved(const struct project_settings *mirror, struct gate_limits *wanted,
                      bool *moved, struct error *err)
{
    struct array modes;
    if (array_load(&modes, mirror->multiply.matrix, NULL, ELEMENT_F32, err) < 0)
        return -1;
    size_t count = shape_count(wanted->shape), slices = modes.count / count;
    struct shape image = layout_read(modes.shape, LAYOUT_SLICE_PER_INPUT).outputs;
    bool per_output = mirror->multiply.layout == LAYOUT_SLICE_PER_OUTPUT ||
                      (shape_count(image) != count && slices > 1);
    for (size_t i = 0; i < slices * count; i++)
        moved[per_output ? i / slices : i % count] |= modes.f32[i] != 0;
    if (!per_output && shape_count(image) == count && shape_is_image(image))
        wanted->shape = image;
    array_free(&modes);
    return 0;
}

static int load_places(const struct project_settings *mirror, struct array *places,
                       struct error *err)
{
    if (!mirror->actuators)
        return 0;
    if (array_load(places, mirror->actuators, NULL, ELEMENT_F32, err) < 0)
        return -1;
    mask_make_plain(places);
    return 0;
}

static int make_mirrors_gate(struct poke_limits *limits, const struct group *group,
                             struct gate_limits wanted, struct error *err)
{
    const struct project_settings *mirror = group->values;
    bool *moved = calloc(limits->count, sizeof *moved);
    if (!moved)
        return fail_memory(err);
    wanted.max_step = limits->max_step = gate_rounded_limit(mirror->max_step);
    wanted.max_difference = gate_rounded_limit(mirror->max_difference);
    wanted.moved = moved;
    struct array places = {0};
    if (expand(group, "min", limits->count, limits->rest, err) == 0 &&
        expand(group, "max", limits->count, limits->poke, err) == 0 &&
        (isinf(wanted.max_difference) || find_moved(mirror, &wanted, moved, err) == 0) &&
        load_places(mirror, &places, err) == 0 &&
        mirror_find_neighbours(mirror, group->path, &places, &wanted, err) == 0)
        limits->gate = gate_create(&wanted, group->path, err);
    array_free(&places);
    free(moved);
    return limits->gate ? 0 : -1;
}

/* Without a mirror the command is the mirror's shape, and so the command's limits are its limits.
 */
static int make_controllers_gate(struct poke_limits *limits, const struct group *group,
                                 struct gate_limits wanted, struct error *err)
{
    const struct control_settings *control = group->values;
    if (expand(group, "max_step", limits->count, limits->rest, err) < 0 ||
        expand(group, "limit", limits->count, limits->poke, err) < 0)
        return -1;
    for (size_t i = 0; i < limits->count; i++) {
        if (limits->rest[i] > 0)
            wanted.max_step = fminf(wanted.max_step, limits->rest[i]);
        if (isfinite(limits->poke[i]))
            limits->poke[i] *= (float)control->loop_limit;
        limits->rest[i] = -limits->poke[i];
    }
    limits->max_step = wanted.max_step;
    limits->gate = gate_create(&wanted, group->path, err);
    return limits->gate ? 0 : -1;
}

static int set_up(struct poke_limits *limits, const struct group *group, struct error *err)
{
    const char *output = *(char **)group_setting(group, option_find(group->kind, "output")).field;
    struct array stream;
    if (array_probe(&stream, stream_location(output).text, NULL, err) < 0)
        return -1;
    limits->count = stream.count;
    limits->rest = padded_alloc(limits->count);
    limits->poke = padded_alloc(limits->count);
    if (!limits->rest || !limits->poke)
        return fail_memory(err);
    /* The gate copies its range, so these two vectors can hold the range until then. */
    struct gate_limits wanted = {stream.shape, limits->rest, limits->poke, INFINITY,
                                 .max_difference = INFINITY};
    return (group->kind->role == ROLE_MIRROR ? make_mirrors_gate
                                             : make_controllers_gate)(limits, group, wanted, err);
}

struct poke_limits *poke_limits_create(const struct settings *settings, const struct group *group,
                                       struct error *err)
{
    struct poke_limits *limits = calloc(1, sizeof *limits);
    if (!limits) {
        (void)fail_memory(err);
        return NULL;
    }
    snprintf(limits->owner, sizeof limits->owner, "loop %s's %s", settings->name, group->path);
    if (set_up(limits, group, err) == 0)
        return limits;
    (void)fail_prefix(err, "cannot find the limits of %s", limits->owner);
    poke_limits_free(limits);
    return NULL;
}

void poke_limits_free(struct poke_limits *limits)
{
    if (!limits)
        return;
    gate_free(limits->gate);
    free(limits->rest);
    free(limits->poke);
    free(limits);
}

const char *poke_limits_owner(const struct poke_limits *limits)
{
    return limits->owner;
}

/* Returns the poke's largest magnitude. */
static float set_poke(struct poke_limits *limits, const float *pattern, double scale)
{
    float peak = 0;
    for (size_t i = 0; i < limits->count; i++) {
        limits->poke[i] = pattern && !gate_pins(limits->gate, i) ? (float)(scale * pattern[i]) : 0;
        peak = fabsf(limits->poke[i]) > peak ? fabsf(limits->poke[i]) : peak;
    }
    return peak;
}

static bool fits(struct poke_limits *limits, const float *pattern, double scale, bool at_once)
{
    for (int sign = -1; sign <= 1; sign += 2) {
        float peak = set_poke(limits, pattern, sign * scale);
        if ((at_once && 2 * peak > limits->max_step) ||
            !gate_destination(limits->gate, limits->poke, limits->rest) ||
            gate_cut_from(limits->gate))
            return false;
    }
    return true;
}

int poke_limits_start(struct poke_limits *limits, const struct array *rest, struct error *err)
{
    if (rest->count != limits->count)
        return fail_runtime(err, "the stream of %s was re-created; try again", limits->owner);
    elements_convert(limits->rest, ELEMENT_F32, rest->data, rest->type, rest->count);
    gate_set_held(limits->gate, limits->rest);
    if (fits(limits, NULL, 0, false))
        return 0;
    return fail_runtime(err, "the mirror is outside the limits of %s; run `aortc zero` first",
                        limits->owner);
}

double poke_limits_fit(struct poke_limits *limits, const float *pattern, double scale, bool at_once)
{
    if (fits(limits, pattern, scale, at_once))
        return scale;
    double low = 0, high = scale;
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;
        *(fits(limits, pattern, middle, at_once) ? &low : &high) = middle;
    }
    return low;
}

bool poke_limits_step(struct poke_limits *limits, const float *pattern, double scale)
{
    set_poke(limits, pattern, scale);
    const float *before = gate_held(limits->gate);
    if (!gate_draft(limits->gate, limits->poke, limits->rest))
        return true;
    bool cut = gate_commit(limits->gate, NULL).wanted;
    /* A step that is lost in an actuator's rounding would never arrive. */
    return !cut || largest_difference(before, gate_held(limits->gate), limits->count) == 0;
}

double poke_limits_reached(const struct poke_limits *limits, size_t actuator)
{
    return (double)gate_held(limits->gate)[actuator] - limits->rest[actuator];
}
