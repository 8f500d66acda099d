/*
 * A mirror's map: the modes of the command that the mirror takes, and the multiply that makes
 * Σ c[k]·mode[k] of them. It is made on a control thread, and does not change afterwards.
 */
#ifndef LIB_MIRROR_MAP_H
#define LIB_MIRROR_MAP_H

#include "lib/mirror/modes.h"
#include "lib/mirror/settings.h"

/* Read only, outside map.c. */
struct mirror_map {
    const struct project_settings *settings;
    struct multiply multiply;
    size_t first_mode, modes, actuators;
    const struct held_array *inverse_array;
    struct mirror_modes *shapes; /* NULL if nothing needs them */
    /* With a controller: the traits of the mirror's own modes, and where those in use move it. */
    struct command_traits command;
    bool *moved_in_use;
};

/* Gives `part` its job and its output. `previous` may be NULL. Release the map after a failure too.
 */
int mirror_map_init(struct mirror_map *map, struct part *part, const struct part_setup *setup,
                    const struct mirror_map *previous, struct error *err);
void mirror_map_release(struct mirror_map *map);
/* A part's `guess_input`. */
bool mirror_map_guess_input(const struct part_setup *setup, size_t outputs, struct shape *input);

/* The most that a mode with a max_step can move an actuator in one frame, or INFINITY. */
float mirror_map_fastest_step(const struct mirror_map *map);
/* The option that makes a command mean another shape than it did with `old`, or NULL. */
const char *mirror_map_other_meaning(const struct mirror_map *map, const struct mirror_map *old);

#endif
