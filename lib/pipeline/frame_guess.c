#include "lib/pipeline/frame_guess.h"

#include "lib/pipeline/sensors.h"
#include "shm/stream.h"

/* Of the stream that the part writes; 0 if there is none yet. */
static size_t existing_outputs(const struct settings *settings, const struct group *group)
{
    const struct option *option = option_find(group->kind, group->kind->outputs[0].option);
    const char *name = *(char **)group_setting(group, option).field;
    struct stream *stream =
        name ? stream_open_readonly(settings->streams.directory, name, NULL) : NULL;
    size_t count = stream ? shape_count(stream_info(stream)->format.shape) : 0;
    stream_close(stream);
    return count;
}

/* The first part that can tell decides. Those that cannot are taken to keep the size. */
bool frame_guess(const struct settings *settings, const struct arrays *arrays, size_t sensor,
                 struct shape *frame)
{
    const struct held_array *map = sensor_slice_map(settings, arrays, sensor);
    if (map) {
        *frame = map->array.shape;
        return true;
    }
    bool several = settings->sensor_count > 1;
    for (const struct group *group = settings->groups;
         group < settings->groups + settings->group_count; group++) {
        const struct part_type *type = part_type_of(group->kind);
        if (!type || !type->guess_input || !group_present(group) ||
            (group->kind->scope == SCOPE_SENSOR ? group->unit != sensor : several))
            continue;
        struct part_setup setup = {.name = group->path, .settings = group->values};
        setup.arrays = arrays_of_group(arrays, group, &setup.array_count);
        if (type->guess_input(&setup, existing_outputs(settings, group), frame))
            return true;
    }
    *frame = several ? (struct shape){0} : shape_2d(1, 1);
    return false;
}
