#include "lib/record/entry.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/record/geometry.h"
#include "lib/record/state_pieces.h"
#include "lib/stages/released.h"

static_assert(sizeof(struct entry) == offsetof(struct entry, fields) + FIELDS * sizeof(int64_t),
              "the columns follow the fields");

/* Where a column's values come from. */
struct column_origin {
    bool sampled;
    size_t index;        /* of the sample, the vector or the sensor */
    int64_t present_bit; /* or 0 */
};

static void add_column(struct snapshot *snapshot, const char *name, struct shape shape,
                       bool sampled, size_t index)
{
    size_t place = snapshot->columns.count++;
    struct column *column = (struct column *)&snapshot->columns.items[place];
    snprintf(column->name, sizeof column->name, "%s", name);
    column->shape = shape;
    int released = released_column(name);
    snapshot->origins[place] =
        (struct column_origin){sampled, index, released < 0 ? 0 : INT64_C(1) << released};
}

static void add_columns(struct snapshot *snapshot, const struct generation *generation)
{
    bool inputs = settings_records(generation->settings, "input");
    for (size_t i = 0; inputs && i < generation->sensor_count; i++)
        add_column(snapshot, generation->sensors[i].name, generation->sensors[i].frame, false, i);
    snapshot->columns.inputs = snapshot->columns.count;
    for (size_t i = 0; i < generation->vector_count; i++) {
        const struct vector *vector = &generation->vectors[i];
        if (vector->shape.axes &&
            settings_records(generation->settings,
                             vector->part->type->group.outputs[vector->index].name))
            add_column(snapshot, vector->name, vector->shape, false, i);
    }
    for (size_t i = 0; inputs && i < generation->sample_count; i++)
        add_column(snapshot, generation->samples[i].name, shape_1d(generation->samples[i].count),
                   true, i);
}

struct snapshot *snapshot_create(const struct generation *generation, uint64_t number,
                                 struct error *err)
{
    struct snapshot *snapshot = malloc(sizeof *snapshot);
    if (!snapshot) {
        (void)fail_memory(err);
        return NULL;
    }
    size_t most = generation->sensor_count + generation->vector_count + generation->sample_count;
    *snapshot = (struct snapshot){
        .references = 1,
        .number = number,
        .settings = settings_copy(generation->settings, err),
        .arrays = arrays_share(generation->arrays),
        .columns.items = calloc(most, sizeof(struct column)),
        .origins = calloc(most, sizeof(struct column_origin)),
        .state_size = saved_state_size(generation),
        .state_pieces = state_pieces_text(generation),
        .modes = generation->modes,
    };
    if (!snapshot->settings || !snapshot->columns.items || !snapshot->origins ||
        !snapshot->state_pieces) {
        snapshot_release(snapshot);
        (void)fail_memory(err);
        return NULL;
    }
    add_columns(snapshot, generation);
    snapshot->geometry = geometry_of(generation, err);
    if (snapshot->geometry)
        return snapshot;
    snapshot_release(snapshot);
    return NULL;
}

struct snapshot *snapshot_share(struct snapshot *snapshot)
{
    snapshot->references++;
    return snapshot;
}

void snapshot_release(struct snapshot *snapshot)
{
    if (!snapshot || --snapshot->references > 0)
        return;
    arrays_release(snapshot->arrays);
    json_decref(snapshot->geometry);
    free((void *)snapshot->columns.items);
    free(snapshot->origins);
    free(snapshot->state_pieces);
    settings_free(snapshot->settings);
    free(snapshot);
}

struct columns entry_columns(const struct entry *entry)
{
    struct columns columns = entry->snapshot->columns;
    /* FITS has no half floats. */
    for (size_t i = 0; i < entry->snapshot->settings->sensor_count; i++)
        columns.input_types[i] =
            entry->input_types[i] == ELEMENT_F16 ? ELEMENT_F32 : entry->input_types[i];
    return columns;
}

static size_t state_offset(const struct entry *entry)
{
    struct columns columns = entry_columns(entry);
    return offsetof(struct entry, fields) + round_up(row_bytes(&columns), sizeof(int64_t));
}

size_t entry_bytes(const struct entry *entry)
{
    return state_offset(entry) +
           (entry->has_state ? entry->snapshot->state_size * sizeof(float) : 0);
}

float *entry_state(const struct entry *entry)
{
    return entry->has_state ? (float *)((char *)entry + state_offset(entry)) : NULL;
}

void entry_fill(struct entry *entry, struct pipeline *pipeline, const void *const *pixels)
{
    const struct generation *generation = pipeline_generation(pipeline);
    struct columns columns = entry_columns(entry);
    char *out = (char *)(entry + 1);
    int64_t present = 0;
    for (size_t i = 0; i < columns.count; out += column_bytes(&columns, i++)) {
        const struct column_origin *origin = &entry->snapshot->origins[i];
        const void *values = i < columns.inputs ? pixels[i]
                             : origin->sampled  ? generation->samples[origin->index].values
                                               : vector_values(&generation->vectors[origin->index]);
        if (i < columns.inputs)
            elements_convert(out, columns.input_types[i], values, entry->input_types[i],
                             shape_count(columns.items[i].shape));
        else if (values)
            memcpy(out, values, column_bytes(&columns, i));
        else
            memset(out, 0xff, column_bytes(&columns, i)); /* NaN */
        present |= values ? origin->present_bit : 0;
    }
    entry->fields[FIELD_GENERATION] = (int64_t)entry->snapshot->number;
    entry->fields[FIELD_REASON] = pipeline_open_reason(pipeline);
    entry->fields[FIELD_PRESENT] = present;
}
