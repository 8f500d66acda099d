#include "lib/pipeline/succession.h"

#include <string.h>

#include "lib/io/location.h"

/* What lies between a sensor and the matrix, and has no stream, may change in length. */
static int check_lengths(const struct generation *now, const struct generation *next,
                         struct error *err)
{
    for (size_t i = 0; i < now->vector_count; i++) {
        const struct vector *vector = &now->vectors[i];
        size_t before = shape_count(vector->shape), after = shape_count(next->vectors[i].shape);
        bool hidden = vector < now->measured && !vector->stream;
        if (before && after && before != after && !hidden)
            return fail_input(err,
                              "%s would give %zu values, but the loop started with %zu; another "
                              "shape needs a restart",
                              vector->name, after, before);
    }
    return 0;
}

int succession_check(const struct generation *now, const struct generation *next, struct error *err)
{
    if (check_lengths(now, next, err) < 0)
        return -1;
    for (size_t i = 0; i < next->sensor_count; i++)
        if (!sensor_same_slices(&now->sensors[i], &next->sensors[i]))
            return fail_input(err, "%s: another map of slices needs a restart",
                              next->sensors[i].label);
    return 0;
}

/*
 * A stream that was never written holds zeros, which are not a calibration. A flux is an exception,
 * because cudacomp's users store it without counting the write.
 */
static bool names_unwritten_stream(const struct named_array *array, const struct named_array *old)
{
    return array->held && array_stream_name(array->held->location) &&
           array->held->array.stream_count == 0 && !array->option->first_element &&
           !(old->held && strcmp(old->held->location, array->held->location) == 0);
}

bool succession_needs_open_loop(const struct generation *now, const struct generation *next,
                                char key[SETTINGS_KEY_SIZE])
{
    for (size_t i = 0; i < next->arrays->count; i++) {
        if (names_unwritten_stream(&next->arrays->items[i], &now->arrays->items[i])) {
            memcpy(key, next->arrays->items[i].key, SETTINGS_KEY_SIZE);
            return true;
        }
    }
    EACH_PART (part, next) {
        const char *option = part->type->needs_open_loop
                                 ? part->type->needs_open_loop(part, now->parts[part->place])
                                 : NULL;
        if (option) {
            memcpy(key, group_setting(part->group, option_find(part->group->kind, option)).key,
                   SETTINGS_KEY_SIZE);
            return true;
        }
    }
    return false;
}

/* The stream may hold something that is not finite by now, so the last good value goes along. */
static void inherit_samples(struct generation *next, const struct generation *old)
{
    for (struct sample *sample = next->samples; sample < next->samples + next->sample_count;
         sample++) {
        for (const struct sample *before = old->samples; before < old->samples + old->sample_count;
             before++) {
            if (!before->array || !sample->array || before->array->held != sample->array->held)
                continue;
            memcpy(sample->incoming, before->values, sample->count * sizeof(float));
            generation_take_sample(next, sample);
        }
    }
}

/* After the parts have inherited, so that a mirror sees another list of channels as an update. */
static void inherit_channels(struct generation *next, const struct generation *old)
{
    for (struct channel *channel = next->channels; channel < next->channels + next->channel_count;
         channel++) {
        for (const struct channel *before = old->channels;
             before < old->channels + old->channel_count; before++)
            if (strcmp(before->stream.text, channel->stream.text) == 0 &&
                before->sum->count == channel->sum->count)
                memcpy(channel->values, before->values, channel->sum->count * sizeof(float));
    }
    for (size_t i = 0; i < next->sample_count; i++)
        if (!next->samples[i].array)
            generation_sum_channels(next, &next->samples[i]);
}

void succession_inherit(struct generation *next, const struct generation *old)
{
    inherit_samples(next, old);
    EACH_PART (part, next)
        if (part->type->inherit)
            part->type->inherit(part, old->parts[part->place]);
    if (next->controller)
        runaway_guard_inherit(next->controller->guard, old->controller->guard);
    inherit_channels(next, old);
}
