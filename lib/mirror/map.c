#include "lib/mirror/map.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Without first_mode, the short form `project` takes all modes, so that a misfit is refused. */
static bool takes_all_modes(const struct part_setup *setup)
{
    const struct project_settings *settings = setup->settings;
    return settings->first_mode == 0 && strcmp(setup->name, MIRROR_GROUP) == 0;
}

static int count_modes(struct mirror_map *map, const struct part_setup *setup, struct error *err)
{
    const struct named_array *modes = part_array(setup, "modes");
    struct shape shape = modes->held->array.shape;
    enum layout layout = map->settings->multiply.layout;
    size_t all = setup->input.count, left = all - min_size(map->first_mode, all);
    map->modes = takes_all_modes(setup)
                     ? all
                     : shape_count(multiply_guess_input(setup, "modes", LAYOUT_SLICE_PER_INPUT, 0));
    struct reading reading;
    if (map->modes > left &&
        (layout_fits(shape, layout == LAYOUT_AUTO ? LAYOUT_SLICE_PER_INPUT : layout, left,
                     &reading) ||
         (layout == LAYOUT_AUTO && layout_fits(shape, LAYOUT_SLICE_PER_OUTPUT, left, &reading))))
        map->modes = left;
    if (map->modes <= left)
        return 0;
    return fail_input(err,
                      "%s: %s has shape %s, which is %zu modes, from first_mode %zu on, but the "
                      "loop has %zu in all",
                      modes->key, modes->held->location, shape_text(shape).text, map->modes,
                      map->first_mode, all);
}

/* A slow mirror's inverse only tells what that mirror holds, and always follows from the modes. */
static int take_shapes(struct mirror_map *map, const struct part_setup *setup,
                       const struct mirror_map *previous, struct error *err)
{
    const struct named_array *inverse = part_array(setup, "inverse");
    bool controlled = setup->input.command, slow = mirror_is_slow(map->settings);
    map->inverse_array = inverse->held;
    if (!controlled && !isfinite(map->settings->max_difference))
        return 0;
    if (previous && previous->shapes && previous->multiply.weights == map->multiply.weights &&
        previous->inverse_array == inverse->held && mirror_is_slow(previous->settings) == slow)
        map->shapes = mirror_modes_share(previous->shapes);
    else
        map->shapes = mirror_modes_create(&map->multiply.weights->view,
                                          !controlled ? NULL
                                          : slow      ? &(struct named_array){0}
                                                      : inverse,
                                          err);
    return map->shapes ? 0 : -1;
}

/* Finding them takes a pass over the matrix, which a mere change of gain is spared. */
static int find_moved_in_use(struct mirror_map *map, const struct mirror_map *previous,
                             struct error *err)
{
    const bool *in_use = map->command.in_use;
    const bool *known = memchr(in_use, false, map->modes) ? NULL : map->shapes->moved;
    if (previous && previous->shapes == map->shapes &&
        memcmp(previous->command.in_use, in_use, map->modes) == 0)
        known = previous->moved_in_use;
    bool *moved = map->moved_in_use = buffer_alloc(map->actuators, sizeof(bool));
    float *row = padded_alloc(map->modes);
    int result = moved && row ? 0 : fail_memory(err);
    if (moved && known)
        memcpy(moved, known, map->actuators);
    for (size_t i = 0; moved && row && !known && i < map->actuators; i++) {
        matrix_read(&map->multiply.weights->view, i, 0, map->modes, row);
        for (size_t mode = 0; mode < map->modes; mode++)
            moved[i] |= in_use[mode] && row[mode] != 0;
    }
    free(row);
    return result;
}

int mirror_map_init(struct mirror_map *map, struct part *part, const struct part_setup *setup,
                    const struct mirror_map *previous, struct error *err)
{
    *map = (struct mirror_map){.settings = setup->settings};
    map->first_mode = (size_t)map->settings->first_mode;
    if (count_modes(map, setup, err) < 0)
        return -1;
    struct part_setup own = *setup;
    if (map->modes != setup->input.count)
        own.input = whole_form(shape_2d(map->modes, 1));
    if (multiply_init(&map->multiply, part, &own, "modes", LAYOUT_SLICE_PER_INPUT, err) < 0 ||
        take_shapes(map, setup, previous, err) < 0)
        return -1;
    map->actuators = part->form.count;
    const struct command_traits *all = setup->input.command;
    if (!all)
        return 0;
    map->command =
        (struct command_traits){all->in_use + map->first_mode, all->max_step + map->first_mode};
    return find_moved_in_use(map, previous, err);
}

void mirror_map_release(struct mirror_map *map)
{
    multiply_release(&map->multiply);
    mirror_modes_release(map->shapes);
    free(map->moved_in_use);
}

bool mirror_map_guess_input(const struct part_setup *setup, size_t outputs, struct shape *input)
{
    *input = multiply_guess_input(setup, "modes", LAYOUT_SLICE_PER_INPUT, outputs);
    return takes_all_modes(setup);
}

float mirror_map_fastest_step(const struct mirror_map *map)
{
    float fastest = 0;
    for (size_t mode = 0; mode < map->modes; mode++)
        if (isfinite(map->command.max_step[mode]))
            fastest = fmaxf(fastest, map->command.max_step[mode] * map->shapes->peaks[mode]);
    return fastest > 0 ? fastest : INFINITY;
}

const char *mirror_map_other_meaning(const struct mirror_map *map, const struct mirror_map *old)
{
    const struct weights *now = map->multiply.weights, *before = old->multiply.weights;
    if (!held_array_same(now->array, before->array) ||
        now->reading.layout != before->reading.layout)
        return "modes";
    if (map->first_mode != old->first_mode)
        return "first_mode";
    return mirror_is_slow(map->settings) == mirror_is_slow(old->settings) ? NULL : "offload.frames";
}
