#include "lib/pipeline/sensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/stages/card_work.h"

static struct setting slices_setting(const struct settings *settings, size_t index)
{
    const struct group *group = settings_input_group(settings, index);
    return group_setting(group, option_find(group->kind, "slices"));
}

struct held_array *sensor_slice_map(const struct settings *settings, const struct arrays *arrays,
                                    size_t index)
{
    return arrays_find(arrays, slices_setting(settings, index).key)->held;
}

int sensor_slicing(const struct settings *settings, size_t index, const struct held_array *map,
                   struct shape frame, struct slicing **slicing, struct error *err)
{
    struct setting setting = slices_setting(settings, index);
    const struct per_mode *slices = setting.field;
    *slicing = NULL;
    /* A single pixel stands for a frame that is not known yet. */
    if (!input_has_slices(setting.group->values) || (shape_count(frame) == 1 && !map))
        return 0;
    struct array written = {0};
    const struct array *numbers = map ? &map->array : NULL;
    int result = 0;
    if (slices->list || slices->range_count) {
        result = array_create(&written, frame, ELEMENT_F32, err);
        if (result == 0)
            result = per_mode_expand(slices, setting.option, setting.key, map ? numbers->f32 : NULL,
                                     map ? numbers->count : 0, written.count, written.f32, err);
        numbers = &written;
    }
    if (result == 0)
        *slicing = slicing_of_frame((size_t)slices->number, numbers, frame, setting.key, err);
    array_free(&written);
    return *slicing ? 0 : -1;
}

int sensor_init(struct sensor *sensor, const struct settings *settings, const struct arrays *arrays,
                size_t index, struct shape frame, struct error *err)
{
    const char *name = settings->sensor_names[index];
    sensor->input = settings_input(settings, index);
    sensor->frame = frame.axes == 1 ? shape_2d(frame.size[0], 1) : frame;
    snprintf(sensor->name, sizeof sensor->name, "%s%sinput", name, *name ? "_" : "");
    if (*name)
        snprintf(sensor->label, sizeof sensor->label, "sensor %s, stream %s", name,
                 sensor->input->stream);
    else
        snprintf(sensor->label, sizeof sensor->label, "%s", sensor->input->stream);
    for (size_t i = 0; sensor->input->sync == INPUT_SYNC_LATEST && i < 2; i++)
        if (!(sensor->copies[i] = buffer_alloc(shape_count(frame), sizeof(double))))
            return fail_memory(err);
    return sensor_slicing(settings, index, sensor_slice_map(settings, arrays, index), sensor->frame,
                          &sensor->slicing, err);
}

int sensor_offer_to_cards(struct sensor *sensor, struct stage *first, struct stage *second,
                          struct error *err)
{
    if (!first->calibration || !second->spots)
        return 0;
    sensor->card = card_work_create(first->calibration, second->spots);
    return sensor->card ? 0 : fail_memory(err);
}

void sensor_release(struct sensor *sensor)
{
    card_work_free(sensor->card);
    slicing_free(sensor->slicing);
    free(sensor->copies[0]);
    free(sensor->copies[1]);
}

bool sensor_same_slices(const struct sensor *a, const struct sensor *b)
{
    size_t pixels = shape_count(a->frame);
    if (!a->slicing || !b->slicing)
        return a->slicing == b->slicing;
    return pixels == shape_count(b->frame) &&
           memcmp(a->slicing->slice_of, b->slicing->slice_of, pixels * sizeof(uint16_t)) == 0;
}

/* Large whole frames with windows end so far apart that a multiply gains by following them. */
static bool is_a_wave(const struct sensor *sensor)
{
    enum { LARGE_PIXELS = 500 * 500 };
    return sensor->card && shape_count(sensor->frame) >= LARGE_PIXELS;
}

/* Cameras read out side by side, so a slice ranks by the share of its frame that is then in. */
static uint16_t arrival_of(const struct sensor *sensor, size_t sensors_after, size_t element)
{
    const struct slicing *slicing = sensor->last->form.slicing;
    if (!slicing && is_a_wave(sensor))
        return (uint16_t)(UINT16_MAX - sensors_after);
    if (!slicing || slicing->slice_of[element] == SLICE_NEVER)
        return UINT16_MAX;
    return (uint16_t)(((size_t)slicing->slice_of[element] + 1) * UINT16_MAX / slicing->slices);
}

int sensors_join(struct sensor *sensors, size_t count, struct joined_vector *joined,
                 struct error *err)
{
    struct vector_form *form = &joined->form;
    if (count == 1) {
        *form = sensors[0].last->form;
        return 0;
    }
    bool leaves_out = false, reordered = false, sliced = false;
    for (struct sensor *sensor = sensors; sensor < sensors + count; sensor++) {
        sensor->first_column = form->count;
        form->count += sensor->last->form.count;
        form->most += sensor->last->form.most;
        leaves_out |= sensor->last->form.kept != NULL;
        sliced |= sensor->slicing || is_a_wave(sensor);
        reordered |= sensor->last->form.packed_columns != NULL;
        if (sensor->last->form.order_in_doubt)
            form->order_in_doubt = sensor->last->form.order_in_doubt;
    }
    joined->kept = buffer_alloc(form->count, sizeof *joined->kept);
    joined->arrival = buffer_alloc(form->count, sizeof *joined->arrival);
    joined->packed_columns = buffer_alloc(form->count, sizeof *joined->packed_columns);
    if (!joined->kept || !joined->arrival || !joined->packed_columns)
        return fail_memory(err);
    size_t places = 0;
    for (const struct sensor *sensor = sensors; sensor < sensors + count; sensor++) {
        const struct vector_form *part = &sensor->last->form;
        for (size_t i = 0; i < part->count; i++) {
            joined->kept[sensor->first_column + i] =
                (uint32_t)(places + (part->kept ? part->kept[i] : i));
            joined->arrival[sensor->first_column + i] =
                arrival_of(sensor, (size_t)(sensors + count - 1 - sensor), i);
            joined->packed_columns[sensor->first_column + i] =
                (uint32_t)(sensor->first_column +
                           (part->packed_columns ? part->packed_columns[i] : i));
        }
        places += shape_count(part->shape);
    }
    form->shape = shape_2d(places, 1);
    form->kept = leaves_out ? joined->kept : NULL;
    form->packed_columns = reordered ? joined->packed_columns : NULL;
    form->arrival = sliced ? joined->arrival : NULL;
    return 0;
}

void joined_vector_release(struct joined_vector *joined)
{
    free(joined->kept);
    free(joined->packed_columns);
    free(joined->arrival);
}

void sensors_add_sizes(const struct sensor *sensors, const struct settings *settings,
                       struct error *err)
{
    for (size_t i = 0; err && i < settings->sensor_count; i++) {
        size_t length = strlen(err->text);
        snprintf(err->text + length, sizeof err->text - length, "%s%s %zu",
                 i == 0 ? "; the sensors give: " : ", ", settings->sensor_names[i],
                 shape_count(sensors[i].last->form.shape));
    }
}
